//! Links the PTX of several files of relocatable device code into one text.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::lexer::{TokenKind, Tokens};
use crate::error::PtxLine;
use crate::limits::Limits;

/// Who can refer to a function or a variable.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Linkage {
    /// Its own file.
    Local,
    /// All files. It is defined in another.
    Extern,
    /// All files. Several may define it, as they do with a template.
    Weak,
    Visible,
}

/// A function or a variable at the top level of a file.
struct Symbol<'a> {
    name: &'a str,
    linkage: Linkage,
    is_definition: bool,
    text: Range<usize>,
}

fn tokens(text: &str) -> Tokens<'_> {
    Tokens::new(text, PtxLine(1), Limits::default())
}

/// Reads a declaration up to its `;`, or a function up to the end of its body.
fn symbol<'a>(tokens: &mut Tokens<'a>) -> Symbol<'a> {
    let start = tokens.offset;
    let linkage = match tokens.text {
        ".extern" => Linkage::Extern,
        ".weak" | ".common" => Linkage::Weak,
        ".visible" => Linkage::Visible,
        _ => Linkage::Local,
    };
    let mut name = "";
    let mut depth = 0;
    let mut is_function = false;
    let mut has_body = false;
    while tokens.kind != TokenKind::End && !has_body {
        if tokens.kind == TokenKind::Name && depth == 0 && name.is_empty() {
            name = tokens.text;
        }
        match tokens.advance() {
            ".entry" | ".func" => is_function = true,
            "(" | "{" => depth += 1,
            ")" => depth -= 1,
            "}" => {
                depth -= 1;
                has_body = is_function && depth == 0;
            }
            ";" if depth == 0 => break,
            _ => {}
        }
    }
    let is_definition = linkage != Linkage::Extern && (has_body || !is_function);
    Symbol { name, linkage, is_definition, text: start..tokens.offset }
}

/// A file's symbols, and the places of the directives that a linked text has only once.
fn scan(text: &str) -> (Vec<Symbol<'_>>, Vec<Range<usize>>) {
    let mut tokens = tokens(text);
    let mut symbols = Vec::new();
    let mut header = Vec::new();
    while tokens.kind != TokenKind::End {
        let start = tokens.offset;
        match tokens.text {
            ".version" | ".target" | ".address_size" => {
                tokens.skip_line(tokens.line);
                header.push(start..tokens.offset);
            }
            ".file" => tokens.skip_line(tokens.line),
            ".section" => tokens.skip_past("}"),
            ".alias" | ".pragma" | ";" => tokens.skip_statement(),
            _ => symbols.push(symbol(&mut tokens)),
        }
    }
    (symbols, header)
}

/// Appends a file without the `dropped` ranges, with new names for some symbols, and with `shift` added to the numbers
/// of its source files. Returns the highest such number.
fn append(
    linked: &mut String,
    text: &str,
    dropped: &[Range<usize>],
    names: &FxHashMap<&str, String>,
    shift: u32,
) -> u32 {
    let mut tokens = tokens(text);
    let mut dropped = dropped.iter().peekable();
    let mut copied = 0;
    let mut highest = shift;
    let mut previous = "";
    while tokens.kind != TokenKind::End {
        let start = tokens.offset;
        let file = tokens.text.parse::<u32>().ok().filter(|_| matches!(previous, ".file" | ".loc" | "inlined_at"));
        let file = file.map(|number| number.saturating_add(shift));
        if let Some(range) = dropped.next_if(|range| range.start == start) {
            *linked += &text[copied..start];
            copied = range.end;
        } else if let Some(new) = file.map(|number| number.to_string()).or_else(|| names.get(tokens.text).cloned())
            && start >= copied
        {
            highest = highest.max(file.unwrap_or(0));
            *linked += &text[copied..start];
            *linked += &new;
            copied = start + tokens.text.len();
        }
        previous = tokens.advance();
    }
    *linked += &text[copied..];
    linked.push('\n');
    highest
}

/// One text with the functions and the variables of all files, under the first one's `.version` and `.target`.
///
/// Of several weak definitions the first stays, unless there is one that is not weak. A local symbol gets a new name if
/// another file has a symbol of that name.
pub fn link(files: &[&str]) -> String {
    let scanned: Vec<_> = files.iter().map(|text| scan(text)).collect();
    let names_with = |wanted: fn(&Symbol) -> bool| -> FxHashSet<&str> {
        scanned
            .iter()
            .flat_map(|(symbols, _)| symbols)
            .filter(|symbol| wanted(symbol))
            .map(|symbol| symbol.name)
            .collect()
    };
    let mut taken = names_with(|symbol| symbol.linkage != Linkage::Local);
    let mut defined = names_with(|symbol| symbol.linkage == Linkage::Visible && symbol.is_definition);
    let mut linked = String::new();
    let mut shift = 0;
    for (index, (text, (symbols, header))) in files.iter().zip(&scanned).enumerate() {
        let mut dropped = if index == 0 { Vec::new() } else { header.clone() };
        let mut names = FxHashMap::default();
        for symbol in symbols.iter().filter(|symbol| symbol.is_definition) {
            match symbol.linkage {
                Linkage::Weak if !defined.insert(symbol.name) => dropped.push(symbol.text.clone()),
                Linkage::Local if !taken.insert(symbol.name) => {
                    _ = names.insert(symbol.name, format!("{}${index}", symbol.name))
                }
                _ => {}
            }
        }
        dropped.sort_by_key(|range| range.start);
        shift = append(&mut linked, text, &dropped, &names, shift);
    }
    linked
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::syntax::Module;

    const HEADER: &str = ".version 8.0\n.target sm_80\n.address_size 64\n";

    #[test]
    fn files_share_their_visible_symbols_and_keep_their_local_ones() {
        let first = format!(
            "{HEADER}.extern .func (.param .b32 r) f(.param .b32 a);\n.global .b8 $str[2] = {{1, 0}};\n\
             .weak .func t() {{ ret; }}\n.visible .entry k() {{\n.loc 1 5 1\nmov.u64 a, $str; }}\n.file 1 \"a.cu\"\n"
        );
        let second = format!(
            "{HEADER}.global .b8 $str[2] = {{2, 0}};\n.weak .func t() {{ {{ ret; }} }}\n\
             .visible .func (.param .b32 r) f(.param .b32 a) {{\n.loc 1 7 1, function_name x, inlined_at 1 9 2\n\
             mov.u64 a, $str; }}\n.file 1 \"b.cu\"\n"
        );
        let linked = link(&[&first, &second]);
        let module = Module::parse(&linked).unwrap();
        assert!(module.functions.iter().all(|function| function.is_defined()) && module.functions.len() == 3);
        assert_eq!(module.variables.iter().map(|variable| &variable.name[..]).collect::<Vec<_>>(), ["$str", "$str$1"]);
        assert!(linked.contains(".loc 2 7 1, function_name x, inlined_at 2 9 2\nmov.u64 a, $str$1;"));
        assert_eq!((&module.files[&1][..], &module.files[&2][..]), ("a.cu", "b.cu"));
    }

    #[test]
    fn a_file_that_is_cut_short_does_no_harm() {
        let whole = format!("{HEADER}.weak .func (.param .b32 r) t() {{ ret; }}\n.weak .global .b8 v[2] = {{1, 0}};");
        assert!((0..whole.len()).all(|end| link(&[&whole, &whole[..end]]).starts_with(&whole)));
    }
}
