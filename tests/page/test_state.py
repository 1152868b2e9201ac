"""What the reader has chosen stays: after a reload, on coming back to a view, and with the back button."""

import pytest
from playwright.sync_api import expect


def choose_banks(main):
    main.get_by_text("Swizzle<3,3,3>").click()
    main.get_by_role("slider").press("ArrowRight")


def choose_source(main):
    main.get_by_text("stall cycles", exact=True).click()
    main.get_by_role("group", name="Source").locator(".line[tabindex]").nth(3).click()


def choose_fragments(main):
    main.get_by_label("Instruction").select_option("2")
    main.page.wait_for_url("**item=2")
    main.get_by_text("value", exact=True).click()
    main.get_by_role("grid", name="Operand B").locator("tbody td").nth(19).click()


def choose_pipeline(main):
    main.get_by_role("application").press("+")


def choose_overview(main):
    main.get_by_role("region", name="Stalls").get_by_role("button").click()


def picture(page):
    """The texts of the view, and what is marked in it."""
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
    marked = page.locator(".served, .chosen, .lit, label:has(:checked)")
    return page.locator("main").text_content(), marked.all_text_contents()


@pytest.mark.parametrize("choose", [choose_overview, choose_source, choose_banks, choose_fragments, choose_pipeline])
def test_a_view_stays_as_it_was_left(conflict, choose):
    name = choose.__name__.removeprefix("choose_").title()
    page = conflict.page
    main = conflict.view(name)
    before = picture(page)
    choose(main)
    chosen = picture(page)
    assert chosen != before
    page.reload()
    assert picture(page) == chosen
    conflict.view("Mismatch")
    page.reload()
    conflict.view(name)
    assert picture(page) == chosen


def test_the_theme_outlasts_a_reload(clean):
    clean.page.get_by_role("button", name="Light / dark").click()
    clean.view("Banks")
    clean.page.reload()
    expect(clean.page.locator("html")).to_have_css("color-scheme", "dark")


def test_a_row_of_stalls_leads_to_its_worst_instruction_and_back(without_lines):
    page = without_lines.page
    stalls = without_lines.page.get_by_role("region", name="Stalls")
    page.set_viewport_size({"width": 1280, "height": 400})
    stalls.get_by_role("link").first.scroll_into_view_if_needed()
    scrolled = page.evaluate("scrollY")
    stalls.get_by_role("link").first.click()
    expect(page.get_by_role("radio", name="stall cycles")).to_be_checked()
    costs = [int(text.replace(",", "") or 0) for text in page.locator(".line .cost").all_text_contents()]
    expect(page.locator(".chosen .cost")).to_have_text(f"{max(costs):,}")
    page.go_back()
    expect(stalls).to_be_visible()
    assert page.evaluate("scrollY") == scrolled > 0


def test_the_keys_change_the_view_while_a_menu_has_the_focus(conflict):
    menu = conflict.view("Banks").get_by_label("Request")
    menu.focus()
    menu.select_option("1")
    conflict.page.wait_for_url("**item=1")
    conflict.page.keyboard.press("4")
    expect(conflict.page.locator("nav [aria-current]")).to_contain_text("Fragments")
