import dataclasses
import functools
import json
import shutil

import jax
import numpy as np
import pytest

import rcjax
from rcjax.cli.repair_table import format_repair
from rcjax.core import outputs
from rcjax.hosts.predictor import predictor_of
from rcjax.repairing import files
from rcjax.repairing.orienting import fitting as orienting
from rcjax.repairing.repair import Repair
from rcjax.repairing.workspace import Workspace
from tests.helpers import BUDGET, ROOT, scenes, sketch_model, write_pictures
from tests.onnx_graphs import assert_served_alike, save_classifier

NEW = scenes(50, seed=1)


def negative(picture):
    return 255 - picture


@pytest.fixture(scope="module")
def host():
    return sketch_model()


@pytest.fixture(scope="module")
def fit(host, tmp_path_factory):
    root, pictures = tmp_path_factory.mktemp("repair"), scenes(200)
    pairs = (
        write_pictures(root / "before", pictures[:120]),
        write_pictures(root / "after", pictures[:120, :, :, ::-1] // 2),
    )
    (root / "after/007.png").write_text("broken")
    against = ["quarter-turns:90", negative, lambda picture: picture]
    options = {"pairs": pairs, "out": root / "fixed", "effort": "fast", "budget": BUDGET}
    return functools.partial(rcjax.repair, host, pictures[120:], against, **options)


@pytest.fixture(scope="module")
def fitted(fit):
    """It is stopped in its last stage, and then resumed."""

    def stop(*_):
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(orienting, "fit_judge", stop)
        fit()
    with pytest.raises(rcjax.RcjaxError, match="isn't finished"):
        rcjax.load(fit.keywords["out"])
    steps, train = [], Workspace.train
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Workspace, "train", lambda *x: steps.append(x[1]) or train(*x))
        return fit(), steps


@pytest.fixture(scope="module")
def folder(fit, fitted):
    return fit.keywords["out"]


def test_a_stopped_repair_resumes_and_leaves_only_its_files(fitted, folder, repaired):
    model, retrained = fitted
    assert all(title.startswith("Guide") for title in retrained)  # From its last checkpoint.
    assert sorted(path.suffix for path in folder.iterdir()) == [".json", ".safetensors"]
    np.testing.assert_array_equal(repaired.predict(negative(NEW)), model.predict(negative(NEW)))


@pytest.fixture(scope="module")
def repaired(folder, host):
    return rcjax.load(folder, host=host)


def agreement(model, pictures, host):
    return np.mean(model.predict(pictures).argmax(axis=1) == host.predict(NEW).argmax(axis=1))


@pytest.mark.parametrize(
    ("name", "pictures"),
    [
        ("rot90", np.rot90(NEW, axes=(1, 2))),
        ("negative", negative(NEW)),
        ("paired", NEW[..., ::-1] // 2),
    ],
)
def test_one_model_finds_and_undoes_each_change_on_new_pictures(name, pictures, host, repaired):
    assert agreement(host, pictures, host) < 0.5 < 0.8 < agreement(repaired, pictures, host)
    assert repaired.detect(pictures).count(name) >= 45
    wanted = host.features(NEW, "block1")
    before, after = (
        np.abs(m.features(pictures, "block1") - wanted).mean() for m in (host, repaired)
    )
    assert after < before / 3
    distances = np.linalg.norm(repaired.embed(pictures)[:, None] - host.embed(NEW), axis=-1)
    assert np.mean(distances.argmin(axis=1) == range(50)) > 0.9


def test_clean_pictures_get_the_hosts_own_output(host, repaired):
    clean = np.array(repaired.detect(NEW)) == "none"
    assert clean.mean() > 0.9 and repaired.fingerprint == host.fingerprint
    np.testing.assert_allclose(repaired.embed(NEW)[clean], host.embed(NEW)[clean], atol=1e-6)


def test_its_export_gives_the_same_answers_changes_and_angles(repaired, tmp_path):
    pictures = [*NEW[:5], *np.rot90(NEW[5:10], axes=(1, 2)), *negative(NEW[10:15])]
    assert repaired.angles(pictures).tolist() == [0] * 5 + [90] * 5 + [0] * 5
    assert_served_alike(repaired, pictures, tmp_path)


def test_a_result_does_not_depend_on_the_rest_of_the_batch(repaired):
    pictures = negative(NEW)
    alone = repaired.predict(pictures[17])
    np.testing.assert_allclose(alone[0], repaired.predict(pictures)[17], atol=1e-5)


def test_the_table_names_a_useless_lens_and_a_broken_image(fitted, repaired):
    assert repaired.changes == ("none", "rot90", "negative", "paired")
    table = format_repair(fitted[0].report)
    lines = {line.partition(" ")[0]: line for line in table.splitlines()}
    assert "left out" in lines["lambda"] and "turned back" in lines["rot90"]
    assert "never named by the model: lambda." in table
    assert [name[-7:] for name in repaired.report["skipped_images"]] == ["007.png"]


def test_only_its_own_host_opens_it(folder, repaired):
    with pytest.raises(rcjax.RcjaxError, match="from_flax"):
        rcjax.load(folder)
    with pytest.raises(rcjax.RcjaxError, match="another host"):
        rcjax.load(folder, host=sketch_model(seed=1))
    with pytest.raises(rcjax.RcjaxError, match="Give the original"):
        rcjax.repair(repaired, NEW, "dark")


def test_an_interrupted_save_leaves_the_earlier_model(
    folder, host, repaired, tmp_path, monkeypatch
):
    copy = shutil.copytree(folder, tmp_path / "fixed")
    other = Repair(host.host)

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(outputs, "write_record", interrupt)
        files.save(copy, other, repaired.report)
    assert rcjax.load(copy, host=host).changes == repaired.changes

    files.FOLDER.check_destination(copy)
    files.save(copy, other, repaired.report)
    assert len(list(copy.iterdir())) == 2
    np.testing.assert_allclose(
        rcjax.load(copy, host=host).predict(NEW), host.predict(NEW), atol=1e-5
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"against": None}, "Say what"),
        ({"pairs": "ab"}, "two folders"),
        ({"out": [1]}, "a list"),
        ({"budget": 0}, "above 0"),
        ({"budget": float("nan")}, "above 0"),
        ({"effort": "most"}, "fast, normal, best"),
    ],
)
def test_an_argument_of_the_wrong_kind_is_explained(host, arguments, message):
    with pytest.raises(rcjax.RcjaxError, match=message):
        rcjax.repair(host, NEW, **{"against": "dark", **arguments})


def test_a_host_that_overflows_is_refused(host):
    variables = jax.tree.map(np.array, host.variables)
    variables["params"]["head"]["kernel"][:] = 3e38
    with pytest.raises(rcjax.RcjaxError, match="outputs are not finite"):
        rcjax.repair(predictor_of(dataclasses.replace(host.host, variables=variables)), NEW, "dark")


def test_damaged_lenses_are_refused(folder, host, tmp_path):
    (arrays,) = shutil.copytree(folder, tmp_path / "fixed").glob("*.safetensors")
    arrays.write_bytes(arrays.read_bytes()[:-4] + b"1234")
    with pytest.raises(rcjax.RcjaxError, match="damaged"):
        rcjax.load(arrays.parent, host=host)


def test_saving_keeps_the_users_own_lenses_and_record(repaired, host, tmp_path):
    mine = ["lenses-2025.safetensors", "lenses-0123456789ab.safetensors", "repair.json"]
    for name in mine:
        (tmp_path / name).write_text(name)
    files.FOLDER.check_destination(tmp_path)
    files.save(tmp_path, Repair(host.host), repaired.report)
    kept = [(tmp_path / name).read_text() for name in [*mine[:2], "repair.json.backup-1"]]
    assert kept == mine and rcjax.load(tmp_path, host=host).changes == ("none",)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({"host": {}}, "fingerprint"),
        ({"arrays": "../elsewhere"}, "arrays"),
        ({"report": None}, "report"),
        ({"layout": [None, None, []]}, "layout"),
        ({"layout": None}, "missing"),
    ],
)
def test_an_edited_record_is_named(folder, host, tmp_path, edit, message):
    file = shutil.copytree(folder, tmp_path / "fixed") / "repair.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | edit))
    with pytest.raises(rcjax.RcjaxError, match=f"repair.json is not as rcjax wrote it.*{message}"):
        rcjax.load(file.parent, host=host)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({"site": {"first": "conv1", "second": "conv2", "rectified": ["x"]}}, "rectified"),
        ({"site": {"first": "conv2", "second": "conv1", "rectified": []}}, "in order"),
        ({"restored": ["negative"]}, "not those of its lenses"),
        ({"sums": [["rot180", "dark"]]}, "not those of its lenses"),
        ({"changes": ["none"]}, "not those of its lenses"),
    ],
)
def test_so_is_one_of_an_older_format(tmp_path, edit, message):
    file = shutil.copytree(ROOT / "tests/stored/repair-2", tmp_path / "old") / "repair.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | edit))
    with pytest.raises(rcjax.RcjaxError, match=f"repair.json is not as rcjax wrote it.*{message}"):
        rcjax.load(file.parent, host=ROOT / "tests/stored/workdir-1")


@pytest.mark.slow
def test_an_imported_graph_without_a_head_is_repaired_stored_and_audited(tmp_path):
    host = rcjax.import_model(
        save_classifier(tmp_path / "model.onnx", classes=0), tmp_path / "mine", mean=0.45, std=0.225
    )
    fitted = rcjax.repair(host, scenes(200), "dark:0.7", out=tmp_path / "fixed", budget=BUDGET)
    row = fitted.report["changes"]["dark:0.7"]
    assert row["kept"] and row["after"] > row["before"] + 0.3
    fixed, new = rcjax.load(tmp_path / "fixed"), scenes(30, seed=1)
    before, after = (
        abs(model.embed(np.uint8(0.7 * new)) - host.embed(new)).mean() for model in (host, fixed)
    )
    assert after < before / 2 and fixed.fingerprint == host.fingerprint
    assert_served_alike(fixed, [*new[:4], *np.uint8(0.7 * new[4:9])], tmp_path)
    first, second = rcjax.audit([host, fixed], new, quick=True)["models"]
    assert second["agreement"]["dark:0.7"] > first["agreement"]["dark:0.7"] + 0.3
