//! The `fragments` check: contradictions in where an `mma`'s operands came from, and in where its results go.
//!
//! | rule | file |
//! | --- | --- |
//! | Each coordinate of an operand depends only on the row, or only on the k slot. A's k is B's k. | `product` |
//! | An accumulator keeps its place, and never adds the same k twice. | `terms` |
//! | Each axis of the destination follows only the result's row, or only its column. | `stores` |
//! | A row of results goes to one row of the destination, and a column to one column. | `lines` |
//!
//! Right kernels break each of these, and `excuses` knows how. What has no excuse is only a *suspicion*, which marks
//! the results, and becomes a finding when they reach an output: kernels multiply stale rows that they never store.

mod accumulator;
mod addresses;
mod causes;
mod domain;
mod excuses;
mod exhibits;
mod findings;
mod fixes;
mod formula;
mod intent;
mod lines;
pub(crate) mod origins;
mod outputs;
mod product;
mod rulings;
pub(crate) mod shapes;
mod stores;
mod terms;

use std::collections::BTreeMap;

use lanescope_isa::Pc;
use lanescope_isa::op::Op;
use rustc_hash::{FxHashMap, FxHashSet};

use self::excuses::Reason;
use self::exhibits::{Quota, Samples};
use self::intent::Intent;
use self::outputs::Outputs;
use self::product::Recent;
use self::rulings::{Rulings, Violation};
use self::stores::Tiles;
use crate::checks::fragments::origins::{Origins, TensorTable};
use crate::checks::{Check, Draft, Subject};
use crate::machine::Grid;
use crate::report::{Statements, locations};
use crate::shadow::Shadow;
use crate::{Error, Gap, Operands, Report, Unchecked};

/// What the blocks of a launch have in common.
pub(crate) struct FragmentContext<'a> {
    pub(crate) grid: &'a Grid<'a>,
    pub(crate) tensor_table: TensorTable<'a>,
    statements: &'a Statements,
    intents: Vec<Intent>,
    /// Whether results remember their `mma`s.
    pub(crate) keeps_history: bool,
    /// How many samples to take, if there are to be pictures.
    quota: Option<Quota>,
}

pub(crate) struct Fragments<'a> {
    pub(crate) context: &'a FragmentContext<'a>,
    pub(crate) origins: Origins<'a>,
    recent: Recent,
    rulings: Rulings,
    tiles: Tiles,
    outputs: Outputs,
    samples: Samples,
    mmas: u64,
    /// Operands, by the line of the `mma`.
    unchecked: FxHashMap<(Reason, Pc), u64>,
}

impl<'a> FragmentContext<'a> {
    pub(crate) fn new(grid: &'a Grid<'a>, statements: &'a Statements, draws: bool) -> Result<Self, Error> {
        let tensor_table = TensorTable::new(&grid.launch.tensors);
        let intents =
            grid.launch.intents.iter().map(|text| Intent::parse(text, &tensor_table)).collect::<Result<_, _>>()?;
        let context = Self { grid, tensor_table, statements, intents, keeps_history: false, quota: None };
        Ok(Self { quota: draws.then(|| Quota::new(&context)), ..context })
    }

    /// Whether there is anything to check.
    pub(crate) fn has_products(&self) -> bool {
        !self.intents.is_empty()
            || self.grid.program.code.iter().any(|instruction| matches!(instruction.op, Op::Mma(_)))
    }

    fn line(&self, pc: Pc) -> Pc {
        self.statements.first(pc)
    }
}

impl<'a> Fragments<'a> {
    pub(crate) fn new(context: &'a FragmentContext<'a>) -> Self {
        let (recent, rulings, tiles, outputs, samples, mmas, unchecked) = Default::default();
        let origins = Origins::new(context.grid.program, &context.tensor_table);
        Self { context, origins, recent, rulings, tiles, outputs, samples, mmas, unchecked }
    }

    /// What an instruction that is `racing` has read depends on our order of threads, so it proves nothing.
    pub(crate) fn report(mut self, racing: Option<&FxHashSet<Pc>>, report: &mut Report) {
        let context = self.context;
        if context.grid.launch.tensors.iter().any(|tensor| tensor.is_inferred) {
            self.rulings.allow_planes();
        }
        let pending_findings = self.rulings.pending_findings(|pc| racing.is_some_and(|racing| racing.contains(&pc)));
        report.computed = self.outputs.computed(context, report.complete);
        if racing.is_some_and(|racing| !racing.is_empty()) {
            let skipped = context
                .intents
                .iter()
                .map(|it| format!("the intent `{}` was not checked, since the kernel races", it.text));
            report.notes.extend(skipped);
        } else if pending_findings.is_empty() && report.complete {
            context.intents.iter().for_each(|intent| intent.judge(context, &self.outputs, report));
        }
        let mut pictures = Vec::new();
        for (violation, pending_finding) in pending_findings {
            let repeats =
                self.samples.of_repeats(context, &pending_finding.finding).filter(|_| violation == Violation::Repeated);
            if let Some(mut picture) = repeats.or(pending_finding.picture.map(|picture| *picture)) {
                picture.occurrence.finding = Some(report.findings.len());
                pictures.push(picture);
            }
            report.findings.push(pending_finding.finding);
        }
        if let Some(exhibits) = &mut report.exhibits {
            self.samples.add(context, pictures, exhibits);
        }

        let mut reasons = BTreeMap::new();
        for ((reason, pc), count) in BTreeMap::from_iter(self.unchecked) {
            let (name, message) = reason.words();
            let blank = Unchecked { reason: name, message, count: 0, locations: Vec::new() };
            let unchecked = reasons.entry(reason).or_insert(blank);
            unchecked.count += count;
            unchecked.locations.extend(locations(context.grid.program, pc, None));
        }
        let mut unchecked: Vec<_> = reasons.into_values().collect();
        unchecked.sort_by_key(|unchecked| std::cmp::Reverse(unchecked.count));
        let skipped = unchecked.iter().map(|unchecked| unchecked.count).sum::<u64>();
        let checked = 2 * self.mmas - skipped;
        report.unchecked.extend((skipped > 0).then_some(Gap::Operands { count: skipped, of: 2 * self.mmas }));
        report.operands = Some(Operands { count: 2 * self.mmas, checked, unchecked });
    }

    fn skip(&mut self, pc: Pc, reason: Reason) {
        *self.unchecked.entry((reason, self.context.line(pc))).or_default() += 1;
    }
}

pub(crate) type FragmentCheck<'a> = Shadow<'a, Fragments<'a>>;

impl<'a> Check<'a> for FragmentCheck<'a> {
    fn start(subject: &Subject<'a>) -> Option<Self> {
        let is_wanted = subject.options.checks.fragments && subject.fragments.has_products();
        is_wanted.then(|| Self::new(subject.grid.program, Fragments::new(subject.fragments)))
    }

    fn conclude(self, _: &Subject, draft: &mut Draft) -> Result<(), Error> {
        self.domain.report(draft.racing.as_ref(), &mut draft.report);
        Ok(())
    }
}
