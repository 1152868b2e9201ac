from collections import Counter
from pathlib import Path

from playwright.sync_api import expect

EXAMPLE = Path(__file__).parents[2] / "scenarios/examples/gemm"
COSTS = """rows => rows.filter(row => row.firstChild.textContent)
    .map(row => [Number(row.dataset.line), Number(row.firstChild.textContent.replaceAll(",", ""))])"""


def costs(main, pane):
    return dict(main.get_by_role("group", name=pane).locator(".line").evaluate_all(COSTS))


def by_line(entries, cost):
    lines = Counter()
    for entry in entries:
        lines.update({at["line"]: cost(entry) for at in entry["locations"] if at["file"] == "kernel.cu"})
    return dict(+lines)


def excess(entry):
    return entry["wavefronts"] - entry["ideal"]


def test_lines_are_shaded_by_the_figures_of_the_json(conflict):
    main, report = conflict.view("Source"), conflict.report
    assert costs(main, "Source") == by_line(report["shared_lines"], excess) != {}
    assert costs(main, "PTX") == {line["ptx_line"]: excess(line) for line in report["shared"] if excess(line)}

    main.get_by_text("stall cycles", exact=True).click()
    stalls = report["timing"]["stalls"]
    assert costs(main, "Source") == by_line(stalls, lambda line: line["cycles"])
    ptx = costs(main, "PTX")
    for line in stalls:
        rounding = len(line["ptx_lines"]) + len(line["reasons"])
        assert abs(sum(ptx.get(own, 0) for own in line["ptx_lines"]) - line["cycles"]) <= rounding


def test_the_text_is_that_of_the_files(conflict):
    main = conflict.view("Source")
    assert main.get_by_role("group", name="Source").locator(".line code").all_text_contents() == [
        line.rstrip() for line in (EXAMPLE / "kernel.cu").read_text().splitlines()
    ]
    ptx, line = (EXAMPLE / "kernel.ptx").read_text().splitlines(), conflict.report["shared"][0]["ptx_line"]
    assert main.get_by_role("group", name="PTX").locator(f"[data-line='{line}'] code").text_content() == ptx[line - 1]


def test_findings_stand_at_their_lines_and_a_line_leads_to_its_ptx(conflict):
    finding, worst = conflict.report["findings"][0], conflict.report["shared_lines"][0]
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
