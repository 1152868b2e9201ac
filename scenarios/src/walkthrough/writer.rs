//! Writes the transcript of a walkthrough: evaluates its statements in a calculator, and tests its claims.

use lanescope_layout::calc::{Calculator, Value};
use lanescope_layout::{IntTuple, Layout, Operand, Side, SwizzledLayout, Tensor, TiledCopy, TiledMma, picture};

use super::{Check, Entry};
use crate::{Error, Result};

/// A (row, column).
pub(super) type Element = (i64, i64);

#[derive(Default)]
pub(super) struct TranscriptWriter {
    calculator: Calculator,
    pub(super) entries: Vec<Entry>,
    /// Whether the claims from here on are about the simulator.
    pub(super) executing: bool,
}

impl TranscriptWriter {
    pub(super) fn heading(&mut self, heading: &str) {
        self.entries.push(Entry::Heading(heading.into()));
    }

    pub(super) fn paragraph(&mut self, prose: &str) {
        self.entries.push(Entry::Text(prose.split_whitespace().collect::<Vec<_>>().join(" ")));
    }

    pub(super) fn lines(&mut self, lines: impl IntoIterator<Item = Result<String>>) -> Result<()> {
        let lines = lines.into_iter().collect::<Result<Vec<_>>>()?;
        self.entries.push(Entry::Lines(lines.join("\n")));
        Ok(())
    }

    pub(super) fn table(&mut self, expression: &str) -> Result<()> {
        let table = picture::table(&self.tensor(expression)?)?;
        self.lines([Ok(table)])
    }

    fn evaluate(&mut self, text: &str) -> Result<Value> {
        let answer = self.calculator.evaluate(text);
        match answer.warnings.into_iter().next() {
            Some(warning) => Err(Error::Invalid(format!("{text}: {warning}"))),
            None => Ok(answer.result.map_err(|refusal| refusal.error)?),
        }
    }

    /// Shows a statement, and keeps the name that it defines.
    pub(super) fn define(&mut self, statement: &str) -> Result<Value> {
        self.entries.push(Entry::Statement(statement.into()));
        self.evaluate(statement)
    }

    /// Shows statements, each with its value under a label.
    pub(super) fn derive(&mut self, steps: &[(&str, &str)]) -> Result<()> {
        for (label, statement) in steps {
            let value = self.define(statement)?.to_string();
            self.entries.push(Entry::Value { label: label.to_string(), value });
        }
        Ok(())
    }

    /// Evaluates an expression, and adds nothing to the transcript.
    fn get<T>(&mut self, expression: &str, convert: impl FnOnce(&Value) -> Option<T>) -> Result<T> {
        let value = self.evaluate(expression)?;
        convert(&value).ok_or_else(|| Error::Invalid(format!("{expression} is {}", value.noun())))
    }

    pub(super) fn int(&mut self, expression: &str) -> Result<i64> {
        self.get(expression, Value::as_int)
    }

    pub(super) fn swizzled(&mut self, expression: &str) -> Result<SwizzledLayout> {
        self.get(expression, |value| value.as_layout().cloned())
    }

    pub(super) fn layout(&mut self, expression: &str) -> Result<Layout> {
        self.get(expression, |value| value.as_layout()?.as_plain().cloned())
    }

    pub(super) fn layouts<const N: usize>(&mut self, expressions: [&str; N]) -> Result<[Layout; N]> {
        let layouts = expressions.iter().map(|expression| self.layout(expression)).collect::<Result<Vec<_>>>()?;
        Ok(std::array::from_fn(|i| layouts[i].clone()))
    }

    pub(super) fn tensor(&mut self, expression: &str) -> Result<Tensor> {
        self.get(expression, Value::as_tensor)
    }

    pub(super) fn mma(&mut self, expression: &str) -> Result<TiledMma> {
        self.get(expression, |value| value.as_tiled_mma().cloned())
    }

    pub(super) fn copy(&mut self, expression: &str) -> Result<TiledCopy> {
        self.get(expression, |value| value.as_tiled_copy().cloned())
    }

    /// Tests a claim at every point below `bounds`.
    pub(super) fn check<const N: usize>(
        &mut self,
        claim: &str,
        bounds: [i64; N],
        mut holds: impl FnMut([i64; N]) -> Result<bool>,
    ) -> Result<()> {
        let mut check = Check { claim: claim.into(), count: 0, executed: self.executing, failure: None };
        for point in points(bounds) {
            check.count += 1;
            if !holds(point)? {
                check.failure.get_or_insert_with(|| point.into());
            }
        }
        self.entries.push(Entry::Check(check));
        Ok(())
    }

    /// Tests a few facts that make one claim.
    pub(super) fn facts<const N: usize>(&mut self, claim: &str, facts: [bool; N]) -> Result<()> {
        self.check(claim, [N as i64], |[i]| Ok(facts[i as usize]))
    }

    /// Tests that the (thread, value)s below `bounds` reach each element of a tile so many `times`.
    pub(super) fn check_cover(
        &mut self,
        claim: &str,
        bounds: [i64; 2],
        tile: [i64; 2],
        times: usize,
        element: impl Fn(i64, i64) -> Result<Element>,
    ) -> Result<()> {
        let mut reached = points(bounds).map(|[t, v]| element(t, v)).collect::<Result<Vec<_>>>()?;
        reached.sort_unstable();
        self.check(claim, tile, |[row, column]| {
            let first = reached.partition_point(|&other| other < (row, column));
            Ok(reached[first..].iter().take_while(|&&other| other == (row, column)).count() == times)
        })
    }
}

/// All points below `bounds`, with the last entry fastest.
pub(super) fn points<const N: usize>(bounds: [i64; N]) -> impl Iterator<Item = [i64; N]> {
    (0..bounds.iter().product())
        .map(move |index: i64| std::array::from_fn(|i| index / bounds[i + 1..].iter().product::<i64>() % bounds[i]))
}

/// Each thread's part of a tensor.
pub(super) struct Partitions(Vec<Tensor>);

impl Partitions {
    fn new(threads: i64, part: impl Fn(i64) -> lanescope_layout::Result<Tensor>) -> Result<Self> {
        Ok(Self((0..threads).map(part).collect::<lanescope_layout::Result<_>>()?))
    }

    pub(super) fn of_mma(mma: &TiledMma, operand: Operand, tensor: &Tensor) -> Result<Self> {
        Self::new(mma.thread_layout().size(), |thread| mma.partition(operand, tensor, thread))
    }

    pub(super) fn of_copy(copy: &TiledCopy, side: Side, tensor: &Tensor) -> Result<Self> {
        Self::new(copy.threads(), |thread| copy.partition(side, tensor, thread))
    }

    pub(super) fn retiled(&self, copy: &TiledCopy) -> Result<Self> {
        Self::new(self.0.len() as i64, |thread| copy.retile(self.part(thread)))
    }

    pub(super) fn part(&self, thread: i64) -> &Tensor {
        &self.0[thread as usize]
    }

    /// The number of threads, and of the values of each.
    pub(super) fn bounds(&self) -> [i64; 2] {
        [self.0.len() as i64, self.part(0).size()]
    }

    /// The offset that a thread has at a coordinate of a tensor of offsets.
    pub(super) fn offset(&self, thread: i64, at: impl Into<IntTuple>) -> Result<i64> {
        Ok(self.part(thread).offset(at)?)
    }

    /// The element that a thread has at a coordinate of an identity tensor.
    pub(super) fn element(&self, thread: i64, at: impl Into<IntTuple>) -> Result<Element> {
        match *self.part(thread).coordinate(at)?.modes() {
            [IntTuple::Int(row), IntTuple::Int(column)] => Ok((row, column)),
            _ => Err(Error::Invalid("this is no part of an identity matrix".into())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_false_claim_fails_at_its_first_point() {
        let mut writer = TranscriptWriter::default();
        writer.check("", [2, 3], |[i, j]| Ok(i + j < 2)).unwrap();
        writer.check_cover("", [2, 2], [2, 2], 1, |t, v| Ok((t, t * v))).unwrap();
        let failure = |count, at: [i64; 2]| {
            Entry::Check(Check { claim: "".into(), count, executed: false, failure: Some(at.into()) })
        };
        assert_eq!(writer.entries, [failure(6, [0, 2]), failure(4, [0, 0])]);
    }
}
