//! A record of how results came about, and of those that break their laws.
//!
//! The record is thread-local, so that the operations need no extra parameter.

use std::cell::RefCell;
use std::fmt;

use crate::error::Result;

/// One intermediate result.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Step {
    /// The name by which later formulas refer to the result. Tiled operations use the names of CuTe's source.
    pub name: String,
    /// The expression that computes the result.
    pub formula: String,
    /// The result, as printed.
    pub value: String,
}

/// The steps and warnings that [`explain`] records.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Explanation {
    /// The intermediate results of compound and tiled operations, in order.
    pub steps: Vec<Step>,
    /// Each answer of CuTe's that breaks the law of its operation, with a coordinate at which it does.
    pub warnings: Vec<String>,
}

struct Record {
    explanation: Explanation,
    /// Whether a step is being computed. Steps that are nested in it are not recorded.
    in_step: bool,
}

thread_local! {
    static RECORD: RefCell<Option<Record>> = const { RefCell::new(None) };
}

/// Runs `work`, records its steps, and checks its results against their laws. Outside `explain`, nothing is recorded or
/// checked.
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
    struct RestoreOnDrop(Option<Record>);
    impl Drop for RestoreOnDrop {
        fn drop(&mut self) {
            RECORD.set(self.0.take());
        }
    }
    let _restore = RestoreOnDrop(RECORD.replace(Some(Record { explanation: Explanation::default(), in_step: false })));
    (work(), RECORD.take().map(|record| record.explanation).unwrap_or_default())
}

#[inline]
pub(crate) fn is_recording() -> bool {
    RECORD.with_borrow(Option::is_some)
}

fn with_record<T>(change: impl FnOnce(&mut Record) -> T) -> Option<T> {
    RECORD.with_borrow_mut(|record| record.as_mut().map(change))
}

/// Computes and records an intermediate result. An error is prefixed with the step's name and formula.
#[inline]
pub(crate) fn step<T: fmt::Display>(
    name: &str,
    formula: impl fmt::Display,
    compute: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let outermost = with_record(|record| !std::mem::replace(&mut record.in_step, true)) == Some(true);
    let result = compute();
    if outermost {
        let describe = |value: &T| Step { name: name.into(), formula: formula.to_string(), value: value.to_string() };
        let step = result.as_ref().ok().map(describe);
        with_record(|record| {
            record.in_step = false;
            if let Some(step) = step {
                record.explanation.steps.push(step);
            }
        });
    }
    result.map_err(|error| error.within(format_args!("in {name} = {formula}")))
}

/// Records a result that is computed already, so that the steps that led to it are recorded too.
pub(crate) fn record_step<T: fmt::Display>(name: &str, formula: impl fmt::Display, value: T) -> Result<T> {
    step(name, formula, || Ok(value))
}

/// Runs `check` only within [`explain`], and records the warning that it returns, if any.
#[inline]
pub(crate) fn warn_if(check: impl FnOnce() -> Option<String>) {
    if is_recording()
        && let Some(warning) = check()
    {
        with_record(|Record { explanation, .. }| {
            if !explanation.warnings.contains(&warning) {
                explanation.warnings.push(warning);
            }
        });
    }
}
