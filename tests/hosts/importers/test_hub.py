# ruff: noqa: F811
import http.client
import json
from pathlib import Path

import huggingface_hub
import pytest
from safetensors.numpy import save_file

import rcjax
from rcjax.cli import main
from rcjax.papers.opening import open_host
from tests.fake_hub import hub  # noqa: F401
from tests.torch_in_numpy import TIMM, TRANSFORMERS, TorchResNet, save

pytestmark = pytest.mark.usefixtures("without_pytorch")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "source").mkdir()
    return save(tmp_path / "source", TorchResNet(False).transformers_state, TRANSFORMERS)


@pytest.mark.parametrize(
    "name", ["hf:me/net", "https://huggingface.co/me/net/", "hf:me/net@main", "timm/net"]
)
def test_a_hub_model_is_its_folder_and_is_named_with_its_commit(hub, folder, name):
    repository = name if name.startswith("timm") else "me/net"
    commit = hub.push(repository, folder)
    model = rcjax.load(name)
    assert model.fingerprint == rcjax.load(folder).fingerprint
    assert model.host.name == f"hf:{repository}@{commit}"
    rcjax.import_model(name, "out")
    assert json.loads(Path("out/import.json").read_text())["revision"] == commit


@pytest.mark.parametrize("name", ["acme-secret/model", "./timm/model", "google/model"])
def test_a_mistyped_path_is_never_sent(hub, folder, photos, name, capsys):
    Path("google").mkdir()
    for command in (
        ["predict", name, str(photos)],
        ["import", name, "--out=out"],
        ["import", "source/model.safetensors", f"--arch={name}", "--out=out"],
    ):
        assert main(command) == 1
        error = capsys.readouterr().err
        assert f"{name} does not exist" in error and "hf:" in error
    assert not hub.requests


def test_a_name_that_was_downloaded_needs_no_prefix(hub, folder):
    hub.push("me/net", folder)
    assert open_host("hf:me/net").name == open_host("me/net").name


def test_every_file_is_from_one_commit_and_an_earlier_one_can_be_named(hub, folder):
    first, wanted = hub.push("me/net", folder), rcjax.load(folder).fingerprint
    save(folder, TorchResNet(True).state, TIMM)
    hub.after_request = lambda: len(hub.requests) == 2 and hub.push("me/net", folder)
    assert rcjax.load("hf:me/net").fingerprint == wanted
    assert rcjax.load("hf:me/net").fingerprint == rcjax.load(folder).fingerprint != wanted
    assert rcjax.load(f"hf:me/net@{first}").fingerprint == wanted
    with pytest.raises(rcjax.RcjaxError, match="no revision v2"):
        rcjax.load("hf:me/net@v2")


def test_a_cached_model_in_shards_works_offline(hub, folder, monkeypatch):
    state = TorchResNet(False).transformers_state
    shards = {name: f"part{i % 2}.safetensors" for i, name in enumerate(state)}
    for shard in set(shards.values()):
        save_file({name: x for name, x in state.items() if shards[name] == shard}, folder / shard)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    (folder / "model.safetensors").unlink()
    hub.push("me/net", folder)
    online = rcjax.load("hf:me/net")
    hub.broken = ""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    for name in ("hf:me/net", online.host.name):
        assert rcjax.load(name).fingerprint == online.fingerprint


@pytest.mark.parametrize("broken", ["processor", "processor|api"])
def test_a_file_that_fails_to_download_is_not_taken_to_be_missing(hub, folder, broken):
    hub.push("me/net", folder)
    hub.broken = broken
    with pytest.raises(rcjax.RcjaxError, match=r"gave no \w*processor_config\.json"):
        rcjax.import_model("hf:me/net", "out", size=40, mean=0.5, std=0.5)


def test_a_download_that_drops_is_explained(monkeypatch):
    def drop(*_, **__):
        raise http.client.IncompleteRead(b"")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", drop)
    with pytest.raises(rcjax.RcjaxError, match=r"gave no config\.json.*IncompleteRead"):
        rcjax.load("hf:me/net")


def test_a_hub_that_cannot_be_reached_gives_one_message(hub, photos, monkeypatch, capsys):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert main(["predict", "hf:me/net", str(photos)]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("rcjax: error: Can't load hf:me/net")
