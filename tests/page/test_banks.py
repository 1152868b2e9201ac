import re

import pytest
from playwright.sync_api import expect

CELLS = """rows => rows.map(row => [...row.querySelectorAll("[data-lanes]")]
    .map(cell => ({ lanes: cell.dataset.lanes, bank: Number(cell.dataset.bank), text: cell.textContent })))"""


def rows(main, name):
    return main.get_by_role("grid", name=name).locator("tbody tr").evaluate_all(CELLS)


def check_pictures(main, wavefronts):
    """The three pictures agree, and no wavefront has a bank twice."""
    passes = rows(main, "Wavefronts against banks")
    assert len(passes) == wavefronts
    assert all(len({cell["bank"] for cell in row}) == len(row) for row in passes)
    served = {cell["lanes"]: (cell["bank"], turn) for turn, row in enumerate(passes, 1) for cell in row}
    assert sorted(map(int, served)) == list(range(32))
    lanes = {cell["lanes"]: (cell["bank"], int(cell["text"])) for [cell] in rows(main, "Lanes against banks")}
    assert lanes == served
    tile = {cell["lanes"]: int(cell["text"]) for row in rows(main, "The tile by bank") for cell in row}
    assert tile == {lane: bank for lane, (bank, _) in served.items()}


def test_a_conflict_and_each_remedy_take_the_wavefronts_of_the_json(conflict):
    main = conflict.follow("See the banks")
    report = conflict.report
    taken, ideal = map(int, re.search(r"takes (\d+) wavefronts for (\d+)", report["findings"][0]["notes"][0]).groups())
    expect(main.locator(".cost-summary b")).to_have_text(f"▲ {taken} wavefronts where {ideal} would do")
    check_pictures(main, taken)

    [advice] = (advice for advice in report["advice"] if advice["start"] in report["findings"][0]["help"])
    assert [remedy["kind"] for remedy in advice["remedies"]] == ["swizzle", "padding"]
    main.get_by_role("radio", name="as written").focus()
    for remedy in advice["remedies"]:
        conflict.page.keyboard.press("ArrowRight")
        expect(main.locator(".toggle label:has(:checked)")).to_contain_text(remedy["change"])
        expect(main.locator(".cost-summary")).to_contain_text(f"take {remedy['wavefronts']:,}")
        expect(main.locator(".cost-summary")).to_contain_text(remedy["index"])
        check_pictures(main, ideal)


def test_a_lane_is_lit_in_all_pictures_and_a_wavefront_on_its_own(conflict):
    main = conflict.follow("See the banks")
    note = conflict.report["findings"][0]["notes"][1]
    addresses = re.findall(r"\w+\+0x\w+", note)
    main.get_by_role("grid", name="Lanes against banks").locator("[data-lanes='0']").focus()
    for lane, address in enumerate(addresses):
        expect(main.get_by_role("status").last).to_have_text(f"lane {lane}{address}banks 0-3wavefront {lane + 1} of 32")
        expect(main.locator(f".lit[data-lanes='{lane}']")).to_have_count(3)
        conflict.page.keyboard.press("ArrowDown")

    main.get_by_text("Swizzle<3,3,3>").click()
    main.get_by_role("slider").press("ArrowRight")
    served = main.locator(".served").evaluate_all("cells => cells.map(cell => Number(cell.dataset.lanes))")
    assert sorted(served) == sorted(3 * list(range(8)))


def test_every_request_of_a_clean_kernel_is_ideal(clean):
    main = clean.view("Banks")
    report = clean.report
    expect(main.locator("optgroup")).to_have_count(len(report["shared_lines"]))
    each = {line["ptx_line"]: line["wavefronts"] // line["requests"] for line in report["shared"]}
    for index, option in list(enumerate(main.locator("option").all_text_contents()))[::5]:
        main.get_by_label("Request").select_option(str(index))
        line = int(re.search(r"PTX line (\d+)", option)[1])
        expect(main.locator(".quote a")).to_have_attribute("href", f"#view=source&item={line}")
        expect(main.locator(".cost-summary")).to_have_text(f"✓ {each[line]} wavefronts, the ideal")
        check_pictures(main, each[line])


@pytest.mark.parametrize(("layout", "pitch"), [("padded", 144), ("swizzled", 128)])
def test_all_requests_to_a_tile_show_its_rows(open_report, layout, pitch):
    opened = open_report("scenario", "gemm", "--tile=64x64x64", "--b-major=k", f"--smem={layout}")
    main = opened.view("Banks")
    for index in range(main.locator("option").count()):
        main.get_by_label("Request").select_option(str(index))
        expect(main.locator("option:checked")).to_have_attribute("value", str(index))
        expect(main.get_by_role("region", name="The tile")).to_contain_text(f"Rows of {pitch} bytes")
