"""Config files, their variants, and overrides of single keys."""

import ast
import inspect
import os
import runpy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from rcjax.core.errors import RcjaxError, choose, suggestion
from rcjax.data.sources import source_name

Settings = Mapping[str, Any]  # Values by dotted key, such as "train.steps".

_OPEN_SECTION = "method.weights"  # Its keys are layer names, which depend on the model.
_KINDS = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    tuple: "a list such as (1,2,3)",
}


def built_in_configs() -> dict[str, Path]:
    package = Path(__file__).parents[2]
    # A wheel carries the folder inside the package; a checkout has it alongside.
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.py"))}


def get_config(name: str | os.PathLike[str]) -> ConfigDict:
    """The config that `--config=NAME` would give, to edit and pass to `train_and_evaluate`.

    Args:
      name: a built-in config or the path of a .py file, with any variants after a colon.

    Returns:
      A new `ConfigDict`, whose keys are attributes, as in `config.train.steps`.

    >>> get_config("rccnn:imagenet,conv,R").model.name
    'alexnet'
    """
    file, variants = split_name(os.fspath(name))
    built_in = built_in_configs()
    path = built_in.get(file, Path(file))
    if path.suffix != ".py" or not path.is_file():
        raise RcjaxError(
            f"There is no config {file!r}. Give the path of a .py file, or one of: "
            f"{', '.join(built_in)}."
        )
    build = runpy.run_path(str(path)).get("get_config")
    if build is None:
        raise RcjaxError(f"{path} must define get_config(), which returns a ConfigDict.")
    takes_variants = bool(inspect.signature(build).parameters)
    if variants and not takes_variants:
        raise RcjaxError(f"{path} has no variants: its get_config() takes no argument.")
    config = build(",".join(variants)) if takes_variants else build()
    if not isinstance(config, ConfigDict):
        raise RcjaxError(f"get_config() in {path} must return a ConfigDict, not {config!r}.")
    return config


def split_name(name: str) -> tuple[str, list[str]]:
    """Splits "rccnn:mnist,R" into the file and its variants."""
    file, _, variants = name.partition(":")
    return file, _words(variants)


def _words(text: str) -> list[str]:
    return [word.strip() for word in text.split(",") if word.strip()]


def with_variants(
    config: ConfigDict, variants: str, **groups: Mapping[str, Settings]
) -> ConfigDict:
    """Applies variants, which are named sets of settings, in a config file of your own.

    Args:
      config: the defaults.
      variants: names separated by commas, in any order, at most one from each group.
      **groups: each maps a variant's name to the dotted keys it sets. Later groups win.

    Returns:
      `config` itself, changed in place.

    >>> sizes = {"quick": {"train.steps": 10}, "long": {"train.steps": 1000}}
    >>> with_variants(ConfigDict({"train": {"steps": 100}}), "quick", size=sizes).train.steps
    10
    """
    names = _words(variants)
    for name in names:
        if not any(name in group for group in groups.values()):
            choices = "; ".join(f"{kind}: {', '.join(group)}" for kind, group in groups.items())
            raise RcjaxError(f"Unknown variant {name!r}. Combine one of each kind. {choices}.")
    for kind, group in groups.items():
        chosen = [name for name in group if name in names]
        if len(chosen) > 1:
            raise RcjaxError(
                f"The variants {' and '.join(chosen)} both set the {kind}. Choose one of: "
                f"{', '.join(group)}."
            )
        if chosen:
            update(config, group[chosen[0]])
    return config


def flatten(config: ConfigDict | Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """A config's values by dotted key."""
    settings: dict[str, Any] = {}
    for key, value in config.items():
        if isinstance(value, ConfigDict | Mapping):
            settings |= flatten(value, f"{prefix}{key}.")
        else:
            settings[prefix + key] = value
    return settings


def with_defaults(config: ConfigDict | Mapping[str, Any]) -> ConfigDict:
    """A copy that has every key of its experiment. A key that the experiment lacks is refused."""
    settings = flatten(config)
    defaults = choose(built_in_configs(), str(settings.get("experiment", "rccnn")), "experiment")
    complete = get_config(defaults.stem)
    for key, default in flatten(complete).items():
        host_sets_it = key == "data.size" and settings.get("model.pretrained") is not None
        if default is not None and settings.get(key, default) is None and not host_sets_it:
            raise RcjaxError(f"{key} needs a value; it can't be None.")
    update(complete, settings)
    return complete


def update(config: ConfigDict, settings: Settings) -> None:
    """Sets dotted keys in place. Each must exist, and its value must suit its type."""
    for key, value in settings.items():
        value = _cast(key, value, _kind(config, key))
        section, name = _locate(config, key)
        with section.unlocked():
            section[name] = value


def update_from_text(config: ConfigDict, texts: Mapping[str, str]) -> None:
    """Sets keys from command-line text, which each key's type interprets."""
    words = {"true": True, "false": False, "none": None}
    for key, text in texts.items():
        value: Any = text
        if _kind(config, key) is not str:
            try:
                value = words[text.lower()] if text.lower() in words else ast.literal_eval(text)
            except (ValueError, SyntaxError, TypeError):
                value = text  # Refused below, with the type that was wanted.
        update(config, {key: value})


def _kind(config: ConfigDict, key: str) -> type:
    keys = flatten(config)
    if key.rpartition(".")[0] == _OPEN_SECTION and "weights" in config.method:
        return float
    if key not in keys:
        elsewhere = [known for known in keys if known.split(".")[-1] == key.split(".")[-1]]
        elsewhere = elsewhere or [k for k in keys if _initials(k) == key.split(".")[-1]]
        hint = f" Did you mean {' or '.join(elsewhere)}?" if elsewhere else suggestion(key, keys)
        raise RcjaxError(f"Unknown config key {key!r}.{hint or ' See docs/configuration.md.'}")
    section, name = _locate(config, key)
    return section.get_type(name) if section[name] is None else type(_plain(section[name]))


def _initials(key: str) -> str:
    """The short form that a user might type, such as lr for optimizer.learning_rate."""
    return "".join(word[0] for word in key.split(".")[-1].split("_"))


def _locate(config: ConfigDict, key: str) -> tuple[ConfigDict, str]:
    section, _, name = key.rpartition(".")
    return config[section] if section else config, name


def _plain(value: Any) -> Any:
    """The value with paths and NumPy's types replaced by what JSON can store."""
    value = value.tolist() if isinstance(value, np.generic | np.ndarray) else value
    if isinstance(value, list | tuple):
        return tuple(map(_plain, value))
    return source_name(value) if isinstance(value, os.PathLike) else value


def _cast(key: str, value: Any, kind: type) -> Any:
    value = _plain(value)
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    if value is None or type(value) is kind:
        return value
    if is_number and abs(value) < 1e300 and (kind is float or (kind is int and value % 1 == 0)):
        return kind(value)
    if kind is tuple and is_number:
        return (value,)
    raise RcjaxError(f"{key} must be {_KINDS.get(kind, kind.__name__)}, not {value!r}.")
