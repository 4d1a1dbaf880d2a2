"""Takes a picture of an audit's page. Needs the test extra, and chromium on the PATH.

python scripts/screenshot_report.py report/report.html [--out audit.png]
"""

import argparse
import shutil
from pathlib import Path

from playwright.sync_api import sync_playwright


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("page", type=Path)
    parser.add_argument("--out", default="docs/images/audit.png")
    parser.add_argument("--width", type=int, default=1184)
    parser.add_argument("--height", type=int, default=625)
    arguments = parser.parse_args()
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": arguments.width, "height": arguments.height})
        page.goto(arguments.page.resolve().as_uri())
        page.screenshot(path=arguments.out)


if __name__ == "__main__":
    main()
