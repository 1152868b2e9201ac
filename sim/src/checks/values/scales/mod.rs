//! `wrong-scale`: loaded scales that do not follow what they scale as any index would.

mod relation;
mod uses;

use std::collections::{BTreeMap, BTreeSet};

use lanescope_isa::Pc;

use self::relation::{Flaw, Relation, Use};
use super::Plan;
use super::tape::Recording;
use crate::Finding;
use crate::detail::{Detail, Role, ScaleSymptom, ScaleUse, WrongScale};
use crate::machine::{Grid, source_name};
use crate::report::finding_locations;
use crate::shadow::origins::{Position, address_of};

/// The most uses that are kept of one table.
const MAX_USES: usize = 1 << 17;

/// What a table scales, which says what its coordinates are.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Scaled {
    /// The results of a product, by their row and their column.
    Results,
    /// An operand of a product, by its row and its k.
    Operand,
    /// A tensor with a shape, by its last axis and all others.
    Elements,
    /// Any other elements, by their addresses.
    Addresses,
}

/// One line that multiplies by the entries of one table.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct TableUse {
    line: Pc,
    scaled: Scaled,
    /// The allocation of the table, and that of what it scales.
    allocations: [usize; 2],
}

/// The scales and the offsets that have met, each with an element that they have met in, and the widths of both.
type Pairs = (BTreeMap<[Position; 2], Position>, [u8; 2]);

#[derive(Default)]
pub(super) struct Scales {
    /// Each relation has the load of its table.
    relations: BTreeMap<TableUse, (Relation, Option<Pc>)>,
    pairs: BTreeMap<TableUse, Pairs>,
    /// Two entries that a term has been scaled by, with more terms added in between.
    rescaled: BTreeMap<TableUse, [Use; 2]>,
    /// The allocations that take part in a rotation, as the cosines and sines of RoPE do.
    rotations: BTreeSet<usize>,
    pub(super) is_incomplete: bool,
}

impl Scales {
    pub(super) fn of(plan: &Plan, recording: Recording, live: &[bool]) -> Self {
        if uses::has_scaling(recording) { uses::Finder::run(plan, recording, live) } else { Self::default() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.relations.is_empty()
    }

    /// The relation of a table, which starts empty.
    fn relation(&mut self, table: TableUse, entry_bits: i64, load: Option<Pc>) -> &mut Relation {
        &mut self.relations.entry(table).or_insert_with(|| (Relation { entry_bits, ..Relation::default() }, load)).0
    }

    fn add(&mut self, table: TableUse, bits: u8, at: [i64; 2], own: Use, load: Option<Pc>) {
        let relation = self.relation(table, bits.into(), load);
        if relation.uses.len() < MAX_USES {
            relation.add(at, own);
        } else {
            self.is_incomplete = true;
        }
    }

    fn add_pair(&mut self, table: TableUse, both: [(Position, u8); 2], element: Position) {
        let (pairs, _) = self.pairs.entry(table).or_insert_with(|| (BTreeMap::new(), both.map(|it| it.1)));
        if pairs.len() < MAX_USES {
            pairs.entry(both.map(|it| it.0)).or_insert(element);
        } else {
            self.is_incomplete = true;
        }
    }

    /// Clusters must come in order, so that the same uses are kept in every run.
    pub(super) fn absorb(&mut self, cluster: Self) {
        for (table, (relation, load)) in cluster.relations {
            let known = self.relation(table, relation.entry_bits, load);
            known.is_ambiguous |= relation.is_ambiguous;
            if known.uses.len() < MAX_USES {
                for (at, own) in relation.uses {
                    known.add(at, own);
                }
            } else {
                self.is_incomplete = true;
            }
        }
        for (table, (pairs, bits)) in cluster.pairs {
            for ([scale, offset], element) in pairs {
                self.add_pair(table, [(scale, bits[0]), (offset, bits[1])], element);
            }
        }
        for (table, uses) in cluster.rescaled {
            self.rescaled.entry(table).or_insert(uses);
        }
        self.rotations.extend(cluster.rotations);
        self.is_incomplete |= cluster.is_incomplete;
    }

    /// Two elements that share a scale or an offset and not the other, if the two tables have as many entries.
    fn unpaired(&self, grid: &Grid, table: &TableUse) -> Option<Vec<Use>> {
        let (pairs, bits) = self.pairs.get(table)?;
        let example = pairs.keys().next()?;
        let entries = |which: usize| {
            Some(8 * grid.global.near(address_of(example[which]))?.bytes / u64::from(bits[which].max(1)))
        };
        let distinct = [0, 1].map(|which| pairs.keys().map(|pair| pair[which]).collect::<BTreeSet<_>>().len());
        // Tables that follow different coordinates meet in all combinations.
        if entries(0)? != entries(1)? || 2 * pairs.len() > distinct[0] * distinct[1] {
            return None;
        }
        (0..2).find_map(|which| {
            let mut seen = BTreeMap::new();
            let (first, second) = pairs.iter().find_map(|pair| Some((seen.insert(pair.0[which], pair)?, pair)))?;
            let uses = [first, second]
                .into_iter()
                .flat_map(|(pair, &element)| pair.map(|entry| Use { entry, scaled: [element, 0] }));
            Some(uses.collect())
        })
    }

    /// `is_read` says whether the launch has read an entry.
    pub(super) fn findings(&self, grid: &Grid, is_read: impl Fn(Position) -> bool) -> Vec<(Pc, Finding)> {
        let finding = |(table, (relation, load)): (&TableUse, &(Relation, Option<Pc>))| {
            let (symptom, uses) =
                match (self.rescaled.get(table), relation.flaw(table.scaled == Scaled::Addresses, &is_read)) {
                    (Some(uses), _) => (ScaleSymptom::ScaledAgain, uses.to_vec()),
                    (_, Some(Flaw::Leap(length, uses))) => (ScaleSymptom::Leap { length }, uses.to_vec()),
                    (_, Some(Flaw::UnevenGroups(lengths, uses))) => {
                        (ScaleSymptom::UnevenGroups { lengths }, uses.to_vec())
                    }
                    (_, Some(Flaw::ScatteredGroup(uses))) => (ScaleSymptom::ScatteredGroup, uses.to_vec()),
                    (_, Some(Flaw::Crossed(uses))) => (ScaleSymptom::Crossed, uses.to_vec()),
                    (_, None) => (ScaleSymptom::Unpaired, self.unpaired(grid, table)?),
                };
            let name = |position: Position| grid.global_address(address_of(position));
            let detail = Detail::WrongScale(WrongScale {
                orders: None,
                table: grid
                    .global
                    .near(address_of(uses[0].entry))
                    .map(|it| source_name(&it.name).into())
                    .unwrap_or_default(),
                symptom,
                uses: uses
                    .iter()
                    .map(|it| ScaleUse {
                        entry: name(it.entry),
                        scaled: it.scaled.into_iter().filter(|&it| it != 0).map(name).collect(),
                    })
                    .collect(),
            });
            let mut places: Vec<_> =
                load.map(|pc| (pc, Role::ScaleLoad)).into_iter().chain([(table.line, Role::Scaling)]).collect();
            if symptom == ScaleSymptom::ScaledAgain {
                places.reverse();
            }
            let first = places.remove(0);
            Some((
                first.0,
                Finding::in_language(
                    grid.program.language,
                    detail,
                    finding_locations(grid.program, vec![first], places),
                ),
            ))
        };
        self.relations
            .iter()
            .filter(|(table, _)| !self.rotations.contains(&table.allocations[0]))
            .filter_map(finding)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TABLE: TableUse = TableUse { line: Pc(0), scaled: Scaled::Elements, allocations: [0, 1] };

    #[test]
    fn what_is_dropped_at_the_limit_leaves_the_launch_incomplete() {
        let additions: [fn(&mut Scales, usize); 2] = [
            |scales, index| scales.add(TABLE, 32, [index as i64, 0], Use { entry: 0, scaled: [0, 0] }, None),
            |scales, index| scales.add_pair(TABLE, [(index as Position, 32), (0, 32)], 0),
        ];
        for add in additions {
            // The limit is passed within one cluster, or only by two together.
            for (clusters, is_incomplete) in [([MAX_USES, 0], false), ([MAX_USES + 1, 0], true), ([MAX_USES, 1], true)]
            {
                let (mut launch, mut indices) = (Scales::default(), 0..);
                for count in clusters {
                    let mut cluster = Scales::default();
                    indices.by_ref().take(count).for_each(|index| add(&mut cluster, index));
                    launch.absorb(cluster);
                }
                assert_eq!(launch.is_incomplete, is_incomplete, "{clusters:?}");
            }
        }
    }
}
