//! Transformations of PTX as a sequence of tokens, for tools that pass the text on.

use super::lexer::{TokenKind, Tokens};
use crate::error::PtxLine;
use crate::limits::Limits;
use crate::scalar::float::ROUNDINGS;
use crate::types::Type;

/// The tokens that decide what the PTX does: no comments, white space, line information or debug sections.
pub fn significant_tokens(ptx: &str) -> impl Iterator<Item = &str> {
    let mut tokens = Tokens::new(ptx, PtxLine(1), Limits::default());
    std::iter::from_fn(move || {
        while tokens.kind != TokenKind::End {
            match tokens.text {
                ".loc" | ".file" => tokens.skip_line(tokens.line),
                ".section" => tokens.skip_past("}"),
                _ => return Some(tokens.advance()),
            }
        }
        None
    })
}

/// The PTX with `.rn` on each floating-point `mul`, `add` and `sub` that names no rounding, so that `ptxas` may not
/// fuse them, and the number of instructions that were changed.
pub fn with_explicit_rounding(ptx: &str) -> (String, usize) {
    let mut tokens = Tokens::new(ptx, PtxLine(1), Limits::default());
    let mut ends = Vec::new();
    while tokens.kind != TokenKind::End {
        let end = tokens.offset + tokens.text.len();
        if matches!(tokens.advance(), "mul" | "add" | "sub") {
            let modifiers: Vec<_> = std::iter::from_fn(|| Some(&tokens.take(TokenKind::Dotted)?[1..])).collect();
            let is_float = modifiers.contains(&"f32x2")
                || modifiers.iter().any(|modifier| Type::named(modifier).is_some_and(Type::is_float));
            if is_float && !ROUNDINGS.iter().any(|(name, _)| modifiers.contains(name)) {
                ends.push(end);
            }
        }
    }
    let starts = [0].into_iter().chain(ends.iter().copied());
    let pieces: Vec<_> = starts.zip(ends.iter().copied().chain([ptx.len()])).map(|(from, to)| &ptx[from..to]).collect();
    (pieces.join(".rn"), ends.len())
}

/// The PTX with line information that points at the PTX itself, so that each instruction of the machine code names
/// its PTX line. Comments and debug sections are left out.
pub(super) fn with_own_lines(ptx: &str) -> String {
    let mut tokens = Tokens::new(ptx, PtxLine(1), Limits::default());
    let mut text = String::new();
    let mut depth = 0u32;
    let mut starts_statement = false;
    let (mut line, mut end) = (PtxLine(1), 0);
    while tokens.kind != TokenKind::End {
        match tokens.text {
            ".loc" | ".file" => tokens.skip_line(tokens.line),
            ".section" => tokens.skip_past("}"),
            _ => {
                let (kind, own_line, offset) = (tokens.kind, tokens.line, tokens.offset);
                let token = tokens.advance();
                let is_label = tokens.text == ":";
                if starts_statement && depth > 0 && !is_label && (kind == TokenKind::Name || token == "@") {
                    text += &format!("\n.loc 1 {} 0\n", own_line.0);
                } else if offset > end {
                    text.push(if own_line == line { ' ' } else { '\n' });
                }
                text += token;
                // The braces of a vector operand or of an initialiser open no block.
                let opens_block = token == "{"
                    && (starts_statement
                        || depth == 0 && !text.trim_end_matches(['{', ' ', '\n']).ends_with(['=', ',']));
                let closes_block = token == "}" && starts_statement;
                depth = (depth + u32::from(opens_block)).saturating_sub(closes_block.into());
                starts_statement =
                    opens_block || closes_block || token == ";" || starts_statement && (is_label || token == ":");
                (line, end) = (own_line, offset + token.len());
            }
        }
    }
    text + "\n.file 1 \"kernel.ptx\"\n"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_unrounded_floating_point_arithmetic_gets_a_rounding() {
        let kept = "add.s32 a,b,c; mul.rz.f32 a,b,c; atom.add.f32 a,[b],c; // add.f32\nadd: mul.wide.u16 a,add,c;";
        let (text, count) = with_explicit_rounding(&format!("{kept} @p mul.ftz.f32 a,b,c; {{sub.bf16x2 a,b,c;}}"));
        assert_eq!((text, count), (format!("{kept} @p mul.rn.ftz.f32 a,b,c; {{sub.rn.bf16x2 a,b,c;}}"), 2));
        assert_eq!(with_explicit_rounding("add.f32x2 a,b,c;").0, "add.rn.f32x2 a,b,c;");
    }

    #[test]
    fn each_instruction_gets_its_own_line() {
        let ptx = ".global .b8 a[1] = {x};\n.entry k() {\n.loc 2 7 1\n.reg .b32 r; top: @p mov.b64 {r,r},\nw; // end\n{ ret; } }";
        let located = ".global .b8 a[1] = {x};\n.entry k() {\n.reg .b32 r; top:\n.loc 1 4 0\n@p mov.b64 {r,r},\nw;\n{\n.loc 1 6 0\nret; } }";
        assert_eq!(with_own_lines(ptx), format!("{located}\n.file 1 \"kernel.ptx\"\n"));
    }

    #[test]
    fn significant_tokens_have_no_trace_of_where_the_source_was() {
        let ptx = ".file 1 \"/a.cu\"\r\n.loc 1 2 3\n ret; // end\n.section .debug_str { .b8 97 }\n.local";
        assert_eq!(significant_tokens(ptx).collect::<Vec<_>>(), ["ret", ";", ".local"]);
    }
}
