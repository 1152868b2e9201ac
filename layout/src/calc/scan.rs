//! Finding where a piece of source ends, without understanding it. Positions are bytes of a text without comments.

use std::ops::Range;

use super::source::FILLER;

pub(super) fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}

/// The identifier that `text` starts with. CuTe's `_` and `_8` are none.
pub(super) fn leading_word(text: &str) -> &str {
    let word = &text[..text.bytes().take_while(|&byte| is_word_byte(byte)).count()];
    if word.trim_start_matches('_').starts_with(|c: char| c.is_ascii_alphabetic()) { word } else { "" }
}

/// The position of the next token.
pub(super) fn skip_spaces(text: &str, at: usize) -> usize {
    text.len() - text[at..].trim_start().len()
}

/// The position after the bracket that closes the `(`, `[`, `{` or `<` at `open`.
pub(super) fn after_brackets(text: &str, open: usize) -> Option<usize> {
    let bytes = text.as_bytes();
    let counts_angles = bytes[open] == b'<';
    let mut depth = 0usize;
    let mut angles = 0usize;
    for at in open..bytes.len() {
        let next = bytes.get(at + 1);
        match bytes[at] {
            b'(' | b'[' | b'{' => depth += 1,
            b')' | b']' | b'}' => depth = depth.checked_sub(1)?,
            _ if !counts_angles || depth > 0 => {}
            b';' => return None,
            b'<' if at == open || opens_arguments(bytes, at) && next != Some(&b'=') => angles += 1,
            b'>' if bytes[at - 1] != b'-' && (next != Some(&b'=') || bytes[at - 1] != b' ') => angles -= 1,
            _ => {}
        }
        if depth == 0 && angles == 0 {
            return Some(at + 1);
        }
    }
    None
}

/// Whether a `<` starts template arguments. A comparison has spaces on both sides, and a shift has two signs.
fn opens_arguments(bytes: &[u8], at: usize) -> bool {
    let before = bytes[at.saturating_sub(1)];
    let after = bytes.get(at + 1).copied().unwrap_or(b' ');
    before != b'<' && after != b'<' && !(before == b' ' && after == b' ')
}

/// The parts of `range` between those `separator`s that no bracket encloses.
pub(super) fn split(text: &str, range: Range<usize>, separator: u8) -> Vec<Range<usize>> {
    let bytes = text.as_bytes();
    let mut parts = Vec::new();
    let mut start = range.start;
    let mut depth = 0usize;
    let mut angles = 0usize;
    for at in range.clone() {
        match bytes[at] {
            b'(' | b'[' | b'{' => depth += 1,
            b')' | b']' | b'}' => depth = depth.saturating_sub(1),
            b'<' if depth == 0 && opens_arguments(bytes, at) => angles += 1,
            b'>' if depth == 0 => angles = angles.saturating_sub(1),
            byte if byte == separator && depth == 0 && angles == 0 => {
                parts.push(start..at);
                start = at + 1;
            }
            _ => {}
        }
    }
    parts.push(start..range.end);
    parts.retain(|part| !text[part.clone()].trim().is_empty());
    parts
}

/// The end of a C++ statement, with the bodies and the `else` branches that belong to it.
pub(super) fn cpp_statement_end(text: &str, mut at: usize) -> usize {
    let mut open_ifs = 0;
    loop {
        at = skip_spaces(text, at);
        let word = leading_word(&text[at..]);
        if matches!(word, "if" | "for" | "while" | "switch" | "do") {
            open_ifs += usize::from(word == "if");
            at = skip_spaces(text, at + word.len());
            if word == "if" && leading_word(&text[at..]) == "constexpr" {
                at = skip_spaces(text, at + "constexpr".len());
            }
            if text[at..].starts_with('(') {
                at = after_brackets(text, at).unwrap_or(text.len());
            }
            continue;
        }
        at = simple_statement_end(text, at);
        let next = skip_spaces(text, at);
        if open_ifs == 0 || leading_word(&text[next..]) != "else" {
            return at;
        }
        open_ifs -= 1;
        at = next + "else".len();
    }
}

/// The end of a block, of a function's definition, or of what a `;` ends.
fn simple_statement_end(text: &str, start: usize) -> usize {
    let bytes = text.as_bytes();
    let mut at = start;
    let mut has_initializer = false;
    while at < bytes.len() {
        match bytes[at] {
            b';' => return at + 1,
            b'}' => return at,
            b'=' => has_initializer = true,
            bracket @ (b'(' | b'[' | b'{') => {
                let before = text[start..at].trim_end();
                let ends_header = before.ends_with(')') || before.ends_with("const");
                let is_body = bracket == b'{' && (before.is_empty() || ends_header && !has_initializer);
                at = after_brackets(text, at).unwrap_or(text.len());
                if is_body {
                    return at;
                }
                continue;
            }
            _ => {}
        }
        at += 1;
    }
    at
}

/// The position of the first of these bytes that no bracket encloses, or the end of the text.
pub(super) fn find_outside_brackets(text: &str, mut at: usize, wanted: &[u8]) -> usize {
    while let Some(byte) = text.as_bytes().get(at).filter(|byte| !wanted.contains(byte)) {
        at = if b"([{".contains(byte) { after_brackets(text, at).unwrap_or(text.len()) } else { at + 1 };
    }
    at
}

/// The column of the token at `at`.
pub(super) fn indentation(text: &str, at: usize) -> usize {
    let before = text[..at].chars().rev().take_while(|&c| c != '\n' && c.is_whitespace());
    before.map(|c| if c == '\t' { 8 } else { usize::from(c != FILLER) }).sum()
}

/// The end of the Python line at `at`, and of the lines after it that are indented further than `column`.
pub(super) fn python_block_end(text: &str, mut at: usize, column: usize) -> usize {
    loop {
        at = find_outside_brackets(text, at, b"\n");
        let next = skip_spaces(text, at);
        if next == text.len() || indentation(text, next) <= column {
            return at;
        }
        at = next;
    }
}

/// The names, with their members, that a piece of source may assign to.
pub(super) fn assigned_names(code: &str) -> Vec<&str> {
    let is_path = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '.';
    let mut names = Vec::new();
    let mut at = 0;
    let mut depth = 0usize;
    // The names before a comma, which Python assigns together with the one after it.
    let mut listed = Vec::new();
    while let Some(offset) = code[at..].find(is_path) {
        let gap = &code[at..at + offset];
        depth = (depth + gap.matches('(').count()).saturating_sub(gap.matches(')').count());
        let start = at + offset;
        at = code[start..].find(|c| !is_path(c)).map_or(code.len(), |length| start + length);
        let after = code[at..].trim_start();
        let operator = after.trim_start_matches(['+', '-', '*', '/', '%', '|', '&', '^']);
        let is_assignment = operator.starts_with('=') && !operator.starts_with("==");
        let is_keyword_argument = depth > 0 && code[at..].starts_with('=');
        let steps = ["++", "--"].iter().any(|step| after.starts_with(step) || gap.trim_end().ends_with(step));
        if gap.trim() != "," {
            listed.clear();
        }
        listed.push(&code[start..at]);
        if is_assignment && !is_keyword_argument || steps || after.starts_with("<<=") || after.starts_with(">>=") {
            names.append(&mut listed);
        }
    }
    names
}
