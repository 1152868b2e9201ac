//! Seeded hard inputs for every `mma` form, the lane routes and the approximate instructions.

mod hard;
mod probes;

use std::num::NonZero;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use lanescope_isa::{Row, Type};
use lanescope_sim::detail::ComparedInstructions;
use lanescope_sim::{Comparison, Finding, Gpu};
use rand::{RngExt, SeedableRng};
use serde::Serialize;

use self::hard::Random;
use crate::compare::{Differences, Executor, MismatchCase, tolerance};
use crate::distance::Distances;
use crate::probe::Probe;
use crate::{Error, Result};

/// The number of tiles that an executor gets at once.
const BATCH: usize = 4096;

/// The settings of a run of the suite.
pub struct Suite<'a> {
    /// The GPU that the simulator imitates.
    pub gpu: &'static Gpu,
    /// The number of tiles for each instruction.
    pub tiles: usize,
    /// The seed of the inputs.
    pub seed: u64,
    /// The threads of the host; by default one for each core.
    pub threads: Option<NonZero<usize>>,
    /// This is called after each instruction, from any thread, with the total number of instructions.
    pub progress: &'a (dyn Fn(usize) + Sync),
}

/// The results of the suite on one executor.
#[derive(Serialize)]
pub struct SuiteReport {
    /// The totals.
    #[serde(flatten)]
    pub comparison: Comparison,
    /// How many of the compared elements came from an `mma`.
    pub mma_outputs: u64,
    /// The families, in the order of the table.
    pub families: Vec<Family>,
    /// A finding for each family that disagrees.
    pub findings: Vec<Finding>,
    /// A case for each finding.
    #[serde(skip)]
    pub cases: Vec<MismatchCase>,
}

/// Instructions that differ in their shapes or their modifiers.
#[derive(Default, Serialize)]
pub struct Family {
    pub name: String,
    /// The number of forms that ran.
    pub forms: usize,
    pub compared: u64,
    pub differing: u64,
    /// The forms that did not run, each with the reason.
    pub left_out: Vec<(String, String)>,
}

/// The inputs for a probe that is no `mma`. Half of the f32 are moderate, where the functions are neither constant nor
/// exact.
fn plain_tile(random: &mut Random, probe: &Probe, number: usize) -> Vec<Row> {
    let mut word = |_| match (probe.ty, number % 2) {
        (Type::F32, 0) => random.random::<u32>() & 0x807f_ffff | random.random_range(120..135) << 23,
        _ => random.random(),
    };
    (0..probe.inputs).map(|_| Row::from_fn(&mut word)).collect()
}

impl Suite<'_> {
    /// Runs the suite. Fails if the executor can run none of the instructions.
    pub fn run(&self, executor: &dyn Executor) -> Result<SuiteReport> {
        let probes = probes::all(self.gpu);
        let all_differences = self.in_parallel(probes.len(), |index| {
            let random = Random::seed_from_u64(self.seed.wrapping_mul(1 << 16).wrapping_add(index as u64));
            self.compare(executor, &probes[index].1, random).inspect(|_| (self.progress)(probes.len()))
        })?;

        let mut groups = Vec::<(Family, Differences)>::new();
        let mut total = Distances::default();
        let mut mma_outputs = 0;
        for ((name, probe), differences) in probes.into_iter().zip(all_differences) {
            let index = groups.iter().position(|group| group.0.name == name).unwrap_or(groups.len());
            groups.resize_with(groups.len().max(index + 1), Default::default);
            let (family, sum) = &mut groups[index];
            family.name = name;
            match differences {
                Err(why) => family.left_out.push((probe.name, why)),
                Ok(differences) => {
                    total.merge(differences.distances);
                    mma_outputs += probe.mma.map_or(0, |_| differences.distances.compared);
                    sum.merge(differences);
                    family.forms += 1;
                    family.compared = sum.distances.compared;
                    family.differing = sum.distances.differing();
                }
            }
        }
        let (families, sums): (Vec<_>, Vec<_>) = groups.into_iter().unzip();
        if let Some((_, why)) =
            families.iter().flat_map(|family| &family.left_out).next().filter(|_| total.compared == 0)
        {
            return Err(Error(format!("nothing was compared: {why}")));
        }
        let explain = |(family, sum): (&Family, Differences)| {
            let (_, case) = sum.first?;
            let detail = case.detail(&sum.distances, ComparedInstructions::Suite { family: family.name.to_string() });
            Some((Finding::new(detail, Vec::new()), case))
        };
        let (findings, cases): (Vec<_>, _) = families.iter().zip(sums).filter_map(explain).unzip();
        let mut comparison = total.summarize(executor.describe());
        let bound = tolerance(executor);
        let Self { gpu, tiles, seed, .. } = self;
        comparison.method =
            format!("{tiles} tiles a form from seed {seed} against {}, {}{bound}", gpu.arch, comparison.method);
        comparison.agrees = findings.is_empty();
        Ok(SuiteReport { comparison, mma_outputs, families, findings, cases })
    }

    /// Runs the jobs on plain threads. A worker of rayon's would start the next job while it waits for a launch, on the
    /// same stack.
    fn in_parallel<T: Send + Sync>(&self, jobs: usize, work: impl Fn(usize) -> Result<T> + Sync) -> Result<Vec<T>> {
        let next = AtomicUsize::new(0);
        let results = (0..jobs).map(|_| OnceLock::new()).collect::<Vec<_>>();
        let worker = || {
            for job in std::iter::repeat_with(|| next.fetch_add(1, Relaxed)).take_while(|&job| job < jobs) {
                if results[job].get_or_init(|| work(job)).is_err() {
                    next.store(jobs, Relaxed);
                }
            }
        };
        let threads = self.threads.or(std::thread::available_parallelism().ok()).map_or(1, usize::from).min(jobs);
        std::thread::scope(|scope| {
            // If a thread cannot be had, the others do its work.
            for _ in 1..threads {
                _ = std::thread::Builder::new().spawn_scoped(scope, worker);
            }
            worker();
        });
        results.into_iter().filter_map(OnceLock::into_inner).collect()
    }

    fn compare(
        &self,
        executor: &dyn Executor,
        probe: &Probe,
        mut random: Random,
    ) -> Result<std::result::Result<Differences, String>> {
        let mut sum = Differences::default();
        for first in (0..self.tiles).step_by(BATCH) {
            let tile = |number| match &probe.mma {
                Some(mma) => hard::tile(&mut random, mma, number),
                None => plain_tile(&mut random, probe, number),
            };
            let operands: Vec<_> = (first..self.tiles.min(first + BATCH)).flat_map(tile).collect();
            match Differences::of(executor, probe, self.gpu, &operands, &probe.simulate(self.gpu, &operands)?)? {
                Ok(differences) => sum.merge(differences),
                cannot => return Ok(cannot),
            }
        }
        Ok(Ok(sum))
    }
}

#[cfg(test)]
mod tests {
    use lanescope_isa::{Registers, Slot};

    use super::*;
    use crate::compare::Execution;
    use crate::probe::with_own_selectors;

    /// The simulator as another GPU.
    struct Other(&'static Gpu);

    impl Executor for Other {
        fn describe(&self) -> Comparison {
            Comparison::default()
        }

        fn execute(&self, probe: &Probe, operands: &[Row]) -> Result<Execution> {
            probe.simulate(self.0, operands).map(Execution::Results)
        }
    }

    #[test]
    fn a_probe_of_blackwell_gives_what_its_tile_computes() {
        let mut random = Random::seed_from_u64(0);
        for gpu in [&Gpu::SM_100, &Gpu::SM_120] {
            for (_, probe) in probes::all(gpu) {
                let Some(mma) = probe.mma.as_ref().filter(|mma| mma.is_tile() || mma.form().scaling.is_some()) else {
                    continue;
                };
                let tiles: Vec<_> = (0..6).map(|number| hard::tile(&mut random, mma, number)).collect();
                let direct = tiles.iter().flat_map(|tile| {
                    let mut registers = Registers(with_own_selectors(mma, tile.clone()));
                    let slots: Vec<_> = (0..tile.len() as u32).map(Slot).collect();
                    mma.run(&mut registers, &slots[..probe.outputs], &slots);
                    registers.0.into_iter().take(probe.outputs)
                });
                assert!(probe.simulate(gpu, &tiles.concat()).unwrap() == Vec::from_iter(direct), "{}", probe.name);
            }
        }
    }

    #[test]
    fn the_inputs_tell_the_generations_apart() {
        let report = Suite { gpu: &Gpu::SM_89, tiles: 14, seed: 0, threads: None, progress: &drop }
            .run(&Other(&Gpu::SM_90))
            .unwrap();
        for Family { name, differing, .. } in &report.families {
            let is_in_steps = ["f16 →", "tf32", "fp8"].iter().any(|ty| name.contains(ty));
            assert_eq!(*differing > 0, is_in_steps, "{name}");
        }
        assert!(!report.comparison.agrees && report.families.len() > 40);
    }
}
