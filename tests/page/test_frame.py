"""What holds for the whole page, and the overview."""

import json

import pytest
from playwright.sync_api import expect

VIEWS = ["Overview", "Source", "Banks", "Fragments", "Pipeline", "Mismatch"]
SWIZZLED = ("run", "scenarios/examples/gemm/swizzled.toml")


def test_the_overview_of_a_clean_kernel_has_the_figures_of_the_json(clean):
    page = clean.page
    report = clean.report
    expect(page.locator(".verdict")).to_have_text("✓ no findings")
    wavefronts = sum(line["wavefronts"] for line in report["shared"])
    timing = report["timing"]
    counts = [wavefronts, report["operands"]["checked"], report["warp_instructions"]]
    expect(page.locator(".figures b")).to_have_text(
        [f"{timing['cycles']:,}", timing["bound"], *(f"{n:,}" for n in counts)]
    )
    expect(page.locator(".formula code")).to_have_text([report["computed"][0]["formulas"][0]["text"]])
    expect(page.get_by_label("What bounds the time").locator("tbody td").first).to_have_text(timing["pipes"][0]["name"])
    expect(page.get_by_label("What this page leaves out")).to_contain_text("of the kernel's 32 mma instructions")


def test_the_overview_maps_the_columns_of_tensor_memory(open_report):
    uses = open_report("run", "scenarios/examples/blackwell/launch.toml").page.locator(".column-uses li")
    texts = ["cp writes columns 128-131", "mma reads columns 128-135", "ld reads columns 0-127", "frees columns 0-255"]
    expect(uses).to_contain_text(texts)
    loaded = uses.filter(has_text="tcgen05.ld").locator(".column-map")
    assert loaded.locator("i").first.bounding_box()["width"] == pytest.approx(loaded.bounding_box()["width"] / 4, abs=2)


def test_the_overview_has_each_finding_whole(conflict):
    expect(conflict.page.locator(".verdict")).to_have_text("▲ 2 warnings")
    for index, finding in enumerate(conflict.report["findings"]):
        card = conflict.page.locator(f"[data-finding='{index}']")
        own = finding["locations"][-1]
        for text in [finding["kind"], finding["message"], *finding["notes"], finding["help"], own["label"]]:
            expect(card).to_contain_text(text.replace("`", ""))
        lines = [f"kernel.cu:{at['line']}" for at in finding["locations"] if at["file"] == own["file"]]
        expect(card.locator(".place")).to_have_text(lines)


def test_keys_and_the_back_button_change_the_view(clean):
    for number, name in enumerate(VIEWS, 1):
        clean.page.keyboard.press(str(number))
        expect(clean.page.locator("nav [aria-current]")).to_contain_text(name)
    clean.page.go_back()
    expect(clean.page.locator("nav [aria-current]")).to_contain_text("Pipeline")


@pytest.mark.parametrize(("scheme", "other"), [("light", "dark"), ("dark", "light")])
def test_the_theme_follows_the_system_until_it_is_switched(open_report, scheme, other):
    page = open_report(*SWIZZLED, scheme=scheme).page

    def theme():
        ground = page.evaluate("getComputedStyle(document.documentElement).backgroundColor")
        return "light" if int(ground.removeprefix("rgb(").split(",")[0]) > 128 else "dark"

    assert theme() == scheme
    page.get_by_role("button", name="Light / dark").press("Enter")
    assert theme() == other


def test_no_view_is_wider_than_a_phone(conflict):
    conflict.page.set_viewport_size({"width": 390, "height": 800})
    for name in VIEWS:
        conflict.view(name)
        assert conflict.page.evaluate("document.documentElement.scrollWidth") <= 390, name


def test_views_say_why_they_are_empty(open_report):
    opened = open_report(*SWIZZLED, "--checks", "none")
    expect(opened.view("Banks")).to_have_text("The banks check did not run.")
    expect(opened.view("Fragments")).to_have_text("The fragments check did not run.")


def test_names_paths_and_source_stay_text(open_report, tmp_path):
    markup = '</script><img src=x onerror=alert(1)><!--<script>&amp; /* script */ "data goes here"\u2028é'
    source = "<b onclick=alert(2)>&lt;.cu"
    (tmp_path / source).write_text(f"first\nstore(); // {markup}\n")
    printed = ",".join(map(str, f"{markup}\0".encode()))
    (tmp_path / "<i>.ptx").write_text(f"""
        .version 8.0
        .target sm_80
        .address_size 64
        .extern .func (.param .b32 r) vprintf(.param .b64 a, .param .b64 b);
        .global .b8 text[] = {{{printed}}};
        .entry _Z1fIiEvv(.param .u64 out) {{
            .reg .b32 %t; .reg .b64 %a, %f; .param .b32 r; .param .b64 a; .param .b64 b;
            ld.param.u64 %a, [out];
            mov.u32 %t, %tid.x;
            .loc 1 2 1
            st.global.u32 [%a], %t; // {markup}
            cvta.global.u64 %f, text;
            st.param.b64 [a], %f;
            st.param.b64 [b], 0;
            call (r), vprintf, (a, b);
        }}
        .file 1 "{source}"
    """)
    buffer = json.dumps("<u>out")
    (tmp_path / "launch.toml").write_text(
        f'ptx = "<i>.ptx"\ngrid = [1]\nblock = [2]\nargs = [{buffer}]\n'
        f'[buffers]\n{buffer} = {{ dtype = "u32", shape = [4] }}\n'
    )
    opened = open_report("run", tmp_path / "launch.toml")
    page = opened.page
    expect(page.locator("h1")).to_contain_text("f<int>")
    expect(page.locator(".finding h3")).to_contain_text("<u>out")
    assert page.locator("pre").text_content() == opened.report["output"] == 2 * markup
    main = opened.view("Source")
    expect(main.locator(".pane > h2")).to_have_text([source, str(tmp_path / "<i>.ptx")])
    assert [text.endswith(markup) for text in main.locator(".chosen code").all_text_contents()] == [True, True]
    for name in VIEWS:
        opened.view(name)
        expect(page.locator("img, u, [onclick], [onerror]")).to_have_count(0)


def test_a_large_run_gives_a_small_page_whatever_the_threads(lanescope, tmp_path):
    pages = [tmp_path / "1.html", tmp_path / "2.html"]
    for page in pages:
        lanescope("scenario", "gemm", "--m=1024", "--n=1024", "--k=1024", "--threads", page.stem, "--html", page)
    assert pages[0].stat().st_size < 5_000_000
    assert pages[0].read_bytes() == pages[1].read_bytes()
