//! A record of how results came about, and of those that break their laws.
//!
//! The record belongs to the thread, so that the operations keep the signatures of the algebra.

use std::cell::RefCell;
use std::fmt;

use crate::error::Result;

/// One intermediate result.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Step {
    /// What later steps call it. Tiled operations use the names of CuTe's source.
    pub name: String,
    /// How it is computed.
    pub formula: String,
    /// What it is, as printed.
    pub value: String,
}

/// What [`explain`] saw.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Explanation {
    /// The intermediate results of compound and tiled operations, in order.
    pub steps: Vec<Step>,
    /// Each answer of CuTe's that breaks the law of its operation, with a coordinate at which it does.
    pub warnings: Vec<String>,
}

struct Record {
    seen: Explanation,
    /// Within a step, the steps that it is made of are left out.
    in_step: bool,
}

thread_local! {
    static RECORD: RefCell<Option<Record>> = const { RefCell::new(None) };
}

/// Runs `work`, notes its steps, and holds its results against their laws. Outside of it, neither costs anything.
///
/// ```
/// # use lanescope_layout::*;
/// let (a, b) = (Layout::new((4, 4), (1, 10))?, Layout::new(4, 3)?);
/// let (result, explanation) = explain(|| composition(&a, &b));
/// assert_eq!(result?.to_string(), "(2,2):(3,10)");
/// assert!(explanation.warnings[0].ends_with("at 2 it gives 10, but A(B(2)) = A(6) = 12"));
/// # Ok::<(), Error>(())
/// ```
pub fn explain<T>(work: impl FnOnce() -> T) -> (T, Explanation) {
    /// Puts an enclosing record back, also after a panic.
    struct Enclosing(Option<Record>);
    impl Drop for Enclosing {
        fn drop(&mut self) {
            RECORD.set(self.0.take());
        }
    }
    let _enclosing = Enclosing(RECORD.replace(Some(Record { seen: Explanation::default(), in_step: false })));
    (work(), RECORD.take().map(|record| record.seen).unwrap_or_default())
}

#[inline]
pub(crate) fn is_recording() -> bool {
    RECORD.with_borrow(Option::is_some)
}

fn with_record<T>(change: impl FnOnce(&mut Record) -> T) -> Option<T> {
    RECORD.with_borrow_mut(|record| record.as_mut().map(change))
}

/// Computes an intermediate result. A refusal says which one it was.
#[inline]
pub(crate) fn step<T: fmt::Display>(
    name: &str,
    formula: impl fmt::Display,
    compute: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let outermost = with_record(|record| !std::mem::replace(&mut record.in_step, true)) == Some(true);
    let result = compute();
    if outermost {
        let done = |value: &T| Step { name: name.into(), formula: formula.to_string(), value: value.to_string() };
        let step = result.as_ref().ok().map(done);
        with_record(|record| (record.in_step = false, record.seen.steps.extend(step)));
    }
    result.map_err(|error| error.within(format_args!("in {name} = {formula}")))
}

/// Notes a result whose own steps have been noted already.
pub(crate) fn noted<T: fmt::Display>(name: &str, formula: impl fmt::Display, value: T) -> Result<T> {
    step(name, formula, || Ok(value))
}

/// Runs a check, if anyone is listening. It gives the warning, or nothing.
#[inline]
pub(crate) fn warn_if(check: impl FnOnce() -> Option<String>) {
    if is_recording()
        && let Some(warning) = check()
    {
        with_record(|Record { seen, .. }| {
            if !seen.warnings.contains(&warning) {
                seen.warnings.push(warning);
            }
        });
    }
}
