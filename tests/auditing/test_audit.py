import csv
import json
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

import rcjax
from rcjax.cli import main
from tests.helpers import write_classes
from tests.known_models import brittle, invariant, write_lit

CLASSES = ("<script>", '"><img src=x onerror=alert(1)> $^$ 猫')
NAMES = ("<script>alert(1)</script>", "_$^$ 猫 " + "long" * 30)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("audit")
    data = write_lit(root / "data", 60, CLASSES)
    (data / "<script>/<b>.png").write_text("broken")
    models = dict(zip(NAMES, (brittle(CLASSES), invariant(CLASSES)), strict=True))
    rcjax.audit(models, data, out=root / "report", quick=True, figures=True)
    return root / "report"


def test_the_report_says_what_hurts_and_what_helped(folder):
    report = json.loads((folder / "report.json").read_text())
    shaky, steady = report["models"]
    assert (shaky["name"], shaky["top1"]["rot180"], steady["top1"]["rot180"]) == (NAMES[0], 0, 1)
    assert shaky["images"]["none"] == 120 > shaky["images"]["RTS"]
    assert "hurt most by a half turn (rot180), which costs 100.0 points" in report["summary"][0]
    assert "No distortion lowers that" in report["summary"][1]
    assert "gains most under a half turn (rot180): 100.0 points" in report["summary"][2]
    (comparison,) = report["comparisons"]
    assert (len(comparison["fixed_by_second"]), comparison["fixed_by_first"]) == (8, [])
    assert [Path(name).name for name in report["skipped_images"]] == ["<b>.png"]


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
def test_the_page_is_self_contained_inert_and_fits_a_phone(folder):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, requests, complaints = (
            browser.new_page(viewport={"width": 360, "height": 740}),
            [],
            [],
        )
        page.on("request", lambda request: requests.append(request.url))
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda event: complaints.append(event))
        page.goto((folder / "report.html").as_uri())
        assert [url for url in requests if not url.startswith("data:")] == [page.url]
        assert complaints == [] and page.locator("script, [onerror]").count() == 0
        text = page.inner_text("body")
        assert all(name in text for name in (*CLASSES, *NAMES, "<b>.png"))
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        headings = page.locator("h2").all_inner_texts()
        assert "is hurt by" in headings[0] and "nothing needs repair" in headings[1]
        assert headings[-2:] == ["The papers' figures", "Broken images"]
        widths = page.eval_on_selector_all("img", "all => all.map(image => image.naturalWidth)")
        assert len(widths) > 30 and min(widths) > 0


def test_clean_accuracy_is_that_counted_from_predict(trained, tmp_path, capsys):
    data = write_classes(tmp_path / "data", {"red": 9, "blue": 8})
    for name in ("00.png", "01.png", "02.png"):  # Three wrong labels.
        (data / "red" / name).rename(data / "blue" / f"red-{name}")
    main(["predict", str(trained), str(data)])
    rows = list(csv.DictReader(capsys.readouterr().out.splitlines()))
    counted = sum(Path(row["path"]).parent.name == row["class_name"] for row in rows) / len(rows)

    assert main(["audit", str(trained), f"--data={data}", f"--out={tmp_path}", "--quick"]) == 0
    (model,) = json.loads((tmp_path / "report.json").read_text())["models"]
    assert model["top1"]["none"] == counted == 14 / 17
    printed = capsys.readouterr().out
    assert "82.4% of 17 clean images" in printed and model["advice"]["headline"] in printed
    assert not {"worst_case", "spin", "invariance", "consistency"} & set(model)
    assert model["history"]["test"] and "Figure 7" in (tmp_path / "report.html").read_text()


def test_the_decision_comes_early_and_its_advice_only_once(trained, tmp_path, capsys):
    data = write_classes(tmp_path / "data", {"red": 70, "blue": 70})
    for name in range(60):  # The model is then wrong on many clean photos, whatever hurts it.
        (data / f"red/{name:02}.png").rename(data / f"blue/red-{name}.png")
        (data / f"blue/{name:02}.png").rename(data / f"red/blue-{name}.png")
    flags = f"--data={data}", f"--out={tmp_path}", "--against=rot180"
    assert main(["audit", str(trained), *flags]) == 0
    report = json.loads((tmp_path / "report.json").read_text())
    (model,) = report["models"]
    early, final = capsys.readouterr().out.split("The audit now goes on")
    assert (early + final).count(report["summary"][0]) == 1 and "first decision stands." in final
    assert model["advice"]["steps"]
    for step in model["advice"]["steps"]:
        assert step["text"] in early and step["text"] not in final


def test_one_unlabelled_picture_gets_every_measure_that_needs_no_label(folder, tmp_path):
    picture = folder.parent / "data/<script>/000.png"
    (model,) = rcjax.audit(brittle(CLASSES), picture, out=tmp_path, quick=True, figures=True)[
        "models"
    ]
    labelled = json.loads((folder / "report.json").read_text())["models"][0]
    assert set(labelled) ^ set(model) == {"top1", "top5", "agreement"}
    assert "flips 100.0% of its answers" in (tmp_path / "report.html").read_text()


def test_only_an_earlier_report_is_replaced(folder, tmp_path):
    picture = folder.parent / "data/<script>/000.png"
    out = shutil.copytree(folder, tmp_path / "report")
    mine = {"report.json": '{"format_version": 1}', "report.html": "<!doctype html>Mine</html>"}
    for name, text in mine.items():
        (tmp_path / name).write_text(text)
    for each in (out, tmp_path):
        rcjax.audit(brittle(CLASSES), picture, against="R", out=each)
    assert sorted(path.name for path in out.iterdir()) == sorted(mine)
    assert {name: (tmp_path / f"{name}.backup-1").read_text() for name in mine} == mine
