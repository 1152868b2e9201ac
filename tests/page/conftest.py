"""Opens reports as files, in Chromium or Firefox. Every test fails on a console message, an exception or a request."""

import json
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pytest
from playwright.sync_api import Page, sync_playwright

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "scenarios/examples/gemm"
LANESCOPE = Path(os.environ.get("LANESCOPE", ROOT / "target/debug/lanescope")).resolve()


@dataclass
class Opened:
    page: Page
    report: dict
    path: Path

    def view(self, name):
        self.page.get_by_role("navigation").get_by_role("link", name=name).click()
        self.page.locator(f"#tab-{name.lower()}[aria-current]").wait_for()
        return self.page.locator("main")

    def follow(self, link):
        self.page.get_by_role("link", name=link).first.click()
        self.page.locator(".overview").wait_for(state="detached")
        return self.page.locator("main")


def pytest_addoption(parser):
    parser.addoption("--firefox", action="store_true", help="open the pages in Firefox")


def command(*arguments):
    done = subprocess.run([LANESCOPE, *map(str, arguments)], cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.returncode in (0, 1), done.stderr


@pytest.fixture(scope="session")
def lanescope():
    return command


@pytest.fixture(scope="session")
def new_page(pytestconfig):
    """Opens an empty page on a system with a colour scheme."""

    @cache
    def firefox(scheme):
        # An unpatched Firefox takes the scheme only as a preference.
        return playwright.firefox.launch(
            channel="moz-firefox",
            executable_path=shutil.which("firefox") or shutil.which("firefox-esr"),
            firefox_user_prefs={"layout.css.prefers-color-scheme.content-override": ["dark", "light"].index(scheme)},
        )

    @cache
    def chromium():
        return playwright.chromium.launch(executable_path=shutil.which("chromium"))

    def new_page(scheme):
        browser = firefox(scheme) if pytestconfig.getoption("firefox") else chromium()
        return browser.new_page(viewport={"width": 1280, "height": 800}, color_scheme=scheme, offline=True)

    with sync_playwright() as playwright:
        yield new_page


@pytest.fixture(scope="session")
def written(tmp_path_factory):
    paths = {}

    def write(*arguments):
        if arguments not in paths:
            path = tmp_path_factory.mktemp("report") / "report.html"
            end = [*arguments, "--"].index("--")
            command(*arguments[:end], "--html", path, "--json", path.with_suffix(".json"), *arguments[end:])
            paths[arguments] = path
        return paths[arguments]

    return write


@pytest.fixture
def open_report(new_page, written):
    complaints = []
    pages = []

    def open_(*arguments, scheme="light"):
        path = written(*arguments)
        page = new_page(scheme)
        pages.append(page)
        page.set_default_timeout(15_000)
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(error.stack))
        page.on("dialog", lambda dialog: complaints.append(dialog.message))
        page.on("request", lambda request: request.url.split("#")[0] == path.as_uri() or complaints.append(request.url))
        page.goto(path.as_uri())
        return Opened(page, json.loads(path.with_suffix(".json").read_text()), path)

    yield open_
    for page in pages:
        page.close()
    assert not complaints


@pytest.fixture
def clean(open_report):
    return open_report("run", "scenarios/examples/gemm/swizzled.toml")


@pytest.fixture
def conflict(open_report):
    return open_report("run", "scenarios/examples/gemm/launch.toml")


@pytest.fixture
def without_lines(open_report, tmp_path_factory):
    """The example with bank conflicts, as if it were compiled without line information."""
    folder = tmp_path_factory.getbasetemp() / "without-lines"
    folder.mkdir(exist_ok=True)
    (folder / "kernel.ptx").write_text(re.sub(r"(?m)^\s*\.(loc|file)\s.*", "", (EXAMPLE / "kernel.ptx").read_text()))
    shutil.copy(EXAMPLE / "launch.toml", folder)
    return open_report("run", folder / "launch.toml")


@pytest.fixture(scope="session")
def short_launch(lanescope, tmp_path_factory):
    """The example GEMM with a grid that lacks its last column of tiles."""
    folder = tmp_path_factory.mktemp("short")
    lanescope("run", EXAMPLE / "swizzled.toml", "--out", folder / "right.safetensors")
    text = (EXAMPLE / "swizzled.toml").read_text().replace("swizzled.ptx", str(EXAMPLE / "swizzled.ptx"))
    text = text.replace('"f32"', '"f32", expect = { file = "right.safetensors", rounding = true }')
    (folder / "launch.toml").write_text(text.replace("[4, 4]", "[3, 4]"))
    return folder / "launch.toml"


@pytest.fixture
def short(open_report, short_launch):
    return open_report("run", short_launch)
