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
  const grounds = (it) => (it ? [...grounds(it.parentElement), getComputedStyle(it).backgroundColor] : []);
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


@pytest.mark.parametrize("scheme", ["light", "dark"])
@pytest.mark.parametrize("case", ["scenarios/examples/gemm", "tests/data/fragments/wrong/missing-trans"])
def test_all_text_is_legible(open_report, case, scheme):
    opened = open_report("run", f"{case}/launch.toml", scheme=scheme)
    for name in ["Overview", "Source", "Banks", "Fragments", "Pipeline"]:
        opened.view(name)
        assert opened.page.evaluate(ILLEGIBLE) == [], name
