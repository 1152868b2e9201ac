//! Which lines use which columns of tensor memory, for the HTML page.

use std::collections::BTreeMap;

use lanescope_isa::{Lanes, Pc};

use super::{Check, Draft, Subject};
use crate::Error;
use crate::events::{Observer, Site, TensorArea};
use crate::report::exhibits::ColumnUse;
use crate::report::{Statements, locations};

/// The groups of lanes of each column, as bits.
type Groups = BTreeMap<u32, u8>;

pub(crate) struct Columns<'a> {
    statements: &'a Statements,
    /// For each line, each instruction's name and whether it writes: an instruction, and what it uses.
    uses: BTreeMap<(Pc, &'static str, bool), (Pc, Groups)>,
}

impl Observer for Columns<'_> {
    fn fork(&self) -> Self {
        Self { statements: self.statements, uses: BTreeMap::new() }
    }

    fn absorb(&mut self, cluster: Self) {
        for (key, (pc, columns)) in cluster.uses {
            let (_, known) = self.uses.entry(key).or_insert((pc, BTreeMap::new()));
            for (column, groups) in columns {
                *known.entry(column).or_default() |= groups;
            }
        }
    }

    fn tensor_area(&mut self, site: Site, _: Lanes, area: &TensorArea) {
        let key = (self.statements.first(site.pc), site.instruction.op.name(), area.writes);
        let (_, known) = self.uses.entry(key).or_insert((site.pc, BTreeMap::new()));
        for column in area.columns.clone() {
            *known.entry(column).or_default() |= area.groups;
        }
    }
}

impl<'a> Check<'a> for Columns<'a> {
    fn start(subject: &Subject<'a>) -> Option<Self> {
        let is_wanted = subject.options.html && subject.grid.program.uses_tensor_memory;
        is_wanted.then(|| Self { statements: subject.statements, uses: BTreeMap::new() })
    }

    fn conclude(self, subject: &Subject, draft: &mut Draft) -> Result<(), Error> {
        let Some(exhibits) = &mut draft.report.exhibits else { return Ok(()) };
        for ((_, instruction, writes), (pc, columns)) in self.uses {
            let columns = Vec::from_iter(columns);
            let runs =
                columns.chunk_by(|a, b| (a.0 + 1, a.1) == *b).map(|run| (run[0].0, run.len(), run[0].1)).collect();
            let locations = locations(subject.grid.program, pc, None);
            exhibits.tensor_memory.push(ColumnUse { instruction, locations, writes, runs });
        }
        Ok(())
    }
}
