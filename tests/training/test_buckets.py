"""gs:// paths, on an emulator of Cloud Storage."""

import json
from contextlib import closing
from http import HTTPStatus

import fsspec
import numpy as np
import pytest
import tensorstore
from etils.epath.backend import fsspec_backend
from gcp_storage_emulator.handlers import objects

import rcjax
from rcjax.cli import main
from rcjax.core.paths import as_path, entries, read_remote
from rcjax.data.files import find_images
from rcjax.data.fingerprint import source_fingerprint
from rcjax.data.sources import open_source
from rcjax.papers.feature_lenses.host_record import record_host
from rcjax.papers.opening import find_host, open_host
from rcjax.training.checkpoints import Checkpoints, saved_steps
from rcjax.training.workdir import locking
from tests.core.test_model_folders import host_in, save
from tests.emulator import emulator
from tests.helpers import ROOT, assert_trees_equal, read_metrics, tiny_config, write_shapes
from tests.papers.rccnn.test_recipe import interrupt_at
from tests.training.test_checkpoints import state

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    """Every client is sent to the emulator, and none can look for credentials elsewhere."""
    with emulator("bucket") as address, pytest.MonkeyPatch.context() as patch:
        variables = {
            "STORAGE_EMULATOR_HOST": address,
            "TENSORSTORE_GCS_HTTP_URL": address,
            "TENSORSTORE_GCS_BACKEND": "gcs",
            "GOOGLE_AUTH_TOKEN_FOR_TESTING": "none",
            "GOOGLE_APPLICATION_CREDENTIALS": str(tmp_path_factory.mktemp("no") / "credentials"),
            "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
            "EPATH_USE_TF": "false",
        }
        for name, value in variables.items():
            patch.setenv(name, value)
        for protocol in ("gs", "gcs"):
            patch.setitem(fsspec.config.conf, protocol, {"token": "anon"})
        patch.setattr(locking, "_RENEW_SECONDS", 1.0)
        yield as_path("gs://bucket")


@pytest.fixture(scope="module")
def remote_photos(bucket, photos):
    bucket.fs.put(str(photos), "bucket/photos", recursive=True)
    (bucket / "photos/.DS_Store").write_bytes(b"junk")
    return "gs://bucket/photos"


def test_the_emulator_keeps_every_commit_to_a_checkpoint(bucket):
    """A save takes one commit or several, as its threads fall."""
    spec = {"driver": "ocdbt", "base": "gs://bucket/commits/"}
    writers = [tensorstore.KvStore.open(spec).result() for _ in range(4)]
    for write in [writer.write(str(n), b"") for n, writer in enumerate(writers)]:
        write.result()
    assert tensorstore.KvStore.open(spec).result().list().result() == [b"0", b"1", b"2", b"3"]


def test_a_run_in_a_bucket_resumes_past_a_cut_and_a_damaged_checkpoint(
    bucket, remote_photos, photos, trained, tmp_path, monkeypatch
):
    config, run = tiny_config(remote_photos), bucket / "run"
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_at(patch, 25)
        rcjax.train_and_evaluate(config, "gs://bucket/run")
    (run / "checkpoints/20/_CHECKPOINT_METADATA").write_bytes(b"?")
    (run / "checkpoints/30/variables/half").write_bytes(b"of a save")
    assert saved_steps(run / "checkpoints") == [10, 20]

    rcjax.train_and_evaluate(config, "gs://bucket/run/")
    assert_trees_equal(rcjax.load("gs://bucket/run").variables, rcjax.load(trained).variables)
    assert read_metrics(run) == read_metrics(trained)
    assert saved_steps(run / "checkpoints") == [20, 30]
    names = {path.name for path in run.iterdir()}
    assert "damaged" in names and "tensorboard" in names and ".lock" not in names


def test_a_refused_save_blames_no_disk(bucket, monkeypatch):
    def refuse(request, response, storage):
        _ = request.data
        response.status = HTTPStatus.FORBIDDEN

    monkeypatch.setattr(objects, "_media_upload", refuse)  # How TensorStore writes arrays.
    saver = Checkpoints(bucket / "refused")
    with pytest.raises(rcjax.RcjaxError, match="bucket writable"), closing(saver):
        saver.save(state(1), {})
    assert saved_steps(bucket / "refused") == []


def test_commands_read_and_write_a_bucket(bucket, remote_photos, photos, trained, capsys):
    assert main(["embed", str(trained), remote_photos, "--out", "gs://bucket/out/all.npz"]) == 0
    with (bucket / "out/all.npz").open("rb") as file, np.load(file) as stored:
        np.testing.assert_array_equal(stored["embeddings"], rcjax.load(trained).embed(photos))
    query = f"{remote_photos}/red/03.png"
    assert main(["search", str(trained), "gs://bucket/out/all.npz", query, "--top=1"]) == 0
    assert capsys.readouterr().out.splitlines()[1].startswith(f"{query},1,{query},")


@pytest.mark.parametrize("name", ["a b.PNG", "#1.png", "what?.png", "100%25 é[1].png"])
def test_odd_names(bucket, photos, name):
    folder = bucket / f"odd{len(name)}"
    (folder / name).write_bytes((photos / "red/00.png").read_bytes())
    (found,) = find_images([str(folder)])
    assert found == f"{folder}/{name}"
    np.testing.assert_array_equal(rcjax.read_image(found), rcjax.read_image(photos / "red/00.png"))


def test_an_array_file_opens_in_a_bucket(bucket, tmp_path):
    (bucket / "shapes.npz").write_bytes(write_shapes(tmp_path / "shapes.npz").read_bytes())
    assert open_source("gs://bucket/shapes.npz").test.size == 23


def test_lenses_find_their_host_in_a_bucket_by_a_relative_path(bucket):
    stored, run = ROOT / "tests/stored/workdir-1", bucket / "lenses"
    bucket.fs.put(str(stored), "bucket/lenses/host", recursive=True)
    record_host(run, open_host("gs://bucket/lenses/host"))
    record = json.loads((run / "host.json").read_bytes())
    assert record["path"] == "host"
    found = find_host(run, record | {"absolute_path": "gs://bucket/moved"}, None)
    assert_trees_equal(found.variables, open_host(stored).variables)


def test_a_live_run_holds_its_workdir_and_a_killed_one_does_not(bucket):
    with locking.locked(bucket / "held"), pytest.raises(rcjax.RcjaxError, match="Another run"):
        locking.locked(bucket / "held").__enter__()
    (bucket / "held/.lock").write_bytes(b"of a killed run")
    with locking.locked(bucket / "held"):
        assert (bucket / "held/.lock").read_bytes() != b"of a killed run"


def test_an_object_in_the_way_is_kept(bucket, photos, trained):
    (bucket / "kept/my [1].csv").write_bytes(b"mine")
    for _ in range(2):
        assert (
            main(["predict", str(trained), str(photos), "--out=gs://bucket/kept/my [1].csv"]) == 0
        )
    assert sorted(entries(bucket / "kept")) == ["my [1].csv", "my [1].csv.backup-1"]
    assert read_remote(bucket / "kept/my [1].csv.backup-1") == b"mine"


def test_a_model_with_an_attachment_is_replaced_in_a_bucket(bucket, tmp_path):
    hosts = [host_in(tmp_path / text, text) for text in "ab"]
    for number, host in enumerate([hosts[0], *hosts]):
        record = save(bucket / "fixed", number, host)
        assert set(entries(bucket / "fixed")) == {"repair.json", *record.values()}
    (edited := bucket / "fixed" / record["host"] / "config.json").write_bytes(b"mine")
    save(bucket / "fixed", 3, hosts[1])
    assert read_remote(bucket / f"fixed/{record['host']}.backup-1/config.json") == b"mine"
    assert read_remote(edited) == b"{}"
    assert read_remote(edited.parent / "checkpoints/1/state") == b"b"


def test_data_has_the_same_fingerprint_in_a_bucket(remote_photos, photos):
    there, here = (source_fingerprint(open_source(name)) for name in (remote_photos, photos))
    assert there == here


def test_using_a_bucket_leaves_the_programs_own_listings_cached(bucket):
    with closing(Checkpoints(bucket / "settings")) as saver:
        saver.save(state(1), {})
    assert fsspec.config.conf["gcs"] == fsspec.config.conf["gs"] == {"token": "anon"}
    assert fsspec_backend.fs("gs://bucket").dircache.use_listings_cache


def test_a_missing_bucket_is_named(bucket):
    with pytest.raises(rcjax.RcjaxError, match="Can't open the bucket gs://other"):
        rcjax.load("gs://other/run")
