"""The wrong elements of an output, and their histories."""

from playwright.sync_api import expect


def test_the_card_leads_to_the_wrong_elements_under_the_tiles(short):
    main = short.follow("See the elements")
    box = "path => { const { x, y, width, height } = path.getBBox(); return [x, y, width, height]; }"
    assert main.locator(".all-wrong").evaluate(box) == [96, 0, 32, 128]
    assert main.locator(".block-edges").get_attribute("d").count("v1") == 3 * 128
    assert main.locator(".warp-edges").get_attribute("d").count("h1") == 15 * 96
    main.get_by_text("blocks", exact=True).click()
    expect(main.locator(".warp-edges")).to_be_hidden()
    expect(main.locator(".block-edges")).to_be_visible()


def test_an_element_leads_to_its_history(short):
    main = short.view("Mismatch")
    history = main.get_by_label("History")
    status = main.get_by_role("status")
    expect(history).to_contain_text(short.report["findings"][0]["detail"]["reference"]["worst"]["element"])
    main.locator("svg").click(position={"x": 3 * 40 + 1, "y": 3 * 9 + 1})
    expect(status).to_contain_text("C[18, 80]")
    expect(status).to_contain_text("written by block (1,0,0), warp 1")
    short.page.keyboard.press("ArrowDown")
    expect(status).to_contain_text("C[20, 80]")
    expect(history).to_contain_text("inspect --why 'C[20, 80]'")
    expect(history).to_contain_text("mma(sums[")
    history.get_by_role("link").first.click()
    expect(short.page.locator("nav [aria-current]")).to_contain_text("Source")


def test_the_view_fits_a_phone(short):
    short.page.set_viewport_size({"width": 390, "height": 800})
    short.view("Mismatch")
    assert short.page.evaluate("document.documentElement.scrollWidth") <= 390
