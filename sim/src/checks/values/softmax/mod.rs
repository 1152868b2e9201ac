//! `wrong-softmax`: quotients whose weights have different bases, or whose divisors have the wrong scores.

mod analysis;
mod state;
mod states;

use std::collections::BTreeMap;

use lanescope_isa::Pc;
use rustc_hash::{FxHashMap, FxHashSet};

use self::analysis::{Analysis, Weight};
use self::state::{State, differ};
use self::states::States;
use super::tape::Recording;
use crate::Finding;
use crate::detail::{Role, SoftmaxSymptom};
use crate::machine::Grid;

/// A weight that is so many powers of two below the largest of its sum may be lost to underflow.
const NEGLIGIBLE: f32 = 20.0;
/// The most scores that are listed in one cluster, and that are remembered of all.
const MAX_SCORES: usize = 1 << 21;

/// A divisor with the weights that it has, and the ids of those in its dividends.
struct Divisor {
    weights: Vec<Weight>,
    counts: FxHashMap<u64, u32>,
    highest: f32,
    divided: FxHashSet<u64>,
    /// Its own cell, and that of its first quotient.
    cells: [usize; 2],
}

/// A finding that stands if one of some scores turns up with another divisor.
struct Conditional {
    /// The ids of the divisor that has the scores, which must then be in the dividends of another. Without it, they are
    /// missing from a divisor, and must be in another.
    divisor: Option<u64>,
    scores: Vec<u64>,
    pc: Pc,
    finding: Finding,
}

/// What the clusters' divisors have to do with each other.
#[derive(Default)]
pub(super) struct Softmaxes {
    /// For each score of a dividend, the ids of a divisor that has it. There is a second if it has several.
    owners: FxHashMap<u64, [u64; 2]>,
    /// The scores of all divisors, in a kernel without exponentials.
    summed: FxHashSet<u64>,
    conditionals: Vec<Conditional>,
    pub(super) has_quotients: bool,
    pub(super) is_incomplete: bool,
}

impl Softmaxes {
    /// Analyses one cluster. Without exponentials, the results of products are the weights.
    pub(super) fn of(
        grid: &Grid,
        recording: Recording,
        live: &[bool],
        has_exponentials: bool,
        findings: &mut Vec<(Pc, Finding)>,
    ) -> Self {
        let mut this = Self::default();
        let Some(states) = States::of(recording, live, !has_exponentials) else {
            return Self { is_incomplete: true, ..this };
        };
        let mut analysis = Analysis { grid, states, listed: 0 };
        let mut counted = vec![false; recording.cells()];
        let mut has_clash = false;
        for cell in recording.tape.outputs.iter().filter_map(|output| recording.cell_of(output.origin)) {
            let State::Quotient(weights) = analysis.states.at(cell) else { continue };
            counted[cell] = true;
            this.has_quotients = true;
            if !has_clash && (weights.clash != 0 || weights.bases.iter().any(|&base| differ(base, [0.0; 2]))) {
                has_clash = true;
                findings.push(analysis.different_bases(weights, analysis.last_division(cell)));
            }
        }
        // No later factor can mend a sum of weights with different bases, whatever becomes of its quotient.
        let clashing = |cell: usize| match analysis.states.at(cell) {
            State::Quotient(weights) if weights.clash != 0 && analysis.division(cell).is_some() => {
                Some((weights, cell))
            }
            _ => None,
        };
        if let Some((weights, cell)) = (0..counted.len()).filter(|&cell| !has_clash && live[cell]).find_map(clashing) {
            has_clash = true;
            findings.push(analysis.different_bases(weights, cell));
        }
        if this.has_quotients {
            recording
                .close_backwards(&mut counted, |input| matches!(analysis.states.value(input).0, State::Quotient(_)));
            let wrong_scores = this.compare_scores(&mut analysis, &counted);
            // A divisor of other scores has another base too, so that is the cause.
            if let Some(finding) = wrong_scores {
                findings.truncate(findings.len() - usize::from(has_clash));
                findings.push(finding);
            }
            this.is_incomplete |= analysis.listed >= MAX_SCORES;
        }
        this
    }

    /// Compares the scores of each dividend with those of its divisor, in the `counted` cells.
    fn compare_scores(&mut self, analysis: &mut Analysis, counted: &[bool]) -> Option<(Pc, Finding)> {
        let mut divisors = BTreeMap::<u64, Divisor>::new();
        let mut compared = FxHashSet::default();
        for cell in (0..counted.len()).filter(|&cell| counted[cell]) {
            let Some([top, bottom]) = analysis.division(cell) else { continue };
            let ids = [top, bottom].map(|cell| analysis.weights_at(cell).ids);
            if !compared.insert(ids) {
                continue;
            }
            let divisor = divisors.entry(ids[1]).or_insert_with(|| {
                let weights = analysis.weights(bottom);
                let highest = weights.iter().map(|weight| weight.score).fold(f32::MIN, f32::max);
                Divisor {
                    counts: counts(&weights),
                    weights,
                    highest,
                    divided: FxHashSet::default(),
                    cells: [bottom, cell],
                }
            });
            let dividend = if ids[0] == ids[1] { divisor.weights.clone() } else { analysis.weights(top) };
            if analysis.listed >= MAX_SCORES {
                return None;
            }
            let places = [(bottom, Role::Sum), (cell, Role::Division)];
            let missing: Vec<_> = dividend
                .iter()
                .filter(|it| !divisor.counts.contains_key(&it.id) && it.score > divisor.highest - NEGLIGIBLE)
                .collect();
            if let Some(first) = missing.first() {
                let symptom = SoftmaxSymptom::MissingScores {
                    missing: missing.len(),
                    of: dividend.len(),
                    in_divisor: divisor.weights.len(),
                };
                // A divisor with none of the scores is the wrong one, and otherwise it is short.
                let places = if missing.len() == dividend.len() && dividend.len() > 1 {
                    [places[1].clone(), places[0].clone()]
                } else {
                    places.clone()
                };
                let (pc, finding) = analysis.finding(symptom, Some(first.cell), &places);
                if !analysis.states.is_plain {
                    return Some((pc, finding));
                }
                self.conditionals.push(Conditional {
                    divisor: None,
                    scores: missing.iter().map(|it| it.id).collect(),
                    pc,
                    finding,
                });
            }
            let own_counts = counts(&dividend);
            let usual = dividend.first().map(|first| own_counts[&first.id]);
            let is_twice = |weight: &&Weight| {
                let copies = |all: &[Weight]| {
                    all.iter().filter(|it| it.id == weight.id && (it.score - weight.score).abs() < 1e-3).count()
                };
                let is_uneven =
                    Some(own_counts[&weight.id]) != usual && own_counts[&weight.id] > 1 && copies(&dividend) > 1;
                let is_more =
                    divisor.counts.get(&weight.id).is_some_and(|&count| count > 1) && copies(&divisor.weights) > 1;
                !weight.is_gathered && (is_uneven || is_more)
            };
            if let Some(weight) = dividend.iter().find(is_twice) {
                return Some(analysis.finding(SoftmaxSymptom::RepeatedScore, Some(weight.cell), &places));
            }
            divisor
                .divided
                .extend(dividend.iter().map(|weight| weight.id).filter(|id| divisor.counts.contains_key(id)));
        }
        for (ids, divisor) in divisors {
            for &score in &divisor.divided {
                self.add_owner(score, ids);
            }
            self.summed.extend(divisor.counts.keys().filter(|_| analysis.states.is_plain));
            let foreign: Vec<_> = divisor.weights.iter().filter(|it| !divisor.divided.contains(&it.id)).collect();
            if let Some(first) = foreign.first() {
                let symptom = SoftmaxSymptom::ForeignScores { foreign: foreign.len(), of: divisor.weights.len() };
                let places =
                    [(divisor.cells[0], Role::Sum), (first.cell, Role::Weight), (divisor.cells[1], Role::Division)];
                let (pc, finding) = analysis.finding(symptom, Some(first.cell), &places);
                self.conditionals.push(Conditional {
                    divisor: Some(ids),
                    scores: foreign.iter().map(|it| it.id).collect(),
                    pc,
                    finding,
                });
            }
        }
        None
    }

    fn add_owner(&mut self, score: u64, divisor: u64) {
        if self.owners.len() < MAX_SCORES {
            let owners = self.owners.entry(score).or_insert([divisor; 2]);
            if owners[0] != divisor {
                owners[1] = divisor;
            }
        } else {
            self.is_incomplete = true;
        }
    }

    pub(super) fn absorb(&mut self, cluster: Self) {
        for (score, owners) in cluster.owners {
            self.add_owner(score, owners[0]);
            self.add_owner(score, owners[1]);
        }
        if self.summed.len() < MAX_SCORES {
            self.summed.extend(cluster.summed);
        } else {
            self.is_incomplete = true;
        }
        self.conditionals.extend(cluster.conditionals);
        self.has_quotients |= cluster.has_quotients;
        self.is_incomplete |= cluster.is_incomplete;
    }

    /// The findings for divisors with scores that belong to another.
    pub(super) fn findings(self) -> impl Iterator<Item = (Pc, Finding)> {
        let stands = move |it: &Conditional| {
            it.scores.iter().any(|score| match it.divisor {
                Some(divisor) => self.owners.get(score).is_some_and(|owners| !owners.contains(&divisor)),
                None => self.summed.contains(score),
            })
        };
        self.conditionals.into_iter().filter(stands).map(|conditional| (conditional.pc, conditional.finding))
    }
}

fn counts(weights: &[Weight]) -> FxHashMap<u64, u32> {
    let mut counts = FxHashMap::default();
    for weight in weights {
        *counts.entry(weight.id).or_default() += 1;
    }
    counts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_score_beyond_the_limit_leaves_the_launch_incomplete() {
        let clusters: [fn(std::ops::Range<u64>) -> Softmaxes; 2] = [
            |scores| Softmaxes { summed: scores.collect(), ..Softmaxes::default() },
            |scores| Softmaxes { owners: scores.map(|score| (score, [0; 2])).collect(), ..Softmaxes::default() },
        ];
        let limit = MAX_SCORES as u64;
        for cluster in clusters {
            let mut launch = Softmaxes::default();
            launch.absorb(cluster(0..limit - 1));
            assert!(!launch.is_incomplete);
            launch.absorb(cluster(limit - 1..limit));
            launch.absorb(cluster(limit..limit + 1));
            assert!(launch.is_incomplete);
        }
    }
}
