"""All text has at least 11 pixels, and the contrast of 4.5:1 that WCAG 2 asks for."""

import pytest

# A canvas turns any colour into sRGB, and lays the backgrounds over each other.
ILLEGIBLE = """() => {
  const canvas = document.createElement("canvas").getContext("2d", { willReadFrequently: true });
  const known = new Map();
  const luminance = (layers) => {
    if (!known.has(String(layers))) {
      for (const colour of layers) { canvas.fillStyle = colour; canvas.fillRect(0, 0, 1, 1); }
      const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map((byte) => byte / 255)
        .map((x) => (x <= 0.04045 ? x / 12.92 : ((x + 0.055) / 1.055) ** 2.4));
      known.set(String(layers), 0.2126 * r + 0.7152 * g + 0.0722 * b);
    }
    return known.get(String(layers));
  };
  const backgrounds = (it) => (it ? [...backgrounds(it.parentElement), getComputedStyle(it).backgroundColor] : []);
  const fill = (shape) => {
    const [, pattern] = getComputedStyle(shape).fill.match(/(#[\\w-]+)"\\)/) ?? [];
    return getComputedStyle(pattern ? document.querySelector(`${pattern} rect`) : shape).fill;
  };
  const shapesUnder = (text) => {
    const { x, y, width, height } = text.getBBox();
    const middle = new DOMPoint(x + width / 2, y + height / 2);
    const shapes = [...text.parentElement.querySelectorAll(":scope > :is(path, rect, circle)")];
    return shapes.filter((shape) => shape.isPointInFill(middle)).map(fill).filter((colour) => colour !== "none");
  };
  const grounds = (it) => [...backgrounds(it), ...(it instanceof SVGTextElement ? shapesUnder(it) : [])];
  const hasText = (it) => [...it.childNodes].some((node) => node.nodeType === Node.TEXT_NODE && node.data.trim());
  const texts = [...document.body.querySelectorAll("*")].filter((it) => hasText(it) && it.checkVisibility());
  const faults = texts.flatMap((it) => {
    const style = getComputedStyle(it);
    const ink = it instanceof SVGElement ? style.fill : style.color;
    const [low, high] = [grounds(it), [...grounds(it), ink]].map(luminance).sort((a, b) => a - b);
    const [contrast, size] = [(high + 0.05) / (low + 0.05), Number.parseFloat(style.fontSize)];
    const name = `${it.tagName}.${it.getAttribute("class")}`;
    return contrast < 4.5 || size < 11 ? [`${name}: ${size} px, ${contrast.toFixed(1)}:1`] : [];
  });
  return [...new Set(faults)];
}"""


CASES = [
    "run scenarios/examples/gemm/launch.toml",
    "run scenarios/examples/hopper/launch.toml",
    "run scenarios/examples/blackwell/launch.toml",
    "run tests/data/fragments/wrong/missing-trans/launch.toml",
    "scenario gemm --fault missing-wait",
]


@pytest.mark.parametrize("scheme", ["light", "dark"])
@pytest.mark.parametrize("case", CASES)
def test_all_text_is_legible(open_report, case, scheme):
    opened = open_report(*case.split(), scheme=scheme)
    for name in ["Overview", "Source", "Banks", "Fragments", "Pipeline"]:
        opened.view(name)
        assert opened.page.evaluate(ILLEGIBLE) == [], name


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_a_mismatch_is_legible(open_report, short_launch, scheme):
    opened = open_report("run", short_launch, scheme=scheme)
    opened.view("Mismatch")
    assert opened.page.evaluate(ILLEGIBLE) == []


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_the_names_on_short_spans_are_legible(open_report, scheme):
    opened = open_report("scenario", "flash-attention", "--causal", scheme=scheme)
    chart = opened.view("Pipeline").get_by_role("application")
    for _ in range(4):
        chart.press("+")
        assert opened.page.evaluate(ILLEGIBLE) == []
    assert "running" in chart.locator("g.warp text").all_text_contents()
