import json
import re
from pathlib import Path

import pytest
from conftest import EXAMPLE, ROOT
from playwright.sync_api import expect

WRONG = ROOT / "tests/data/fragments/wrong"


def cell(main, operand, row, column):
    return main.get_by_role("grid", name=f"Operand {operand}").locator("tbody tr").nth(row).locator("td").nth(column)


def step(main, name):
    return main.locator(f"[data-step='{name}'] b")


def test_cells_have_the_lanes_values_and_ways_that_inspect_gives(clean, lanescope, tmp_path):
    main = clean.view("Fragments")
    launch = "scenarios/examples/gemm/swizzled.toml"

    def inspect(link):
        line = link.get_attribute("href").split("=")[-1]
        lanescope("inspect", launch, "--ptx-line", line, "--json", tmp_path / "stop.json")
        return json.loads((tmp_path / "stop.json").read_text())["stop"]

    operands = inspect(main.locator(".quote a"))["operands"]
    for operand in operands[:3]:
        name = operand["name"]
        holders = operand["matrix"]["holders"]
        drawn = list(zip(*holders, strict=True)) if name == "B" else holders
        cells = main.get_by_role("grid", name=f"Operand {name}").locator("tbody td")
        assert cells.all_text_contents() == [str(holder["lane"]) for row in drawn for holder in row]

    for row, column in [(0, 0), (3, 9), (15, 14)]:
        holder = operands[0]["matrix"]["holders"][row][column]
        value = operands[0]["lanes"][holder["lane"]][holder["register"]][holder["part"]]
        cell(main, "A", row, column).hover()
        expect(step(main, "holds")).to_have_text(value["origin"])
        shown = main.locator("[data-step='holds'] span").text_content()
        assert float(shown.removeprefix("= ")) == pytest.approx(value["number"], rel=1e-7)
        expect(step(main, "register")).to_have_text(f"a{holder['register']} of lane {holder['lane']}")
        expect(main.locator("[data-step='register']")).to_contain_text(["low half", "high half"][holder["part"]])

        [route] = (
            own for own in inspect(main.locator("[data-step='ldmatrix'] a"))["route"] if holder in own["holders"]
        )
        variable, start = route["address"].split("+")
        expect(step(main, "shared")).to_have_text(
            f"{variable}+{int(start, 16) + 2 * route['holders'].index(holder):#x}"
        )
        expect(step(main, "ldmatrix")).to_have_text(f"row {route['lane'] % 8} of matrix {route['lane'] // 8}")
        expect(main.locator(".map .lit")).to_have_count(4)


def test_keys_move_through_a_grid_and_a_result_lights_its_factors(clean):
    main = clean.view("Fragments")
    cell(main, "C", 0, 0).focus()
    for key in ["ArrowDown", "ArrowDown", "End", "ArrowLeft"]:
        clean.page.keyboard.press(key)
    expect(step(main, "gets")).to_have_text("A[2, :]·B[6, :]")
    main.get_by_text("element", exact=True).click()
    expect(main.locator(".factor")).to_have_text([f"{line},{k}" for line in (2, 6) for k in range(16)])


def test_wrong_cells_show_what_the_finding_says_is_held_and_needed(open_report):
    opened = open_report("run", WRONG / "registers-exchanged/launch.toml")
    main = opened.follow("See the fragments")
    [finding] = opened.report["findings"]
    expect(main.locator(".finding")).to_contain_text(finding["help"])
    holds, needs = (re.findall(r"b(\d) B\[(\d+), (\d+)\.\.", note) for note in finding["notes"][:2])
    assert len(holds) == len(needs) == 2
    for (register, *held), (_, *needed) in zip(holds, needs, strict=True):
        own = cell(main, "B", 8 * int(register), 0)
        own.hover()
        expect(step(main, "register")).to_have_text(f"b{register} of lane 0")
        expect(step(main, "holds")).to_have_text(f"B[{', '.join(held)}]")
        expect(step(main, "needs")).to_have_text(f"B[{', '.join(needed)}]")
        expect(own).to_have_text(f"{','.join(held)}→{','.join(needed)}")
    expect(main.locator(".wrong")).to_have_count(128)


@pytest.mark.parametrize("case", sorted(path.name for path in WRONG.iterdir()))
def test_each_planted_fault_has_wrong_cells(open_report, case):
    main = open_report("run", WRONG / case / "launch.toml").follow("See the fragments")
    expect(main.locator(".wrong.lit")).to_have_count(1)
    expect(main.get_by_role("status")).to_contain_text("✕")


def test_every_sample_from_the_line_of_a_finding_is_marked(open_report):
    main = open_report("run", WRONG / "missing-trans/launch.toml").view("Fragments")
    options = main.locator("option").all_text_contents()
    assert len(options) > 1 and all(option.startswith("✕") for option in options)
    main.get_by_label("Instruction").select_option("1")
    expect(main).to_contain_text("This line has a finding")
    expect(main.locator(".finding")).to_be_visible()


def test_wrong_cells_follow_what_the_cells_show(open_report):
    main = open_report("run", WRONG / "missing-trans/launch.toml").view("Fragments")
    wrong = main.locator(".wrong").first
    expect(wrong).to_contain_text("→")
    main.get_by_text("lane", exact=True).click()
    expect(wrong).to_have_text(wrong.get_attribute("data-lane"))


def test_elements_are_labelled_by_the_axes_that_vary(open_report, tmp_path):
    text = (EXAMPLE / "swizzled.toml").read_text().replace("swizzled.ptx", str(EXAMPLE / "swizzled.ptx"))
    (tmp_path / "launch.toml").write_text(text.replace("[256, 256]", "[256, 1, 256]"))
    main = open_report("run", tmp_path / "launch.toml").view("Fragments")
    main.get_by_text("element", exact=True).click()
    cells = main.get_by_role("grid", name="Operand A").locator("tbody td")
    expect(cells).to_have_text([f"{row},{k}" for row in range(16) for k in range(16)])


def test_the_arrow_keys_keep_to_their_column(clean):
    main = clean.view("Fragments")
    cell(main, "A", 0, 0).focus()
    for _ in range(3):
        clean.page.keyboard.press("ArrowDown")
    expect(main.get_by_role("status").locator("h2")).to_have_text("A: row 3, k 0")


@pytest.mark.parametrize("gesture", ["click", "Enter"])
def test_a_pinned_data_path_stays_in_sight_and_tab_reaches_its_links(clean, gesture):
    clean.page.set_viewport_size({"width": 1280, "height": 500})
    main = clean.view("Fragments")
    page = clean.page
    own = cell(main, "A", 2, 5)
    status = main.get_by_role("status")
    if gesture == "click":
        own.click()
    else:
        own.press("Enter")
    expect(status).to_be_in_viewport(ratio=1)
    cell(main, "A", 4, 1).hover()
    for _ in range(3):
        page.keyboard.press("Tab")
    expect(status.get_by_role("link").first).to_be_focused()
    expect(status.locator("h2")).to_have_text("A: row 2, k 5")
    own.click()
    cell(main, "A", 4, 1).hover()
    expect(status.locator("h2")).to_have_text("A: row 4, k 1")


def test_a_card_quotes_the_line_to_edit_in_every_view(open_report):
    opened = open_report("run", WRONG / "swizzles-differ/launch.toml")
    [finding] = opened.report["findings"]
    *_, inlined, outer = finding["locations"]
    assert inlined["inlined"] and inlined["file"] == outer["file"]
    name = f"{Path(inlined['file']).name}:{inlined['line']}"
    for view in ["Overview", "Source", "Fragments"]:
        expect(opened.view(view).locator(".finding").get_by_role("link", name=name)).to_be_visible()
    opened.page.get_by_role("link", name=name).click()
    expect(opened.page.get_by_role("status").locator("b")).to_have_text(name)
