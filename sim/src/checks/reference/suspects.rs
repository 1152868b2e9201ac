//! The lines that a mismatch points at, the likeliest first.

use lanescope_isa::Pc;
use rustc_hash::FxHashSet;

use super::case::Case;
use crate::Location;
use crate::detail::{Role, Suspicion};
use crate::history::{At, Branch, Cell, Line, Lines};

/// Two outputs have one cause if they share a suspect among so many of their first.
const MAX_COMPARED: usize = 4;

#[derive(Default)]
pub(super) struct Suspects(Vec<(Line, Pc, Suspicion)>);

impl Suspects {
    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    pub(super) fn truncate(&mut self, length: usize) {
        self.0.truncate(length);
    }

    /// Adds the lines of some steps, unless they are there already.
    pub(super) fn add(&mut self, case: &Case, steps: impl IntoIterator<Item = At>, suspicion: Suspicion) {
        for at in steps {
            if let Some(line) = case.line(at).filter(|line| self.0.iter().all(|known| known.0 != *line)) {
                self.0.push((line, case.history.step(at).pc, suspicion.clone()));
            }
        }
    }

    /// Adds a step that masks or branches: the line of its comparison, its own line, and the nearest `depth` lines that go
    /// into the comparison.
    pub(super) fn add_decision(&mut self, case: &Case, at: At, suspicion: Suspicion, depth: usize) {
        let makers = case.lines_of(case.history.mask_cells(at));
        let is_elsewhere = |maker: &At| case.line(*maker) != case.line(at);
        self.add(case, makers.first().copied().filter(is_elsewhere), Suspicion::Condition);
        self.add(case, [at], suspicion);
        self.add(case, makers.into_iter().filter(is_elsewhere).take(depth), Suspicion::Condition);
    }

    /// Adds the branches around some steps that pass a test, the innermost first.
    pub(super) fn add_branches(&mut self, case: &Case, steps: &[At], depth: usize, test: impl Fn(&Branch) -> bool) {
        let mut seen = FxHashSet::default();
        for &at in steps {
            let branches = case.control.branches_around(case.history.step(at).pc);
            for branch in branches.filter(|it| seen.insert(it.pc) && test(it)) {
                let last = case.control.executions(branch, at).next_back();
                if let Some(last) = last.or_else(|| case.control.last_execution(branch)) {
                    let suspicion = if branch.is_loop() { Suspicion::Loop } else { Suspicion::Branch };
                    self.add_decision(case, last, suspicion, depth);
                }
            }
        }
    }

    pub(super) fn has_same_cause(&self, other: &Self) -> bool {
        let is_shared = |(line, ..): &(Line, Pc, Suspicion)| other.0.iter().take(MAX_COMPARED).any(|it| it.0 == *line);
        self.0.iter().take(MAX_COMPARED).any(is_shared)
    }

    /// Puts first the lines that another output with the same cause points at too.
    pub(super) fn narrow_by(&mut self, other: &Self) {
        self.0.sort_by_key(|(line, _, suspicion)| {
            *suspicion != Suspicion::Edit && other.0.iter().all(|it| it.0 != *line)
        });
    }

    pub(super) fn locations(self, lines: &Lines, count: usize) -> Vec<Location> {
        self.0
            .into_iter()
            .take(count)
            .flat_map(|(_, pc, suspicion)| lines.locations(pc, Role::Suspect(suspicion)))
            .collect()
    }
}

impl Case<'_> {
    pub(super) fn line(&self, at: At) -> Option<Line> {
        self.context.lines.line(self.history.step(at).pc)
    }

    pub(super) fn location(&self, at: At) -> Location {
        self.context.lines.location(self.history.step(at).pc)
    }

    /// The first of these steps on each line.
    pub(super) fn by_line(&self, steps: impl IntoIterator<Item = At>) -> Vec<At> {
        let mut seen = FxHashSet::default();
        steps.into_iter().filter(|&at| self.line(at).is_some_and(|line| seen.insert(line))).collect()
    }

    /// A step of each line that has gone into these registers, the nearest first.
    pub(super) fn lines_of(&self, cells: impl IntoIterator<Item = Cell>) -> Vec<At> {
        self.by_line(self.history.makers(cells))
    }

    /// A step of each line that has gone into the addresses of these steps.
    pub(super) fn address_lines(&self, steps: &[At]) -> Vec<At> {
        self.lines_of(steps.iter().flat_map(|&at| self.history.address_cells(at)))
    }
}
