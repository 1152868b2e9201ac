//! Times `composition`, `logical_divide` and `right_inverse` on the expressions of a file, one a line.
//!
//! It prints each function's name, its number of cases and its nanoseconds a case. `tools/bench/algebra.py` runs it
//! beside pycute. Reading the expressions is not timed, and cloning the tiler for each call is.

use std::hint::black_box;
use std::time::{Duration, Instant};

use lanescope_layout::{Layout, Result, Tiler, composition, logical_divide, right_inverse};

const ROUND: Duration = Duration::from_millis(20);
const ROUNDS: usize = 10;

/// The arguments of the calls of `name` on plain layouts, as a layout and a tiler.
fn cases(text: &str, name: &str) -> Vec<(Layout, Tiler)> {
    let case = |line: &str| {
        let Tiler::Tuple(arguments) = line.strip_prefix(name)?.parse().ok()? else { return None };
        let Tiler::Layout(layout) = arguments.first()?.clone() else { return None };
        Some((layout, arguments.get(1).cloned().unwrap_or(Tiler::Keep)))
    };
    // Lines of the reference file are JSON, with the expression as their second string.
    text.lines().filter_map(|line| case(line.split('"').nth(3).unwrap_or(line))).collect()
}

fn time(text: &str, name: &str, function: impl Fn(&Layout, &Tiler) -> Result<Layout>) {
    let cases = cases(text, name);
    let round = || {
        let start = Instant::now();
        let mut calls = 0;
        while start.elapsed() < ROUND {
            for (layout, tiler) in &cases {
                black_box(&function(black_box(layout), black_box(tiler)));
            }
            calls += cases.len();
        }
        start.elapsed().as_nanos() as f64 / calls as f64
    };
    println!("{name} {} {:.1}", cases.len(), (0..ROUNDS).map(|_| round()).fold(f64::INFINITY, f64::min));
}

fn main() -> std::io::Result<()> {
    let path = std::env::args().skip(1).find(|argument| !argument.starts_with('-'));
    let text = path.map_or(Ok(include_str!("../tests/data/reference.jsonl").into()), std::fs::read_to_string)?;
    time(&text, "composition", |layout, tiler| composition(layout, tiler));
    time(&text, "logical_divide", |layout, tiler| logical_divide(layout, tiler));
    time(&text, "right_inverse", |layout, _| right_inverse(layout));
    Ok(())
}
