//! Pasted text, made ready for the parser.
//!
//! Comments, directives and invisible characters become spaces, byte for byte, so that a position in the result is also
//! one in what the user pasted.

use super::directives::{Macros, Preprocessor};
use super::scan::is_word_byte;

/// The language of a text. It decides what `//`, `#` and the end of a line mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Dialect {
    /// The calculator's own statements, each of which must succeed.
    Plain,
    Cpp,
    Python,
}

#[derive(Debug)]
pub(super) struct Source {
    pub(super) text: String,
    pub(super) dialect: Dialect,
}

/// How far the end of a string is looked for.
const MAX_STRING: usize = 1024;
const CPP_WORDS: &[&str] = &["auto", "using", "constexpr", "const", "typedef", "int", "bool", "Tensor", "decltype"];
const PYTHON_WORDS: &[&str] = &["None", "True", "False", "def", "import", "elif"];
const PYTHON_MODULES: &[&str] = &["cute", "cutlass", "self", "warp", "warpgroup"];

fn words(text: &str) -> impl Iterator<Item = (&str, &str)> {
    let pieces = text.split_inclusive(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    pieces.map(|piece| piece.split_at(piece.bytes().take_while(|&byte| is_word_byte(byte)).count()))
}

fn looks_like_python(text: &str) -> bool {
    words(text).any(|(word, next)| PYTHON_WORDS.contains(&word) || next == "." && PYTHON_MODULES.contains(&word))
}

fn dialect(text: &str) -> Dialect {
    let as_cpp = blank(text, Dialect::Cpp);
    let lines = || as_cpp.lines().map(str::trim_start);
    let code = || lines().filter(|line| !Preprocessor::is_directive(line));
    if code().any(looks_like_python) {
        Dialect::Python
    } else if lines().any(Preprocessor::is_directive)
        || as_cpp.contains("::")
        || as_cpp.contains('{')
        || words(&as_cpp).any(|(word, _)| CPP_WORDS.contains(&word))
    {
        Dialect::Cpp
    } else if text.contains("cute.make_") || text.lines().any(has_python_comment) {
        Dialect::Python
    } else {
        Dialect::Plain
    }
}

/// Whether a `#` starts a comment before any `//` does.
fn has_python_comment(line: &str) -> bool {
    line.split("//").next().is_some_and(|code| code.trim_start().starts_with("# "))
}

/// The length of the comment or other text without meaning that `rest` starts with.
fn meaningless(rest: &str, dialect: Dialect, is_code_mark: bool) -> Option<usize> {
    let up_to = |end: &str, from: usize| rest[from..].find(end).map_or(rest.len(), |at| from + at + end.len());
    let line = || rest.find(['\n', '\r']).unwrap_or(rest.len());
    let first = rest.chars().next()?;
    match first {
        '/' if dialect != Dialect::Python && rest.starts_with("//") => Some(line()),
        '/' if dialect != Dialect::Python && rest.starts_with("/*") => Some(up_to("*/", 2)),
        '#' if !is_code_mark => Some(line()),
        '"' | '\'' if rest.starts_with("\"\"\"") || rest.starts_with("'''") => Some(up_to(&rest[..3], 3)),
        '\\' => ["\\\r\n", "\\\n"].into_iter().find(|splice| rest.starts_with(splice)).map(str::len),
        '\u{feff}' | '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{ad}' => Some(first.len_utf8()),
        _ if first.is_whitespace() && !first.is_ascii() => Some(first.len_utf8()),
        _ => None,
    }
}

/// The length of the string literal that `rest` starts with, if it ends on its line.
fn string_length(rest: &str) -> Option<usize> {
    let bytes = &rest.as_bytes()[..rest.len().min(MAX_STRING)];
    let mut at = 1;
    loop {
        match *bytes.get(at)? {
            b'\n' => return None,
            b'\\' if bytes.get(at + 1).is_some_and(|&next| next != b'\n') => at += 2,
            byte if byte == bytes[0] => return Some(at + 1),
            _ => at += 1,
        }
    }
}

/// Stands for each further byte of a wide space. It is white space, but does not count as indentation.
pub(super) const FILLER: char = '\x0b';

/// Blanks what has no meaning. Strings keep only their letters and digits, so that no bracket hides in one.
fn blank(text: &str, dialect: Dialect) -> String {
    let has_attributes = text.contains("#ttg.") || text.contains("#triton_gpu.");
    let mut result = String::with_capacity(text.len());
    let mut is_line_start = true;
    while let Some(first) = text[result.len()..].chars().next() {
        let rest = &text[result.len()..];
        let is_code_mark = first == '#'
            && (dialect != Dialect::Python && is_line_start && Preprocessor::is_directive(rest)
                || rest[1..].starts_with(|c: char| c.is_ascii_alphabetic())
                    && (has_attributes || dialect != Dialect::Python && !rest[1..].starts_with(char::is_uppercase)));
        let is_quote = first == '"' || first == '\'' && !result.ends_with(|c: char| c.is_ascii_digit());
        if let Some(length) = meaningless(rest, dialect, is_code_mark) {
            result.push(if first.is_ascii() || first.is_whitespace() { ' ' } else { FILLER });
            result.extend(std::iter::repeat_n(FILLER, length - 1));
        } else if let Some(length) = is_quote.then(|| string_length(rest)).flatten() {
            let inner = rest.bytes().take(length - 1).skip(1);
            result.push('"');
            result.extend(inner.map(|byte| if is_word_byte(byte) { char::from(byte) } else { ' ' }));
            result.push('"');
            is_line_start = false;
        } else {
            let is_lone_return = first == '\r' && !rest.starts_with("\r\n");
            result.push(if is_lone_return { '\n' } else { first });
            is_line_start = matches!(first, '\n' | '\r') || is_line_start && first.is_whitespace();
        }
    }
    result
}

/// Warns of a `//` that may have been meant as Python's division.
fn doubtful_comment(text: &str) -> Option<String> {
    let (_, comment) = text.lines().filter_map(|line| line.split_once("//")).find(|(code, comment)| {
        let has_sentence = comment.split_whitespace().nth(1).is_some_and(|word| word.starts_with(char::is_alphabetic));
        code.trim_end().ends_with(|c: char| c.is_ascii_alphanumeric()) && !has_sentence
    })?;
    Some(format!("`//{comment}` is taken as a comment, since nothing shows that the text is Python; `/` divides"))
}

impl Source {
    /// Text that needs no preparation, and has only what CuTe prints.
    pub(super) fn plain(text: &str) -> Self {
        Self { text: text.into(), dialect: Dialect::Plain }
    }

    pub(super) fn new(pasted: &str, macros: &mut Macros, warnings: &mut Vec<String>) -> Self {
        let dialect = dialect(pasted);
        let mut text = blank(pasted, dialect);
        match dialect {
            Dialect::Cpp => text = Preprocessor::new(macros, warnings).run(&text),
            Dialect::Plain => warnings.extend(doubtful_comment(pasted)),
            Dialect::Python => {}
        }
        Self { text, dialect }
    }
}
