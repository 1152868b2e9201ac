from conftest import EXAMPLE
from playwright.sync_api import expect


def test_the_text_is_that_of_the_files(conflict):
    main = conflict.view("Source")
    assert main.get_by_role("group", name="Source").locator(".line code").all_text_contents() == [
        line.rstrip() for line in (EXAMPLE / "kernel.cu").read_text().splitlines()
    ]
    ptx = (EXAMPLE / "kernel.ptx").read_text().splitlines()
    line = conflict.report["shared"][0]["ptx_line"]
    assert main.get_by_role("group", name="PTX").locator(f"[data-line='{line}'] code").text_content() == ptx[line - 1]


def test_findings_stand_at_their_lines_and_a_line_leads_to_its_ptx(conflict):
    finding = conflict.report["findings"][0]
    worst = conflict.report["shared_lines"][0]
    line = finding["locations"][-1]["line"]
    main = conflict.follow(f"kernel.cu:{line}")
    source, ptx = (main.get_by_role("group", name=pane) for pane in ("Source", "PTX"))
    expect(source.locator(f"[data-line='{line}'] + .finding")).to_contain_text(finding["message"])
    expect(source.locator(f"[data-line='{line}']")).to_be_in_viewport()

    source.locator(f"[data-line='{line}']").click()
    chosen = ptx.locator(".chosen").evaluate_all("rows => rows.map(row => Number(row.dataset.line))")
    assert set(worst["ptx_lines"]) <= set(chosen)
    expect(main.get_by_role("status")).to_contain_text(f"{worst['wavefronts']:,} wavefronts (8.0×)")
    conflict.page.keyboard.press("ArrowDown")
    expect(main.get_by_role("status")).to_contain_text(f"kernel.cu:{line + 1}")
    expect(ptx.locator(".chosen").first).to_contain_text("mma.sync")
