//! The instructions of a kernel, in nested scopes, and the arithmetic of [`Int`]s.

use std::collections::HashMap;
use std::fmt::{self, Write};
use std::panic::Location;
use std::sync::Arc;

use super::int::{Form, Int, Term};
use crate::{Result, refuse};

const MAX_LINES: usize = 1 << 20;

/// A place in the Rust source that called the builder.
pub(super) type Caller = &'static Location<'static>;

/// A kind of temporary register.
#[derive(Clone, Copy)]
pub(super) enum Class {
    Predicate,
    Half,
    Word,
    Float,
    Pointer,
}

/// The name and the type of each class.
const CLASSES: [(&str, &str); 5] = [("p", "pred"), ("h", "b16"), ("r", "b32"), ("f", "f32"), ("rd", "b64")];

/// A constant, or a register whose value stays the same throughout the scope at `depth`.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Fixed {
    text: String,
    depth: usize,
}

impl<T: ToString + Copy> From<T> for Fixed {
    fn from(constant: T) -> Self {
        Self { text: constant.to_string(), depth: 0 }
    }
}

impl fmt::Display for Fixed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// The threads in which something holds.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Guard {
    Always,
    Never,
    When(Fixed),
}

impl Guard {
    /// What to put before an instruction, unless that never runs.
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

/// The kernel's body, a loop's or a branch's.
#[derive(Debug, Default)]
struct Scope {
    id: usize,
    lines: Vec<Line>,
    /// Each instruction without its result, and that result.
    known: HashMap<String, Fixed>,
}

#[derive(Debug)]
pub(super) struct Code {
    pub(super) caller: Caller,
    /// Outermost first. What an inner scope does not change is added to an outer one, and so comes before the inner.
    scopes: Vec<Scope>,
    opened: usize,
    temporaries: [usize; CLASSES.len()],
    lines: usize,
}

impl Code {
    pub(super) fn new(caller: Caller) -> Self {
        Self { caller, scopes: vec![Scope::default()], opened: 0, temporaries: [0; CLASSES.len()], lines: 0 }
    }

    pub(super) fn temporary(&mut self, class: Class) -> String {
        self.temporaries[class as usize] += 1;
        format!("%{}{}", CLASSES[class as usize].0, self.temporaries[class as usize] - 1)
    }

    fn push(&mut self, line: Line) {
        self.lines += 1;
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
        if self.lines > MAX_LINES {
            refuse!("the kernel has more than {MAX_LINES} instructions");
        }
        Ok(())
    }

    /// Gives the new scope's number.
    pub(super) fn open(&mut self) -> usize {
        self.opened += 1;
        self.scopes.push(Scope { id: self.opened, ..Scope::default() });
        self.opened
    }

    pub(super) fn close(&mut self) {
        if let [.., outer, inner] = &mut self.scopes[..] {
            outer.lines.append(&mut inner.lines);
            self.scopes.pop();
        }
    }

    /// An instruction without effects. It is emitted once, in the outermost scope that has its operands.
    pub(super) fn pure<const N: usize>(&mut self, class: Class, opcode: &str, operands: [Fixed; N]) -> Fixed {
        let depth = operands.iter().map(|operand| operand.depth).max().unwrap_or(0);
        let operands = operands.map(|operand| operand.text).join(", ");
        let key = format!("{opcode} {operands}");
        if let Some(known) = self.scopes[depth].known.get(&key) {
            return known.clone();
        }
        let result = Fixed { text: self.temporary(class), depth };
        self.scopes[depth].lines.push(Line::Instruction(self.caller, format!("{opcode} {result}, {operands}")));
        self.scopes[depth].known.insert(key, result.clone());
        result
    }

    fn word<const N: usize>(&mut self, opcode: &str, operands: [Fixed; N]) -> Fixed {
        self.pure(Class::Word, opcode, operands)
    }

    fn shifted_right(&mut self, x: Fixed, distance: i32) -> Fixed {
        self.word(if distance < 0 { "shl.b32" } else { "shr.u32" }, [x, distance.abs().into()])
    }

    fn form(&mut self, form: &Form) -> Result<Fixed> {
        let (x, n) = match form {
            Form::Given(name) => return Ok(self.word("mov.u32", [(*name).into()])),
            Form::Counter(name, scope) => match self.scopes.iter().position(|open| open.id == *scope) {
                Some(depth) => return Ok(Fixed { text: name.clone(), depth }),
                None => refuse!("the counter `{name}` is used outside its loop"),
            },
            Form::Invalid(why) => refuse!("an index {why}"),
            Form::Narrowed(x) => return self.int(x),
            Form::Quotient(x, n) | Form::Remainder(x, n) | Form::Least(x, n) | Form::Swizzled(x, n, _) => {
                (self.int(x)?, *n)
            }
        };
        Ok(match form {
            Form::Quotient(..) if n.count_ones() == 1 => self.shifted_right(x, n.ilog2() as i32),
            Form::Quotient(..) => self.word("div.u32", [x, n.into()]),
            Form::Remainder(..) if n.count_ones() == 1 => self.word("and.b32", [x, (n - 1).into()]),
            Form::Remainder(..) => self.word("rem.u32", [x, n.into()]),
            &Form::Swizzled(_, _, shift) => {
                let read = self.word("and.b32", [x.clone(), (n as u32).into()]);
                let flips = self.shifted_right(read, shift);
                self.word("xor.b32", [x, flips])
            }
            _ => self.word("min.u32", [x, n.into()]),
        })
    }

    /// The sum without its constant, if there is any other term.
    pub(super) fn terms(&mut self, int: &Int) -> Result<Option<Fixed>> {
        let term = |(term, &factor): (&Arc<Term>, _)| Ok((self.form(&term.form)?, factor));
        let mut terms = int.terms.iter().map(term).collect::<Result<Vec<(Fixed, i64)>>>()?;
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

    pub(super) fn int(&mut self, int: &Int) -> Result<Fixed> {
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
                Guard::When(self.pure(Class::Predicate, "setp.lt.s32", [sum, (-int.constant).into()]))
            }
        })
    }

    pub(super) fn both(&mut self, a: Guard, b: Guard) -> Guard {
        match (a, b) {
            (Guard::Never, _) | (_, Guard::Never) => Guard::Never,
            (Guard::When(a), Guard::When(b)) if a != b => Guard::When(self.pure(Class::Predicate, "and.pred", [a, b])),
            (Guard::Always, other) | (other, _) => other,
        }
    }

    /// The declarations of the temporaries and the instructions, and the source files that these refer to by number.
    pub(super) fn text(&self) -> (String, Vec<&'static str>) {
        let (mut text, mut files, mut last) = (String::new(), Vec::new(), None);
        for ((name, ty), count) in CLASSES.into_iter().zip(self.temporaries).filter(|(_, count)| *count > 0) {
            _ = writeln!(text, "    .reg .{ty} %{name}<{count}>;");
        }
        for line in &self.scopes[0].lines {
            _ = match line {
                Line::Comment(comment) => writeln!(text, "\n    // {comment}"),
                Line::Label(name) => writeln!(text, "{name}:"),
                Line::Instruction(caller, instruction) => {
                    if last.replace(caller) != Some(caller) {
                        let file = files.iter().position(|&file| file == caller.file()).unwrap_or(files.len());
                        files.extend((file == files.len()).then_some(caller.file()));
                        _ = writeln!(text, "    .loc {} {} {}", file + 1, caller.line(), caller.column());
                    }
                    writeln!(text, "    {instruction};")
                }
            };
        }
        (text, files)
    }
}
