//! GEMM and flash attention, with their settings.

mod attention;
mod common;
mod fault;
mod gemm;
mod pipeline;
mod reference;
mod scenario;
mod setting;
mod smem;
mod staging;

pub use fault::Fault;
pub use reference::Reference;
pub use scenario::Scenario;
pub use setting::Setting;

use self::attention::Attention;
use self::common::CommonSettings;
use self::fault::{FaultInjector, WRONG_SCORE_REPACK};
use self::gemm::Gemm;
use self::setting::Field;
use crate::{Result, refuse};

/// A kind of kernel, and a value for each of its settings.
///
/// ```
/// use lanescope_scenarios::Design;
/// use lanescope_sim::{Gpu, Kind, Options};
///
/// let design = Design::gemm().with("m", 100)?.with("k", 64)?.with("smem", "plain")?;
/// let report = design.build()?.run(&Gpu::SM_90, &Options::default())?;
/// assert!(!report.has_errors());
/// assert_eq!(report.findings[0].kind, Kind::BankConflict);
/// # Ok::<(), lanescope_scenarios::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Design {
    problem: Problem,
    common: CommonSettings,
}

#[derive(Clone, Debug, PartialEq)]
enum Problem {
    Gemm(Gemm),
    Attention(Attention),
}

impl Design {
    /// `C = A · B`: 2×2 warps on a 32×32×16 tiled MMA, with a block tile of 128×128×64.
    pub fn gemm() -> Self {
        Self { problem: Problem::Gemm(Gemm::default()), common: CommonSettings::new([2, 2, 1]) }
    }

    /// Flash attention, forward: 4×1×1 warps on a 64×16×16 tiled MMA, with tiles of 64×64.
    pub fn flash_attention() -> Self {
        Self { problem: Problem::Attention(Attention::default()), common: CommonSettings::new([4, 1, 1]) }
    }

    fn fields(&mut self) -> Vec<(&'static str, &'static str, Field<'_>)> {
        let CommonSettings { ty, warps, stages, smem, fault, seed } = &mut self.common;
        let mut fields = match &mut self.problem {
            Problem::Gemm(Gemm { extents: [m, n, k], majors: [a, b], tile }) => vec![
                ("m", "Rows of A and C", Field::Count(m)),
                ("n", "Columns of B and C", Field::Count(n)),
                ("k", "The extent that is summed over", Field::Count(k)),
                ("dtype", "Of A and B: f16, bf16, tf32, int8, e4m3 (also called fp8) or e5m2", Field::Type(ty)),
                ("a-major", "The contiguous axis of A: k (row) or m (col)", Field::Major(a, "m", "row")),
                ("b-major", "The contiguous axis of B: n (row) or k (col)", Field::Major(b, "n", "col")),
                ("tile", "A block's tile in M, N and K", Field::Shape(tile, 3)),
            ],
            Problem::Attention(Attention { length, heads, head_size, is_causal, tile }) => vec![
                ("seq", "The number of queries, and of keys", Field::Count(length)),
                ("heads", "The number of heads", Field::Count(heads)),
                ("head-dim", "The size of a head: a multiple of 16, such as 64 or 128", Field::Count(head_size)),
                ("causal", "Whether a query sees only the keys up to its own place", Field::Switch(is_causal)),
                ("dtype", "Of Q, K, V and O: f16 or bf16", Field::Type(ty)),
                ("tile", "A block's queries, and the keys of one step", Field::Shape(tile, 2)),
            ],
        };
        fields.extend([
            ("warps", "A block's warps along M, N and K", Field::Shape(warps, 1)),
            ("stages", "Tiles in shared memory at once", Field::Count(stages)),
            ("smem", "Their layout: plain, padded, swizzled, a swizzle, or a layout to repeat", Field::Smem(smem)),
            ("fault", "A mistake to plant", Field::Fault(fault)),
            ("seed", "Of the random inputs", Field::Seed(seed)),
        ]);
        fields
    }

    /// Each setting, with its value.
    pub fn settings(&self) -> Vec<Setting> {
        let setting = |(name, about, field): (_, _, Field)| Setting { name, about, value: field.text() };
        self.clone().fields().into_iter().map(setting).collect()
    }

    /// The design with another value for one setting. Whether the settings go together shows in [`build`](Self::build).
    pub fn with(mut self, name: &str, value: impl ToString) -> Result<Self> {
        let value = value.to_string();
        let fields = self.fields();
        let names: Vec<_> = fields.iter().map(|(name, ..)| *name).collect();
        let Some((.., field)) = fields.into_iter().find(|(known, ..)| *known == name) else {
            refuse!("there is no setting `{name}`; there are {}", names.join(", "))
        };
        field.set(value.trim()).or_else(|why| refuse!("`{name}` cannot be `{value}`: {why}"))?;
        Ok(self)
    }

    /// The mistakes that can be planted in this kind of kernel.
    pub fn faults(&self) -> Vec<&'static Fault> {
        let has_scores = matches!(self.problem, Problem::Attention(_));
        fault::ALL.into_iter().filter(|&fault| has_scores || *fault != WRONG_SCORE_REPACK).collect()
    }

    /// The kernel, or the reason why there is none.
    pub fn build(&self) -> Result<Scenario> {
        let injector = FaultInjector::new(self.common.fault);
        let program = match &self.problem {
            Problem::Gemm(gemm) => gemm.build(&self.common, &injector),
            Problem::Attention(attention) => attention.build(&self.common, &injector),
        }?;
        injector.require_planted()?;
        Ok(Scenario { design: self.clone(), program })
    }
}
