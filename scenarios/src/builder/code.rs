//! The instructions of a kernel, in nested scopes, and the arithmetic of [`Int`]s.

use std::collections::HashMap;
use std::fmt::{self, Write};
use std::panic::Location;
use std::sync::Arc;

use super::int::{Int, Term, TermKind};
use crate::{Result, refuse};

const MAX_LINES: usize = 1 << 20;

/// A place in the Rust source that called the builder.
pub(super) type Caller = &'static Location<'static>;

/// A kind of temporary register.
#[derive(Clone, Copy)]
pub(super) enum RegisterClass {
    Predicate,
    Half,
    Word,
    Float,
    Pointer,
}

/// The register prefix and the PTX type of each [`RegisterClass`].
const CLASSES: [(&str, &str); 5] = [("p", "pred"), ("h", "b16"), ("r", "b32"), ("f", "f32"), ("rd", "b64")];

/// An operand that is a constant, or a register whose value stays the same throughout the scope at `depth`.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Invariant {
    text: String,
    depth: usize,
}

impl<T: ToString + Copy> From<T> for Invariant {
    fn from(constant: T) -> Self {
        Self { text: constant.to_string(), depth: 0 }
    }
}

impl fmt::Display for Invariant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// The guard predicate of an instruction. It may be known already when the kernel is built.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Guard {
    Always,
    Never,
    When(Invariant),
}

impl Guard {
    /// The `@p` to put before an instruction, or `None` if the instruction never runs.
    pub(super) fn prefix(&self) -> Option<String> {
        match self {
            Self::Always => Some(String::new()),
            Self::Never => None,
            Self::When(predicate) => Some(format!("@{predicate} ")),
        }
    }
}

#[derive(Debug)]
enum Line {
    Instruction(Caller, String),
    Comment(String),
    Label(String),
}

/// The body of the kernel, of a loop or of a branch.
#[derive(Debug, Default)]
struct Scope {
    id: usize,
    /// Whether nothing is hoisted out of it.
    is_sealed: bool,
    lines: Vec<Line>,
    /// The result of each instruction without side effects that is emitted here, by its opcode and operands.
    results: HashMap<String, Invariant>,
}

#[derive(Debug)]
pub(super) struct Code {
    pub(super) caller: Caller,
    /// The open scopes, outermost first. An instruction whose operands an inner scope does not change is hoisted into
    /// an outer one.
    scopes: Vec<Scope>,
    scopes_opened: usize,
    temporaries: [usize; CLASSES.len()],
    line_count: usize,
    /// Whether a division by a constant becomes a multiplication. `ptxas` does not do that, and computes a reciprocal.
    pub(super) avoids_divisions: bool,
}

/// The `f` with `x / n == x · f >> 32` for all `x` up to `max`, if `n` is no power of two and there is one.
fn reciprocal(n: i64, max: i64) -> Option<i64> {
    let factor = (1 << 32) / n + 1;
    // The product exceeds `x / n` by `x · excess / (n · 2³²)`, which has to stay below `1 / n`.
    let excess = factor.checked_mul(n)? - (1 << 32);
    (n.count_ones() > 1 && max.saturating_mul(excess) < 1 << 32).then_some(factor)
}

impl Code {
    pub(super) fn new(caller: Caller) -> Self {
        Self {
            caller,
            scopes: vec![Scope::default()],
            scopes_opened: 0,
            temporaries: [0; CLASSES.len()],
            line_count: 0,
            avoids_divisions: false,
        }
    }

    pub(super) fn temporary(&mut self, class: RegisterClass) -> String {
        self.temporaries[class as usize] += 1;
        format!("%{}{}", CLASSES[class as usize].0, self.temporaries[class as usize] - 1)
    }

    fn push(&mut self, line: Line) {
        self.line_count += 1;
        self.scopes.last_mut().expect("the kernel's own scope stays open").lines.push(line);
    }

    pub(super) fn emit(&mut self, instruction: impl Into<String>) {
        self.push(Line::Instruction(self.caller, instruction.into()));
    }

    pub(super) fn comment(&mut self, text: impl Into<String>) {
        self.push(Line::Comment(text.into()));
    }

    pub(super) fn label(&mut self, name: &str) {
        self.push(Line::Label(name.into()));
    }

    pub(super) fn check_length(&self) -> Result<()> {
        if self.line_count > MAX_LINES {
            refuse!("the kernel has more than {MAX_LINES} instructions");
        }
        Ok(())
    }

    /// Opens a scope, and returns its id.
    pub(super) fn open(&mut self, is_sealed: bool) -> usize {
        self.scopes_opened += 1;
        self.scopes.push(Scope { id: self.scopes_opened, is_sealed, ..Scope::default() });
        self.scopes_opened
    }

    /// The id of the innermost open scope.
    pub(super) fn scope(&self) -> usize {
        self.scopes.last().map_or(0, |scope| scope.id)
    }

    pub(super) fn close(&mut self) {
        if let [.., outer, inner] = &mut self.scopes[..] {
            outer.lines.append(&mut inner.lines);
            self.scopes.pop();
        }
    }

    /// Returns the result of an instruction without side effects. It is emitted once, in the outermost scope that has
    /// its operands and lies within all sealed scopes.
    pub(super) fn pure<const N: usize>(
        &mut self,
        class: RegisterClass,
        opcode: &str,
        operands: [Invariant; N],
    ) -> Invariant {
        let depth = operands.iter().map(|operand| operand.depth).max().unwrap_or(0);
        let operands = operands.map(|operand| operand.text).join(", ");
        let key = format!("{opcode} {operands}");
        if let Some(result) = self.scopes[depth..].iter().find_map(|scope| scope.results.get(&key)) {
            return result.clone();
        }
        let depth = depth.max(self.scopes.iter().rposition(|scope| scope.is_sealed).unwrap_or(0));
        let result = Invariant { text: self.temporary(class), depth };
        self.scopes[depth].lines.push(Line::Instruction(self.caller, format!("{opcode} {result}, {operands}")));
        self.scopes[depth].results.insert(key, result.clone());
        result
    }

    fn word<const N: usize>(&mut self, opcode: &str, operands: [Invariant; N]) -> Invariant {
        self.pure(RegisterClass::Word, opcode, operands)
    }

    fn shifted_right(&mut self, x: Invariant, distance: i32) -> Invariant {
        self.word(if distance < 0 { "shl.b32" } else { "shr.u32" }, [x, distance.abs().into()])
    }

    fn term(&mut self, kind: &TermKind) -> Result<Invariant> {
        let (x, n) = match kind {
            TermKind::Symbol(name) => return Ok(self.word("mov.u32", [(*name).into()])),
            TermKind::Counter(name, scope) => match self.scopes.iter().position(|open| open.id == *scope) {
                Some(depth) => return Ok(Invariant { text: name.clone(), depth }),
                None if name.ends_with('_') => refuse!("the counter `{name}` is used outside its loop"),
                None => refuse!("an index is used outside the role, the loop or the branch that computes it"),
            },
            TermKind::Invalid(why) => refuse!("an index {why}"),
            TermKind::Narrowed(x) => return self.int(x),
            TermKind::Quotient(x, n)
            | TermKind::Remainder(x, n)
            | TermKind::Min(x, n)
            | TermKind::Swizzled(x, n, _) => (self.int(x)?, *n),
        };
        if let TermKind::Quotient(dividend, _) | TermKind::Remainder(dividend, _) = kind
            && self.avoids_divisions
            && let Some(factor) = reciprocal(n, dividend.range().1)
        {
            let quotient = self.word("mul.hi.u32", [x.clone(), factor.into()]);
            let is_quotient = matches!(kind, TermKind::Quotient(..));
            return Ok(if is_quotient { quotient } else { self.word("mad.lo.s32", [quotient, (-n).into(), x]) });
        }
        Ok(match kind {
            TermKind::Quotient(..) if n.count_ones() == 1 => self.shifted_right(x, n.ilog2() as i32),
            TermKind::Quotient(..) => self.word("div.u32", [x, n.into()]),
            TermKind::Remainder(..) if n.count_ones() == 1 => self.word("and.b32", [x, (n - 1).into()]),
            TermKind::Remainder(..) => self.word("rem.u32", [x, n.into()]),
            &TermKind::Swizzled(_, _, shift) => {
                let read = self.word("and.b32", [x.clone(), (n as u32).into()]);
                let flips = self.shifted_right(read, shift);
                self.word("xor.b32", [x, flips])
            }
            _ => self.word("min.u32", [x, n.into()]),
        })
    }

    /// Emits the sum of the terms of `int` without its constant. It returns `None` if there is no term.
    pub(super) fn terms(&mut self, int: &Int) -> Result<Option<Invariant>> {
        let term = |(term, &factor): (&Arc<Term>, _)| Ok((self.term(&term.kind)?, factor));
        let mut terms = int.terms.iter().map(term).collect::<Result<Vec<(Invariant, i64)>>>()?;
        let (low, high) = int.range();
        let ends = [low, high, low.saturating_sub(int.constant), high.saturating_sub(int.constant), int.constant];
        if let Some(end) = ends.into_iter().find(|&end| i32::try_from(end).is_err()) {
            refuse!("an index can reach {end}, which does not fit 32 bits");
        }
        terms.sort_by_key(|(term, _)| term.depth);
        Ok(terms.into_iter().fold(None, |sum, (term, factor)| {
            Some(match (sum, factor) {
                (None, 1) => term,
                (None, _) => self.word("mul.lo.s32", [term, factor.into()]),
                (Some(sum), 1) => self.word("add.s32", [sum, term]),
                (Some(sum), _) => self.word("mad.lo.s32", [term, factor.into(), sum]),
            })
        }))
    }

    pub(super) fn int(&mut self, int: &Int) -> Result<Invariant> {
        Ok(match (self.terms(int)?, int.constant) {
            (None, constant) => constant.into(),
            (Some(sum), 0) => sum,
            (Some(sum), constant) => self.word("add.s32", [sum, constant.into()]),
        })
    }

    pub(super) fn is_negative(&mut self, int: &Int) -> Result<Guard> {
        int.require_valid()?;
        Ok(match int.range() {
            (_, ..0) => Guard::Always,
            (0.., _) => Guard::Never,
            _ => {
                let sum = self.terms(int)?.unwrap_or(0.into());
                Guard::When(self.pure(RegisterClass::Predicate, "setp.lt.s32", [sum, (-int.constant).into()]))
            }
        })
    }

    pub(super) fn both(&mut self, a: Guard, b: Guard) -> Guard {
        match (a, b) {
            (Guard::Never, _) | (_, Guard::Never) => Guard::Never,
            (Guard::When(a), Guard::When(b)) if a != b => {
                Guard::When(self.pure(RegisterClass::Predicate, "and.pred", [a, b]))
            }
            (Guard::Always, other) | (other, _) => other,
        }
    }

    /// The PTX of the body, starting with the declarations of the temporaries, and the source files that its `.loc`
    /// lines refer to by number.
    pub(super) fn text(&self) -> (String, Vec<&'static str>) {
        let mut text = String::new();
        let mut files = Vec::new();
        let mut last_caller = None;
        for ((name, ty), count) in CLASSES.into_iter().zip(self.temporaries).filter(|(_, count)| *count > 0) {
            _ = writeln!(text, "    .reg .{ty} %{name}<{count}>;");
        }
        for line in &self.scopes[0].lines {
            _ = match line {
                Line::Comment(comment) => writeln!(text, "\n    // {comment}"),
                Line::Label(name) => writeln!(text, "{name}:"),
                Line::Instruction(caller, instruction) => {
                    if last_caller.replace(caller) != Some(caller) {
                        let file = files.iter().position(|&file| file == caller.file()).unwrap_or(files.len());
                        if file == files.len() {
                            files.push(caller.file());
                        }
                        _ = writeln!(text, "    .loc {} {} {}", file + 1, caller.line(), caller.column());
                    }
                    writeln!(text, "    {instruction};")
                }
            };
        }
        (text, files)
    }
}

#[cfg(test)]
mod tests {
    use super::reciprocal;

    #[test]
    fn a_reciprocal_divides_exactly_up_to_its_limit() {
        for n in (3..2000).filter(|n: &i64| n.count_ones() > 1) {
            let max = (0..31).map(|bits| 1 << bits).rfind(|&max| reciprocal(n, max).is_some()).unwrap();
            let factor = reciprocal(n, max).unwrap();
            assert!(max >= 1 << 21);
            assert!((0..n).chain(max - n..=max).all(|x| (x * factor) >> 32 == x / n), "{n}");
        }
    }
}
