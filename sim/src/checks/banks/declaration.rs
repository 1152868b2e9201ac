//! The rows of a shared array as its source declares them. The PTX has only its name and its size.

use std::ops::Range;

use lanescope_isa::{Pc, Space};

use crate::SourceReader;
use crate::machine::{Grid, source_name};

/// The most levels of brackets and of constants that are defined by other constants.
const MAX_DEPTH: u32 = 5;
/// The most operators in an expression.
const MAX_OPERATORS: usize = 2;

/// A `__shared__` array with at least two dimensions.
#[derive(Clone, Copy)]
pub(super) struct DeclaredArray {
    pub(super) start: u32,
    pub(super) row_bytes: u32,
    pub(super) element_bytes: u32,
}

/// Finds the declaration of the array that holds `addresses`, in the source of the instruction `pc` that accesses it.
pub(super) fn find(grid: &Grid, sources: SourceReader, pc: Pc, addresses: Range<u32>) -> Option<DeclaredArray> {
    let mut variables = grid.program.variables.iter().filter(|variable| variable.space == Space::Shared);
    let (variable, bytes) = variables.find_map(|variable| {
        let bytes = variable.bytes?;
        (variable.address <= addresses.start && addresses.end <= variable.address + bytes).then_some((variable, bytes))
    })?;
    let at = grid.program.source_lines(grid.program[pc].origin).last()?;
    let text = sources(at.file)?;
    let lines: Vec<_> = text.lines().take(at.line as usize).collect();
    let name = source_name(&variable.name);
    let line = lines.iter().rev().filter(|line| line.contains("__shared__")).find_map(|line| after_word(line, name))?;

    let mut rest = line;
    let mut extents = Vec::new();
    while let Some((extent, after)) = rest.trim_start().strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        extents.push(evaluate(extent, &text, MAX_DEPTH)?);
        rest = after;
    }
    let elements = extents.iter().try_fold(1u32, |product, &extent| product.checked_mul(extent))?;
    let element_bytes =
        bytes.checked_div(elements).filter(|size| size.is_power_of_two() && size * elements == bytes)?;
    let &[_, .., columns] = &extents[..] else { return None };
    Some(DeclaredArray { start: variable.address, row_bytes: columns * element_bytes, element_bytes })
}

fn is_identifier_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// The rest of `text` after the first occurrence of `word` as a whole identifier.
fn after_word<'a>(text: &'a str, word: &str) -> Option<&'a str> {
    let mut parts = text.match_indices(word).map(|(at, _)| (&text[..at], &text[at + word.len()..]));
    parts
        .find(|(before, after)| !before.ends_with(is_identifier_char) && !after.starts_with(is_identifier_char))
        .map(|(_, after)| after)
}

/// Evaluates a sum of products. A factor is a number, or a name that the source defines with `#define` or `=`.
fn evaluate(expression: &str, source: &str, depth: u32) -> Option<u32> {
    let is_short = expression.matches(['+', '*']).count() <= MAX_OPERATORS;
    let expression = expression.trim();
    let depth = depth.checked_sub(1).filter(|_| is_short)?;
    if let Some(inner) = expression.strip_prefix('(').and_then(|rest| rest.strip_suffix(')')) {
        return evaluate(inner, source, depth);
    }
    let factor = |word: &str| {
        if let Ok(number) = word.parse() {
            return Some(number);
        }
        if word.is_empty() || !word.chars().all(is_identifier_char) {
            return None;
        }
        evaluate(source.lines().find_map(|line| definition(line, word))?, source, depth)
    };
    let product =
        |term: &str| term.split('*').try_fold(1u32, |product, word| product.checked_mul(factor(word.trim())?));
    expression.split('+').try_fold(0u32, |sum, term| sum.checked_add(product(term)?))
}

/// The expression that a source line gives to `name`, with `#define` or `=`.
fn definition<'a>(line: &'a str, name: &str) -> Option<&'a str> {
    let rest = after_word(line, name)?.split("//").next()?;
    let macro_name = line.trim_start().strip_prefix("#define").and_then(|rest| rest.split_whitespace().next());
    if macro_name == Some(name) { Some(rest) } else { rest.trim_start().strip_prefix('=')?.split([',', ';']).next() }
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
