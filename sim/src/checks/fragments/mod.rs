//! The `fragments` check: contradictions in where an `mma`'s operands came from, and in where its results go.
//!
//! It needs no shapes. Each operand is a [`tile`] of offsets, to which rows and k are fitted.
//!
//! | rule | file |
//! | --- | --- |
//! | Each offset of an operand is the sum of a part for its row and a part for its k. | [`tile`] |
//! | No other descriptor lays an operand out more evenly than its own. | [`descriptors`] |
//! | An accumulator keeps its rows, takes each k once, and takes it from A as from B. | [`steps`] |
//! | The places of a tile of results are such sums too. | [`stores`] |
//! | A row of results goes to one row of the destination, and a column to one column. | [`outputs`] |
//! | A block of an operand has one scale, which only its neighbours share. | [`block_scales`] |
//!
//! [`judge`] adds what declared shapes show, and leaves out what a layout in memory may explain. The rest is only a
//! *suspicion*, which marks the results, and becomes a finding when they reach an output: kernels multiply stale rows
//! that they never store.

mod block_scales;
mod describe;
mod descriptors;
mod diagnosis;
mod exhibits;
mod judge;
mod operand;
mod outputs;
mod points;
mod product;
mod rules;
mod rulings;
mod shapes;
mod steps;
mod stores;
mod sums;
mod tile;
mod totals;
mod values;
mod workspace;

use std::collections::BTreeMap;
use std::sync::Arc;

use lanescope_isa::Pc;
use lanescope_isa::op::Op;
use rustc_hash::FxHashMap;

use self::block_scales::BlockScales;
use self::descriptors::Descriptors;
use self::exhibits::{Quota, Samples};
use self::operand::OperandReader;
pub(crate) use self::operand::{element_origins, value_source};
use self::outputs::{Intent, Outputs};
pub(crate) use self::points::Points;
use self::points::{Point, family_of};
use self::rulings::{Reason, Rulings, Violation};
pub(crate) use self::shapes::Shapes;
use self::shapes::{Fit, Shape};
use self::steps::Steps;
use self::stores::OpenTiles;
pub(crate) use self::sums::{ExecutedMma, Sum};
use self::values::Values;
use self::workspace::{Exchanged, Workspace};
use crate::checks::{Check, Draft, Subject, coverage};
use crate::machine::Grid;
use crate::report::{Statements, locations};
use crate::shadow::Shadow;
use crate::shadow::origins::{Origin, OriginDomain, allocation_of};
use crate::workers::Workers;
use crate::{Error, Gap, Operands, Report, Unchecked};

/// What the blocks of a launch have in common.
pub(crate) struct FragmentContext<'a> {
    pub(crate) grid: &'a Grid<'a>,
    /// The shapes that the launch declares.
    pub(crate) shapes: Shapes,
    statements: &'a Statements,
    intents: Vec<Intent>,
    /// Whether results remember their `mma`s.
    pub(crate) keeps_history: bool,
    /// How many samples to take, if there are to be pictures.
    quota: Option<Quota>,
}

/// The check of one cluster, or of the launch once it has absorbed them.
pub(crate) struct Fragments<'a> {
    pub(crate) context: &'a FragmentContext<'a>,
    workspace: Option<Arc<Workspace<'a>>>,
    cluster: u64,
    pub(crate) values: Values<'a>,
    reader: OperandReader,
    descriptors: Descriptors,
    block_scales: BlockScales,
    steps: Steps,
    open_tiles: OpenTiles<'a>,
    exchanged: Exchanged<'a>,
    /// For each allocation, the one loaded index that its addresses have had. It is blank once there were several.
    sequence_starts: FxHashMap<usize, Origin>,
    /// Dead tables, sums and blends are freed when there are more than so many in all.
    collect_at: usize,
    rulings: Rulings,
    outputs: Outputs,
    samples: Samples,
    mmas: u64,
    /// The number of operands that were not checked, by the reason and the line of the `mma`.
    unchecked: FxHashMap<(Reason, Pc), u64>,
}

impl<'a> FragmentContext<'a> {
    pub(crate) fn new(grid: &'a Grid<'a>, statements: &'a Statements, draws: bool) -> Result<Self, Error> {
        let shapes = Shapes::declared(&grid.launch.tensors);
        let intents = grid.launch.intents.iter().map(|text| Intent::parse(text, &shapes)).collect::<Result<_, _>>()?;
        let context = Self { grid, shapes, statements, intents, keeps_history: false, quota: None };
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
    pub(crate) fn observer(context: &'a FragmentContext<'a>) -> FragmentCheck<'a> {
        let rules = Self { workspace: Workspace::of(context.grid).map(Arc::new), ..Self::new(context) };
        OriginDomain::observer(context.grid, rules)
    }

    fn new(context: &'a FragmentContext<'a>) -> Self {
        Self {
            context,
            workspace: None,
            cluster: 0,
            values: Values::default(),
            reader: OperandReader::default(),
            descriptors: Descriptors::default(),
            block_scales: BlockScales::default(),
            steps: Steps::default(),
            open_tiles: OpenTiles::default(),
            exchanged: Exchanged::default(),
            sequence_starts: FxHashMap::default(),
            collect_at: 0,
            rulings: Rulings::default(),
            outputs: Outputs::default(),
            samples: Samples::default(),
            mmas: 0,
            unchecked: FxHashMap::default(),
        }
    }

    /// The declared shapes, and those that fit the tiles so far. A diagnosis may know a `better` fit for a point's
    /// allocation.
    fn names(&self, better: Option<(Point, Fit)>) -> Shapes {
        let mut fits = self.reader.fits.clone();
        fits.extend(better.map(|(point, fit)| (family_of(point)[0], fit)));
        self.context.shapes.with_fits(self.context.grid, &fits)
    }

    fn report(mut self, subject: &Subject, draft: &mut Draft) {
        let context = self.context;
        let Draft { report, racing, fitted_views, .. } = draft;
        let partly_unread = subject.traffic.partly_unread(context.grid);
        let shapes = &self.names(None);
        let is_partly_unread = |position| partly_unread.contains(&allocation_of(position));
        if self.outputs.is_incomplete {
            let message = "whether results are stored in more than one row".into();
            report.leave_unchecked(Gap::Other { reason: "stored-tiles", message });
        }
        let workers = Workers::of(subject.options);
        let products = self.outputs.products(context, workers, shapes, is_partly_unread, &mut self.rulings);
        let pending_findings = self.rulings.pending_findings(|pc| racing.as_ref().is_some_and(|it| it.contains(&pc)));
        report.computed = outputs::computed(context, shapes, &products, report.is_whole());
        let is_whole = |shape: &&Shape| {
            !shape.is_declared && shape.element_bits >= 8 && coverage::unwritten(context.grid, &shape.view()).is_some()
        };
        fitted_views.extend(shapes.0.iter().filter(is_whole).map(Shape::view));
        let fitted = shapes.0.iter().filter(|shape| !shape.is_declared && !shape.is_flat());
        let fitted: Vec<_> = fitted.map(|shape| format!("`{}` {:?}", shape.name, shape.extents())).collect();
        if !fitted.is_empty() {
            report.notes.push(format!("shapes inferred from the accesses: {}", fitted.join(", ")));
        }
        for intent in &context.intents {
            if racing.as_ref().is_some_and(|racing| !racing.is_empty()) {
                report.notes.push(format!("the intent `{}` was not checked, since the kernel races", intent.text));
            } else if pending_findings.is_empty() && report.is_whole() {
                intent.judge(context, shapes, &products, report);
            }
        }
        // Scales are paired with the wrong elements where those are wrong or race.
        if pending_findings.is_empty() && racing.as_ref().is_none_or(|racing| racing.is_empty()) {
            std::mem::take(&mut self.block_scales).report(context, report);
        }
        if context.grid.program.code.iter().any(|it| matches!(&it.op, Op::Mma(mma) if mma.form().scaling.is_some())) {
            // The formulas would lack the scales.
            report.computed.iter_mut().for_each(|computed| computed.formulas.clear());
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

        count_operands(context, self.mmas, self.unchecked, report);
    }
}

fn count_operands(context: &FragmentContext, mmas: u64, unchecked: FxHashMap<(Reason, Pc), u64>, report: &mut Report) {
    let mut reasons = BTreeMap::new();
    for ((reason, pc), count) in BTreeMap::from_iter(unchecked) {
        let (name, message) = reason.words();
        let blank = Unchecked { reason: name, message, count: 0, locations: Vec::new() };
        let unchecked = reasons.entry(reason).or_insert(blank);
        unchecked.count += count;
        unchecked.locations.extend(locations(context.grid.program, pc, None));
    }
    let mut unchecked: Vec<_> = reasons.into_values().collect();
    unchecked.sort_by_key(|unchecked| std::cmp::Reverse(unchecked.count));
    let skipped = unchecked.iter().map(|unchecked| unchecked.count).sum::<u64>();
    report.unchecked.extend((skipped > 0).then_some(Gap::Operands { count: skipped, of: 2 * mmas }));
    report.operands = Some(Operands { count: 2 * mmas, checked: 2 * mmas - skipped, unchecked });
}

pub(crate) type FragmentCheck<'a> = Shadow<'a, OriginDomain<'a, Fragments<'a>>>;

impl<'a> Check<'a> for FragmentCheck<'a> {
    fn start(subject: &Subject<'a>) -> Option<Self> {
        let is_wanted = subject.options.checks.fragments && subject.fragments.has_products();
        is_wanted.then(|| Fragments::observer(subject.fragments))
    }

    fn conclude(self, subject: &Subject, draft: &mut Draft) -> Result<(), Error> {
        self.domain.rules.report(subject, draft);
        Ok(())
    }
}
