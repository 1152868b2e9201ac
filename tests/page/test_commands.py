"""The pages of `exec` and `crosscheck`. Python's are in the wheel's tests."""

import sys

from conftest import ROOT
from playwright.sync_api import expect

GEMM = "tests/data/cases/kernels/gemm/launch.toml"


def test_the_page_of_exec_has_each_kernel(open_report):
    opened = open_report("exec", "--", sys.executable, ROOT / "tests/page/launches.py")
    page = opened.page
    reports = [kernel["report"] for kernel in opened.report["kernels"]]
    menu = page.get_by_label("Kernel")
    expect(menu.locator("option")).to_have_text(["gemm: ✓ no findings", "transpose: ▲ 1 warning"])
    for index, report in enumerate(reports):
        menu.select_option(str(index))
        expect(page.locator("h1")).to_have_text(report["kernel"])
        expect(page.locator(".figures b").first).to_have_text(f"{report['timing']['cycles']:,}")

    main = opened.follow("See the banks")
    expect(main.locator(".cost-summary b")).to_have_text("▲ 32 wavefronts where 1 would do")
    page.reload()
    expect(page.locator("h1")).to_have_text("transpose")
    menu.select_option("0")
    expect(main.locator(".cost-summary b")).to_contain_text("the ideal")


def test_the_page_of_a_crosscheck_has_its_comparison(open_report):
    opened = open_report("crosscheck", GEMM, "--backend=wgpu", "--mode=portable", "--sample=16")
    [comparison] = opened.report["comparisons"]
    expect(opened.page.locator("main")).to_contain_text(comparison["device"])
    expect(opened.page.locator("main")).to_contain_text(f"{comparison['compared']:,}")


def test_a_difference_from_the_card_is_a_finding_on_the_page(open_report):
    opened = open_report("run", GEMM, "--golden=tests/data/hardware/gemm.golden.safetensors", "--arch=sm_80")
    [comparison] = opened.report["comparisons"]
    expect(opened.page.locator(".verdict")).to_contain_text("1 error")
    expect(opened.page.locator("main")).to_contain_text(f"{comparison['differing']:,} of {comparison['compared']:,}")
    expect(opened.view("Mismatch").locator(".finding")).to_contain_text(f"{comparison['differing']:,} of 4,096")
