//! An SVG file that grows to hold what is drawn on it.

use std::fmt::{self, Write};

const MARGIN: i64 = 24;
const ARROW_COLOUR: &str = "#1f2430";
const STYLE: &str = "\
text{font-family:'DejaVu Sans Mono',Menlo,Consolas,monospace;fill:#1f2430}\
.title{font-size:15px;font-weight:bold}\
.heading,.note{font-family:'DejaVu Sans',Helvetica,Arial,sans-serif;font-size:12px}\
.heading{font-size:13px;font-weight:bold}.note{fill:#4a5263}\
.value,.detail,.index{font-size:11px;text-anchor:middle}\
.detail{font-size:9px;fill:#3c4454}.index,.label{font-size:10px;fill:#5d6678}.label{text-anchor:end}\
rect{stroke:#fff}.outline{fill:none;stroke:#1f2430;stroke-width:2}\
.rule{fill:none;stroke:#4a5263}.arrow{fill:none;stroke:#1f2430;stroke-width:1.4;marker-end:url(#head)}";

/// A position or a size, in pixels.
pub(super) type Point = [i64; 2];

/// A style of text. A title, a heading or a note starts at its position, a label ends there, and the rest are centred.
#[derive(Clone, Copy)]
pub(super) enum Text {
    Title,
    Heading,
    Note,
    Value,
    Detail,
    Index,
    Label,
}

impl Text {
    /// The class, and an upper bound on the width of a character in tenths of a pixel.
    fn style(self) -> (&'static str, i64) {
        match self {
            Self::Title => ("title", 91),
            Self::Heading => ("heading", 80),
            Self::Note => ("note", 64),
            Self::Value => ("value", 67),
            Self::Detail => ("detail", 55),
            Self::Index => ("index", 61),
            Self::Label => ("label", 61),
        }
    }

    pub(super) fn width(self, text: &str) -> i64 {
        text.chars().count() as i64 * self.style().1 / 10
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Colour([u8; 3]);

impl Colour {
    pub(super) const EMPTY: Self = Self([0xec, 0xee, 0xf2]);

    /// One of eight hues, of which neighbours are far apart, from pale (0) to strong (3).
    pub(super) fn of(hue: i64, strength: i64) -> Self {
        const HUES: [u32; 8] = [0x5aa9e6, 0xf7a04b, 0x63c58a, 0xef7b8b, 0xa78bdb, 0xe6cf4a, 0x4cc9c6, 0xbd9b7c];
        let [_, strongest @ ..] = HUES[hue.rem_euclid(8) as usize].to_be_bytes();
        Self([0xff; 3]).blend(Self(strongest), 0.34 + 0.17 * strength as f64)
    }

    /// A colour from sand for 0, through green, to blue for 1.
    pub(super) fn ramp(fraction: f64) -> Self {
        let sand = Self([0xff, 0xf6, 0xd6]);
        let green = Self([0xa9, 0xdd, 0xc0]);
        let blue = Self([0x78, 0xaa, 0xe6]);
        if fraction < 0.5 { sand.blend(green, 2.0 * fraction) } else { green.blend(blue, 2.0 * fraction - 1.0) }
    }

    fn blend(self, other: Self, fraction: f64) -> Self {
        Self([0, 1, 2].map(|i| (f64::from(self.0[i]) * (1.0 - fraction) + f64::from(other.0[i]) * fraction) as u8))
    }
}

impl fmt::Display for Colour {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [red, green, blue] = self.0;
        write!(f, "#{red:02x}{green:02x}{blue:02x}")
    }
}

pub(super) struct Canvas {
    title: String,
    body: String,
    size: Point,
}

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

impl Canvas {
    /// Starts with a title, and lines that say how to read the picture.
    pub(super) fn new(title: &str, notes: impl IntoIterator<Item = String>) -> Self {
        let mut canvas = Self { title: escaped(title), body: String::new(), size: [0, 0] };
        canvas.text([0, 12], Text::Title, title);
        canvas.size[1] += 4;
        for note in notes {
            canvas.text([0, canvas.size[1] + 14], Text::Note, &note);
        }
        canvas
    }

    /// Where the next part starts, below all that is there.
    pub(super) fn below(&self) -> Point {
        [0, self.size[1] + 22]
    }

    fn add(&mut self, corner: Point, element: fmt::Arguments) {
        self.size = [0, 1].map(|i| self.size[i].max(corner[i]));
        writeln!(self.body, "{element}").expect("writing to a string cannot fail");
    }

    /// Draws text whose baseline is at `y`.
    pub(super) fn text(&mut self, [x, y]: Point, kind: Text, text: &str) {
        let right = x + if matches!(kind, Text::Title | Text::Heading | Text::Note) { kind.width(text) } else { 0 };
        self.add(
            [right, y + 4],
            format_args!(r#"<text x="{x}" y="{y}" class="{}">{}</text>"#, kind.style().0, escaped(text)),
        );
    }

    fn rectangle(&mut self, [x, y]: Point, [width, height]: Point, attributes: fmt::Arguments) {
        self.add(
            [x + width, y + height],
            format_args!(r#"<rect x="{x}" y="{y}" width="{width}" height="{height}" {attributes}/>"#),
        );
    }

    pub(super) fn fill(&mut self, at: Point, size: Point, colour: Colour) {
        self.rectangle(at, size, format_args!(r#"fill="{colour}""#));
    }

    pub(super) fn outline(&mut self, at: Point, size: Point) {
        self.rectangle(at, size, format_args!(r#"rx="2" class="outline""#));
    }

    pub(super) fn rule(&mut self, [x, y]: Point, [to_x, to_y]: Point) {
        self.add([to_x, to_y], format_args!(r#"<path d="M{x} {y}L{to_x} {to_y}" class="rule"/>"#));
    }

    /// Draws a curved arrow that is horizontal at both ends.
    pub(super) fn arrow(&mut self, [x, y]: Point, [to_x, to_y]: Point) {
        let middle = (x + to_x) / 2;
        self.add(
            [to_x, to_y],
            format_args!(r#"<path d="M{x} {y}C{middle} {y} {middle} {to_y} {to_x} {to_y}" class="arrow"/>"#),
        );
    }

    pub(super) fn finish(self) -> String {
        let Self { title, body, .. } = &self;
        let [width, height] = self.size.map(|length| length + 2 * MARGIN);
        format!(
            r##"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}"
viewBox="0 0 {width} {height}" role="img">
<title>{title}</title>
<style>{STYLE}</style>
<marker id="head" viewBox="0 0 8 8" refX="8" refY="4" markerWidth="6" markerHeight="6" orient="auto">
<path d="M0 0L8 4L0 8z" fill="{ARROW_COLOUR}"/></marker>
<rect width="{width}" height="{height}" fill="#fff"/>
<g transform="translate({MARGIN} {MARGIN})">
{body}</g>
</svg>
"##
        )
    }
}
