//! The checks. Each is an [`Observer`] of a run that adds to the report afterwards, and has its line in `run/mod.rs`.

pub(crate) mod accumulators;
pub(crate) mod banks;
pub(crate) mod columns;
pub(crate) mod coverage;
pub(crate) mod footprint;
pub(crate) mod fragments;
pub(crate) mod lost_writes;
pub(crate) mod races;
pub(crate) mod reference;
pub(crate) mod tap;
pub(crate) mod unwritten;
pub(crate) mod values;
pub(crate) mod wraps;

use lanescope_isa::Pc;
use rustc_hash::FxHashSet;

use self::fragments::FragmentContext;
use crate::events::Observer;
use crate::machine::Grid;
use crate::report::Statements;
use crate::{Error, Options, Report, View};

/// A launch that is to be checked.
pub(crate) struct Subject<'a> {
    pub(crate) grid: &'a Grid<'a>,
    pub(crate) options: &'a Options<'a>,
    pub(crate) statements: &'a Statements,
    /// The launch's tensors and intents.
    pub(crate) fragments: &'a FragmentContext<'a>,
    pub(crate) traffic: &'a coverage::Traffic,
}

/// A report while the checks add to it, with what each passes on to the later ones.
pub(crate) struct Draft {
    pub(crate) report: Report,
    /// Whether blocks would do the same if they ran again. They would not if they have waited for the host.
    pub(crate) can_replay: bool,
    /// The instructions that race, if that was checked. What those read depends on our order of threads.
    pub(crate) racing: Option<FxHashSet<Pc>>,
    /// The shapes that were fitted to allocations which have none.
    pub(crate) fitted_views: Vec<View>,
}

pub(crate) trait Check<'a>: Observer {
    /// `None` if the options leave it out, or if the kernel has nothing for it.
    fn start(subject: &Subject<'a>) -> Option<Self>;

    fn conclude(self, subject: &Subject<'a>, draft: &mut Draft) -> Result<(), Error>;
}

/// The end of a list of checks.
impl Check<'_> for () {
    fn start(_: &Subject) -> Option<Self> {
        None
    }

    fn conclude(self, _: &Subject, _: &mut Draft) -> Result<(), Error> {
        Ok(())
    }
}

/// A check, and the rest of the list.
impl<'a, First: Check<'a>, Rest: Check<'a>> Check<'a> for (Option<First>, Option<Rest>) {
    fn start(subject: &Subject<'a>) -> Option<Self> {
        Some((First::start(subject), Rest::start(subject))).filter(|(first, rest)| first.is_some() || rest.is_some())
    }

    fn conclude(self, subject: &Subject<'a>, draft: &mut Draft) -> Result<(), Error> {
        self.0.map_or(Ok(()), |first| first.conclude(subject, draft))?;
        self.1.map_or(Ok(()), |rest| rest.conclude(subject, draft))
    }
}
