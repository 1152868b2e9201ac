//! The rows of a shared array as its source declares them. The PTX has only its name and its size.

use std::ops::Range;

use lanescope_isa::{Pc, Space};

use crate::SourceReader;
use crate::machine::{Grid, plain_name};

/// The most levels of brackets and of constants that are defined by other constants.
const MAX_DEPTH: u32 = 5;
/// The most operators in an expression.
const MAX_OPERATORS: usize = 2;

/// An array with at least two axes.
#[derive(Clone, Copy)]
pub(super) struct Declared {
    pub(super) start: u32,
    pub(super) row_bytes: u32,
    pub(super) element_bytes: u32,
}

/// The array that holds these addresses, from the source of an instruction that touches it.
pub(super) fn find(grid: &Grid, sources: SourceReader, pc: Pc, addresses: Range<u32>) -> Option<Declared> {
    let mut variables = grid.program.variables.iter().filter(|variable| variable.space == Space::Shared);
    let (variable, bytes) = variables.find_map(|variable| {
        let bytes = variable.bytes?;
        (variable.address <= addresses.start && addresses.end <= variable.address + bytes).then_some((variable, bytes))
    })?;
    let at = grid.program.source_lines(grid.program[pc].origin).last()?;
    let text = sources(at.file)?;
    let lines: Vec<_> = text.lines().take(at.line as usize).collect();
    let name = plain_name(&variable.name);
    let line = lines.iter().rev().filter(|line| line.contains("__shared__")).find_map(|line| after_word(line, name))?;

    let (mut rest, mut extents) = (line, Vec::new());
    while let Some((extent, after)) = rest.trim_start().strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        extents.push(evaluate(extent, &text, MAX_DEPTH)?);
        rest = after;
    }
    let elements = extents.iter().try_fold(1u32, |product, &extent| product.checked_mul(extent))?;
    let element_bytes =
        bytes.checked_div(elements).filter(|size| size.is_power_of_two() && size * elements == bytes)?;
    let &[_, .., columns] = &extents[..] else { return None };
    Some(Declared { start: variable.address, row_bytes: columns * element_bytes, element_bytes })
}

fn is_name_part(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// What follows the first whole `word` in a text.
fn after_word<'a>(text: &'a str, word: &str) -> Option<&'a str> {
    let mut parts = text.match_indices(word).map(|(at, _)| (&text[..at], &text[at + word.len()..]));
    parts
        .find(|(before, after)| !before.ends_with(is_name_part) && !after.starts_with(is_name_part))
        .map(|parts| parts.1)
}

/// A sum of products of numbers, and of the names that the source gives them with `#define` or `=`.
fn evaluate(expression: &str, source: &str, depth: u32) -> Option<u32> {
    let is_short = expression.matches(['+', '*']).count() <= MAX_OPERATORS;
    let (expression, depth) = (expression.trim(), depth.checked_sub(1).filter(|_| is_short)?);
    if let Some(inner) = expression.strip_prefix('(').and_then(|rest| rest.strip_suffix(')')) {
        return evaluate(inner, source, depth);
    }
    let factor = |word: &str| {
        let defined = || {
            let definition = |line: &str| {
                let rest = after_word(line, word)?.split("//").next()?;
                let is_macro = line
                    .trim_start()
                    .strip_prefix("#define")
                    .is_some_and(|line| line.split_whitespace().next() == Some(word));
                let value =
                    if is_macro { rest } else { rest.trim_start().strip_prefix('=')?.split([',', ';']).next()? };
                Some(value.to_owned())
            };
            evaluate(&source.lines().find_map(definition)?, source, depth)
        };
        word.parse().ok().or_else(|| (!word.is_empty() && word.chars().all(is_name_part)).then(defined)?)
    };
    let product =
        |term: &str| term.split('*').try_fold(1u32, |product, word| product.checked_mul(factor(word.trim())?));
    expression.split('+').try_fold(0u32, |sum, term| sum.checked_add(product(term)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn extents_may_be_sums_and_named_constants() {
        let source = "#define PAD 8 // halves\nconstexpr int TILE = 32, WIDE = 2 * TILE;\n#define ROW (WIDE + PAD)";
        let values = ["16", "TILE + 1", "ROW", "N", "TILE / 2"].map(|extent| evaluate(extent, source, MAX_DEPTH));
        assert_eq!(values, [Some(16), Some(33), Some(72), None, None]);
    }
}
