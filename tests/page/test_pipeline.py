import json
import re

import pytest
from playwright.sync_api import expect


def middle(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


@pytest.mark.parametrize("fault", ["missing-wait", "missing-barrier"])
def test_a_hazard_is_drawn_between_the_two_accesses_of_the_json(open_report, fault):
    opened = open_report("scenario", "gemm", "--fault", fault)
    main = opened.follow("See the two accesses")
    finding = opened.report["findings"][0]
    status = main.get_by_role("status")
    found = []
    for end in main.locator(".hazard .end").all():
        end.scroll_into_view_if_needed()
        opened.page.mouse.move(*middle(end))
        found.append((status.locator("b").text_content(), status.locator("a").text_content()))
    places = [at for at in finding["locations"] if not at["inlined"]][:2]
    assert sorted(found) == sorted(
        (at["label"].split(", lane")[0], f"{at['file'].split('/')[-1]}:{at['line']}") for at in places
    )

    tips = main.locator(".hazard > path").evaluate(
        "line => [0, line.getTotalLength()].map(at => line.getPointAtLength(at).matrixTransform(line.getScreenCTM()).x)"
    )
    assert tips == pytest.approx([middle(end)[0] for end in main.locator(".hazard .end").all()], abs=1)
    assert main.locator(".hazard > text").last.text_content().removeprefix("✕ unordered on ") in finding["notes"][0]


def test_a_copy_is_still_in_flight_at_the_read_that_comes_too_early(open_report):
    opened = open_report("scenario", "gemm", "--fault", "missing-wait")
    main = opened.follow("See the two accesses")
    note = opened.report["findings"][0]["notes"][0]
    flight = main.locator(".hazard .open")
    read = main.locator(".hazard .end").last
    assert flight.bounding_box()["x"] < middle(read)[0] < flight.bounding_box()["x"] + flight.bounding_box()["width"]
    opened.page.mouse.move(*middle(flight))
    expect(main.get_by_role("status")).to_contain_text(f"{re.search(r'group [0-9]+', note)[0]} in flight")


def test_the_keys_walk_through_the_spans_of_the_trace(clean, lanescope, tmp_path):
    lanescope("run", "scenarios/examples/gemm/swizzled.toml", "--trace", tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    warps = [event for event in events if event["name"] == "thread_name"]
    spans = [event for event in events if event["ph"] == "X" and event["tid"] == warps[0]["tid"]]
    main = clean.view("Pipeline")
    expect(main.locator("g.warp")).to_have_count(len(warps))
    assert main.locator("g.copies path").count() >= len(warps)

    chart = main.get_by_role("application")
    status = main.get_by_role("status")
    for key, span in [*(("ArrowRight", span) for span in spans[:12]), ("End", spans[-1])]:
        chart.press(key)
        start, end = round(1e3 * span["ts"]), round(1e3 * (span["ts"] + span["dur"]))
        expect(status).to_contain_text(f"{span['name']}cycles {start:,} to {end:,}")
        expect(status.locator("b")).to_have_text(warps[0]["args"]["name"])


def test_zooming_and_dragging_move_the_axis(clean):
    main = clean.view("Pipeline")
    chart = main.get_by_role("application")
    ticks = main.locator(".axis text")
    expect(ticks.nth(1)).to_have_text("0")
    whole = ticks.all_text_contents()
    chart.press("+")
    zoomed = ticks.all_text_contents()
    chart.drag_to(chart, source_position={"x": 900, "y": 60}, target_position={"x": 400, "y": 60})
    assert len({tuple(whole), tuple(zoomed), tuple(ticks.all_text_contents())}) == 3
    main.get_by_role("button", name="Show all").click()
    expect(ticks).to_have_text(whole)


def test_a_run_that_stops_early_shows_where(open_report, tmp_path):
    (tmp_path / "k.ptx").write_text(".version 8.0\n.target sm_80\n.entry k() {\nbar.sync 1, 96;\n}")
    (tmp_path / "launch.toml").write_text('ptx = "k.ptx"\ngrid = [1]\nblock = [64]\nargs = []\n')
    opened = open_report("run", tmp_path / "launch.toml")
    assert [finding["kind"] for finding in opened.report["findings"]] == ["deadlock"]
    expect(opened.view("Pipeline").locator("g.warp text")).to_have_text(["barrier that never opens"] * 2)


def test_specialised_warps_have_their_roles_and_their_phases(open_report):
    main = open_report("run", "scenarios/examples/hopper/launch.toml").view("Pipeline")
    main.get_by_role("combobox").select_option(label="Program order of block (0,0,0)")
    chart = main.get_by_role("application")
    expect(chart).to_contain_text("warp 0, consumer")
    expect(chart).to_contain_text("warp 4, producer")
    seen = set()
    for key in ["Home"] + ["ArrowRight"] * 20:
        chart.press(key)
        seen.add(main.get_by_role("status").locator("span").first.text_content())
    assert {"mbarrier wait: barriers+0x0, phase 1", "mbarrier arrival: barriers+0x10, phase 0", "wgmma"} <= seen


def test_what_is_in_flight_has_the_name_of_its_instruction(lanescope, tmp_path):
    lanescope("run", "scenarios/examples/hopper/launch.toml", "--trace", tmp_path / "trace.json")
    names = {event.get("cat") for event in json.loads((tmp_path / "trace.json").read_text())["traceEvents"]}
    assert names & {"cp.async group", "bulk copy", "wgmma group"} == {"bulk copy", "wgmma group"}


def test_the_chart_is_of_the_block_in_which_the_run_stopped(open_report, tmp_path):
    body = "mov.u32 %b, %ctaid.x; bar.sync 0; setp.eq.u32 %p, %b, 40;\n@%p trap;"
    (tmp_path / "k.ptx").write_text(
        f".version 8.0\n.target sm_80\n.entry k() {{ .reg .b32 %b; .reg .pred %p;\n{body}\n}}"
    )
    (tmp_path / "launch.toml").write_text('ptx = "k.ptx"\ngrid = [50]\nblock = [64]\nargs = []\n')
    opened = open_report("run", tmp_path / "launch.toml")
    main = opened.follow("See where it stopped")
    expect(main.locator(".panel h2")).to_have_text("Program order of block (40,0,0), where the run stopped")
    expect(main.locator(".finding")).to_contain_text(opened.report["findings"][0]["message"].replace("`", ""))


def test_all_stalls_of_the_json_are_drawn(open_report):
    opened = open_report("scenario", "flash-attention", "--causal")
    main = opened.view("Pipeline")
    stalls = sum(line["cycles"] for line in opened.report["timing"]["stalls"])
    expect(main).to_contain_text(f"The warps stall for {stalls:,} cycles.")
    expect(main.locator("g.warp .brief").first).to_be_attached()


def test_the_page_follows_the_cursor(open_report):
    main = open_report("run", "tools/bench/speed/cases/transpose-2048.toml", "--checks=none").view("Pipeline")
    main.get_by_role("application").focus()
    for _ in range(40):
        main.page.keyboard.press("ArrowDown")
    assert main.page.evaluate("scrollY") > 0
    assert 0 < main.locator(".cursor").bounding_box()["y"] < 800 - 16
