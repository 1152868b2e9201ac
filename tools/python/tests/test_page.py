"""The pages that need the wheel or nvcc, in Chromium. `tests/page` has the others."""

import shutil

import pytest
import torch
import triton
import triton.language as tl
from playwright.sync_api import expect, sync_playwright

import lanescope

VIEWS = ["Overview", "Source", "Banks", "Fragments", "Pipeline"]


@pytest.fixture
def page():
    complaints = []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(error.stack))
        yield page
    assert not complaints


@triton.jit
def double(x, out):
    at = tl.arange(0, 64)
    tl.store(out + at, 2 * tl.load(x + at), at < 48)


def test_the_page_of_a_triton_launch_has_its_python_and_its_mismatch(page, tmp_path):
    path = tmp_path / "page.html"
    with lanescope.triton.simulate(reference=lambda x, **_: {"out": 2 * x}, html=path) as runs:
        double[(1,)](torch.arange(1.0, 65.0), torch.zeros(64))
    page.goto(path.as_uri())
    [finding] = runs[0].findings
    expect(page.locator(".finding h3")).to_contain_text(finding.message.replace("`", ""))
    expect(page.locator(".figures b").first).to_have_text(f"{runs[0].cycles:,}")
    page.keyboard.press("2")
    expect(page.get_by_role("group", name="Source").locator(".chosen")).to_contain_text("at < 48")
    page.keyboard.press("6")
    expect(page.get_by_role("status")).to_contain_text("never written")


def test_each_view_of_a_cutlass_kernel_opens_within_two_seconds(page, command, cutlass_examples, tmp_path):
    _, gemm = cutlass_examples
    done = command("exec", "--html", "page.html", "--", gemm, "--m=256", "--n=128", "--k=96", "--iterations=1")
    assert done.returncode == 0, done.stdout
    for name in VIEWS:
        page.goto("about:blank")
        # The clock is that of the page's own thread, so a busy machine does not count.
        tools = page.context.new_cdp_session(page)
        tools.send("Performance.enable", {"timeDomain": "threadTicks"})
        page.goto(f"{(tmp_path / 'page.html').as_uri()}#view={name.lower()}")
        expect(page.locator("nav [aria-current]")).to_contain_text(name)
        page.evaluate("new Promise(drawn => requestAnimationFrame(() => setTimeout(drawn)))")
        metrics = {metric["name"]: metric["value"] for metric in tools.send("Performance.getMetrics")["metrics"]}
        assert 0 < metrics["TaskDuration"] < 2, name
        expect(page.locator("h1")).to_contain_text("cutlass::")
        expect(page.locator("main .nothing")).to_have_count(0)
