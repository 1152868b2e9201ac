//! Numbers, lists and tables as they stand in messages.

/// `1,234,567`
pub(crate) fn thousands(n: u64) -> String {
    if n < 1000 { n.to_string() } else { format!("{},{:03}", thousands(n / 1000), n % 1000) }
}

/// `1 block`, `2 blocks`
pub(crate) fn counted(count: u64, noun: &str) -> String {
    let plural = if noun.ends_with("ch") { "es" } else { "s" };
    format!("{} {noun}{}", thousands(count), if count == 1 { "" } else { plural })
}

/// `a, b, …`: a list that is cut after `most` items.
pub(super) fn first_few(mut items: Vec<String>, most: usize) -> String {
    if items.len() > most {
        items.truncate(most);
        items.push("…".into());
    }
    items.join(", ")
}

/// The spaces that fill a column. A width in `format!` panics beyond 65,535, and a name in the input may be longer.
fn padding(text: &str, width: usize) -> String {
    " ".repeat(width.saturating_sub(text.chars().count()))
}

/// A text that is flush left in a column of that width.
pub(crate) fn padded(text: &str, width: usize) -> String {
    text.to_owned() + &padding(text, width)
}

/// A table whose columns are as wide as they need to be.
pub(crate) fn aligned(rows: Vec<Vec<String>>, is_flush_right: impl Fn(usize) -> bool) -> String {
    let width = |column: usize| rows.iter().filter_map(|row| Some(row.get(column)?.chars().count())).max();
    let widths: Vec<_> = (0..).map_while(width).collect();
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths).enumerate().filter(|(_, (_, width))| **width > 0);
        let cell = |(column, (text, &width)): (usize, (&String, &usize))| {
            if is_flush_right(column) { padding(text, width) + text } else { padded(text, width) }
        };
        cells.map(cell).collect::<Vec<_>>().join("  ").trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

/// A number with four digits or more, and a whole number in full.
pub(crate) fn decimal(x: f64) -> String {
    if !x.is_finite() || x.fract() == 0.0 && x.abs() < 1e12 {
        return format!("{}", x + 0.0);
    }
    if !(1e-3..1e6).contains(&x.abs()) {
        return format!("{x:.3e}").replace(".000e", "e");
    }
    let text = format!("{x:.*}", (3.0 - x.abs().log10().floor()).max(1.0) as usize);
    text.trim_end_matches('0').trim_end_matches('.').into()
}
