import json
import re
import shlex
import shutil
from pathlib import Path

import pytest

import rcjax
from rcjax.cli import main, parse
from rcjax.hosts.importers.conventions import IMAGENET
from tests.helpers import BUDGET, ROOT, python_examples, scenes, write_pictures
from tests.torch_in_numpy import TIMM, TorchResNet, save

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def commands(page):
    """The words of each rcjax command in a page's bash blocks."""
    blocks = re.findall(r"(?s)```bash\n(.*?)```", (ROOT / page).read_text())
    lines = (x for block in blocks for x in re.split(r"\n|&&", block))
    return [words[1:] for x in lines if (words := shlex.split(x, comments=True))[:1] == ["rcjax"]]


@pytest.mark.slow
def test_the_python_page_runs_and_names_the_whole_interface(tmp_path, monkeypatch):
    page = (ROOT / "docs/python.md").read_text()
    monkeypatch.setitem(rcjax.repair.__wrapped__.__kwdefaults__, "budget", BUDGET)
    monkeypatch.chdir(tmp_path)
    for example in python_examples():
        if "import nnx" not in example:  # test_nnx.py runs that one, on a JAX that NNX works with.
            exec(example, {})
    assert (tmp_path / "runs/first/results.json").exists()
    for name in rcjax.__all__:
        assert f"`rcjax.{name}" in page
        assert getattr(rcjax, name).__doc__


@pytest.mark.slow
@pytest.mark.usefixtures("without_pytorch")
def test_the_tutorial_runs_as_written_on_small_stand_ins(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (hub := Path("timm/resnet18.a1_in1k")).mkdir(parents=True)
    state = TorchResNet(False).state
    scale = {"mean": IMAGENET.mean, "std": IMAGENET.std}  # The page's last lines spell these out.
    config = TIMM | {"pretrained_cfg": TIMM["pretrained_cfg"] | scale}
    logits = rcjax.load(save(hub, state, config)).features(scenes(64), "logits")
    state["fc.bias"] -= logits.mean(axis=0)  # So that it spreads its answers over the classes.
    state["fc.weight"], state["fc.bias"] = (
        4 * state[name] / logits.std(axis=0).mean() for name in ("fc.weight", "fc.bias")
    )
    host = rcjax.load(save(hub, state, config))
    write_pictures(Path("photos"), scenes(100))
    answers = host.predict(others := scenes(60, seed=1)).argmax(axis=1)
    write_pictures(Path("field"), scenes(40, seed=2) // 5)
    write_pictures(Path("test-photos"), scenes(30, seed=3))
    for number, name in enumerate(["tench", "cat", "dog"]):
        write_pictures(Path("test-field", name), others[answers == number] // 5)
    shutil.copy("field/000.png", "photo.jpg")

    steps = commands("docs/tutorial.md")
    assert [words[0] for words in steps] == ["import", "audit", "repair", "audit", "export"]
    for words in steps:
        assert main(words + [f"--budget={BUDGET}"] * (words[0] == "repair")) == 0
    advice = json.loads(Path("report/report.json").read_text())["models"][0]["advice"]
    assert shlex.split(advice["command"])[1:] == steps[2]
    assert "worth shipping" in capsys.readouterr().out

    exec(python_examples("tutorial")[0], served := {})
    expected = rcjax.load("mine-repaired").features(served["photo"], "logits")
    assert served["logits"] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("page", ["README.md", "docs/audit.md"])
def test_the_commands_on_a_page_parse(page):
    assert [parse(words).command for words in commands(page)].count("audit") >= 3


def test_the_commands_for_a_detector_parse():
    steps = [parse(words).command for words in commands("docs/detectors.md")]
    assert steps == ["import", "predict", "audit", "repair", "audit", "export", "import"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in headings]
