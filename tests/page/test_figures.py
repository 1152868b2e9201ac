"""Each view's figures are those of the JSON, for kernels of many kinds."""

import re
from collections import Counter

import pytest
from playwright.sync_api import expect

CASES = [
    "run scenarios/examples/gemm/launch.toml",
    "run scenarios/examples/hopper/launch.toml",
    "run scenarios/examples/blackwell/launch.toml",
    "run tests/data/fragments/wrong/missing-trans/launch.toml",
    "run tests/data/fragments/wrong/wmma-major/launch.toml",
    "run tools/bench/speed/cases/triton-matmul-512.toml",
    "scenario flash-attention --causal",
    "scenario flash-attention --form hopper",
    "scenario gemm --fault missing-wait",
    "scenario int4-gemm",
]
COSTS = """rows => rows.filter(row => row.firstChild.textContent)
    .map(row => [Number(row.dataset.line), Number(row.firstChild.textContent.replaceAll(",", ""))])"""


def table(page, name):
    """All rows of a table, without their first cells."""
    panel = page.get_by_role("region", name=name, exact=True)
    for button in panel.get_by_role("button").all():
        button.click()
    return [row.locator("td").all_text_contents()[1:] for row in panel.locator("tbody tr").all()]


def ratio(taken, ideal):
    return "ideal" if taken == ideal else pytest.approx(taken / ideal, abs=0.051)


def number(text):
    return text if text == "ideal" else float(text.replace(",", "").rstrip("×%"))


@pytest.mark.parametrize("case", CASES)
def test_the_overview_has_the_figures_of_the_json(open_report, case):
    opened = open_report(*case.split())
    page = opened.page
    report = opened.report
    timing = opened.report.get("timing")
    figures = dict(zip(*(page.locator(f".figures {part}").all_text_contents() for part in ["dt", "b"]), strict=True))
    counts = {
        "Cycles, modelled": timing and timing["cycles"],
        "Shared-memory wavefronts": sum(line["wavefronts"] for line in report["shared"]),
        "mma operands checked": report["operands"]["checked"],
        "Warp instructions": report["warp_instructions"],
    }
    assert figures.pop("Bound by", None) == (timing and timing["bound"])
    assert figures == {name: f"{count:,}" for name, count in counts.items() if count or name.startswith("mma")}
    expect(page.locator(".finding")).to_have_count(len(report["findings"]))

    assert [[op, *map(number, rest)] for op, *rest in table(page, "Shared memory")] == [
        [line["op"], line["requests"], line["wavefronts"], ratio(line["wavefronts"], line["ideal"])]
        for line in report["shared_lines"]
    ]
    if timing:
        stalls = [line["cycles"] for line in timing["stalls"]]
        shares = [100 * cycles / sum(stalls) for cycles in stalls]
        assert [number(share) for share, _ in table(page, "Stalls")] == pytest.approx(shares, abs=0.51)
        busy = [number(share) for share, _ in table(page, "What bounds the time")]
        assert busy == pytest.approx([100 * pipe["share"] for pipe in timing["pipes"][: len(busy)]], abs=0.51)
        assert [[op, *map(number, rest)] for op, *rest in table(page, "Uncoalesced global accesses")] == [
            [line["op"], line["sectors"], ratio(line["sectors"], line["ideal"])] for line in timing["uncoalesced"]
        ]


def costs(main, pane):
    return dict(main.get_by_role("group", name=pane).locator(".line").evaluate_all(COSTS))


def by_line(file, entries, cost):
    lines = Counter()
    for entry in entries:
        lines.update({at["line"]: cost(entry) for at in entry["locations"] if at.get("file", "") == file})
    return dict(+lines)


def excess(entry):
    return entry["wavefronts"] - entry["ideal"]


@pytest.mark.parametrize("case", CASES)
def test_lines_are_shaded_by_the_figures_of_the_json(open_report, case):
    opened = open_report(*case.split())
    main = opened.view("Source")
    report = opened.report
    file = main.locator(".pane > h2").first.evaluate("title => title.firstChild.data")
    main.get_by_text("excess wavefronts", exact=True).click()
    assert costs(main, "Source") == by_line(file, report["shared_lines"], excess)
    assert costs(main, "PTX") == {line["ptx_line"]: excess(line) for line in report["shared"] if excess(line)}
    if "timing" in report:
        main.get_by_text("stall cycles", exact=True).click()
        stalls = report["timing"]["stalls"]
        ptx = costs(main, "PTX")
        assert costs(main, "Source") == by_line(file, stalls, lambda line: line["cycles"])
        for line in stalls:
            rounding = len(line["ptx_lines"]) + len(line["reasons"])
            assert abs(sum(ptx.get(own, 0) for own in line["ptx_lines"]) - line["cycles"]) <= rounding


@pytest.mark.parametrize("case", CASES)
def test_requests_and_charts_have_the_figures_of_the_json(open_report, case):
    opened = open_report(*case.split())
    main = opened.view("Banks")
    report = opened.report
    ratios = {
        at: ratio(line["wavefronts"], line["ideal"]) for line in report["shared_lines"] for at in line["ptx_lines"]
    }
    counts = {line["ptx_line"]: line for line in report["shared"]}
    options = main.locator("option").evaluate_all("all => all.map(it => [it.parentElement.label, it.text])")
    assert bool(options) == bool(counts)
    for group, option in options:
        op, line, taken, ideal = re.fullmatch(
            r"(\S+) at PTX line (\d+): (\d+) wavefronts?, ideally (\d+)", option
        ).groups()
        count = counts[int(line)]
        assert (op, number(group.rpartition(" ")[2])) == (count["op"], ratios[int(line)])
        # The request that is shown is its instruction's worst.
        assert excess(count) / count["requests"] <= int(taken) - int(ideal) <= excess(count)
    if "timing" in report:
        main = opened.view("Pipeline")
        main.get_by_role("combobox").select_option(main.locator("option", has_text="Cycles").get_attribute("value"))
        stalls = sum(line["cycles"] for line in report["timing"]["stalls"])
        expect(main).to_contain_text(f"The warps stall for {stalls:,} cycles")


def test_without_line_information_a_row_counts_its_instructions(without_lines):
    names = [f"{len(line['ptx_lines'])} {line['op']} instructions" for line in without_lines.report["shared_lines"]]
    expect(without_lines.page.get_by_role("region", name="Shared memory").locator(".place")).to_have_text(names)
