"""Models on the Hugging Face hub: which names mean one, and the files of one of its commits."""

import functools
import re
from pathlib import Path

import huggingface_hub
from huggingface_hub import constants, errors

from rcjax.core.errors import RcjaxError
from rcjax.core.model_files import CONFIG, MODEL_SUFFIXES

PREFIX = "hf:"

_NAME = re.compile(r"(?P<id>(?P<owner>\w[\w.-]*)/\w[\w.-]*)(@(?P<revision>\w[\w./-]*))?")
_URL = re.compile(r"https?://(?:huggingface|hf)\.co/(?P<page>[^?#]*?)/?([?#].*)?")
# Nobody's private folder is likely to be called so.
_PUBLISHERS = ("apple", "facebook", "google", "microsoft", "nvidia", "openai", "timm")
_TIMEOUT = 10  # Seconds.


def without_url(name: str) -> str:
    """Converts the address of a model's page to its name. Any other name is left as it is.

    >>> without_url("https://huggingface.co/me/net/tree/v2")
    'hf:me/net@v2'
    """
    url = _URL.fullmatch(name)
    return PREFIX + re.sub("^([^/]+/[^/]+)/tree/", r"\1@", url["page"]) if url else name


def hub_name(name: str) -> str | None:
    """Adds the prefix to a name that plainly means the hub. A mistyped path may be a secret."""
    if (name := without_url(name)).startswith(PREFIX):
        return name
    if not could_be_on_hub(name) or Path(owner := name.partition("/")[0]).exists():
        return None
    folder = "models--" + name.partition("@")[0].replace("/", "--")
    is_cached = Path(constants.HF_HUB_CACHE, folder, "snapshots").is_dir()
    return PREFIX + name if owner in _PUBLISHERS or is_cached else None


def could_be_on_hub(name: str) -> bool:
    return bool(_NAME.fullmatch(name)) and not name.lower().endswith(MODEL_SUFFIXES)


def missing_error(name: str, more: str = "") -> RcjaxError:
    """Reports a model that is neither on disk nor plainly on the hub."""
    hub = f"{PREFIX}{name}" if could_be_on_hub(name) else f"{PREFIX}OWNER/NAME"
    return RcjaxError(
        f"{name} does not exist. Give a workdir, a model's folder or file, or for a model on the "
        f"Hugging Face hub, {hub}.{more}"
    )


class Repository:
    """A model on the hub. Every file comes from one commit, even if its owner pushes another."""

    def __init__(self, name: str) -> None:
        if not (parts := _NAME.fullmatch(name.removeprefix(PREFIX))):
            raise RcjaxError(
                f"{name} is not a model's name on the hub. Give {PREFIX}OWNER/NAME, or "
                f"{PREFIX}OWNER/NAME@REVISION."
            )
        self.id, self._revision = parts["id"], parts["revision"]

    @functools.cached_property
    def commit(self) -> str:
        """The revision's hash. A download finds it, as the cache then remembers it offline."""
        for file in (CONFIG, "model.safetensors"):
            if path := self._download(file, self._revision):
                return path.parent.name
        raise RcjaxError(f"it has no {CONFIG}. Download the model's own file, and give that")

    @property
    def pinned_name(self) -> str:
        return f"{PREFIX}{self.id}@{self.commit}"

    def find(self, *files: str) -> Path | None:
        """Downloads the first of these files that exists. None means that surely none does."""
        look = functools.partial(huggingface_hub.try_to_load_from_cache, revision=self.commit)
        known = {file: look(self.id, file) for file in files}
        cached = [file for file in files if isinstance(known[file], str)]
        if files[0] not in cached and self._listing:
            candidates = [file for file in files if file in self._listing]
        else:
            candidates = cached or [file for file in files if known[file] is None]
        return next(filter(None, (self._download(file, self.commit) for file in candidates)), None)

    @functools.cached_property
    def _listing(self) -> set[str]:
        """The names of its files, or none if the hub can't be asked."""
        try:
            info = huggingface_hub.model_info(self.id, revision=self.commit, timeout=_TIMEOUT)
        except Exception:  # The hub's HTTP client, which varies by release, has its own.
            return set()
        return {file.rfilename for file in info.siblings or ()}

    def _download(self, file: str, revision: str | None) -> Path | None:
        try:
            return Path(huggingface_hub.hf_hub_download(self.id, file, revision=revision))
        except errors.RemoteEntryNotFoundError:
            return None
        except errors.RevisionNotFoundError as error:
            raise RcjaxError(f"it has no revision {revision}") from error
        except Exception as error:  # The hub's HTTP client, which varies by release, has its own.
            raise RcjaxError(
                f"huggingface.co gave no {file} for it ({type(error).__name__}). Check the name, "
                "the connection, the free space, and for a private model `hf auth login`"
            ) from error
