//! The GEMMs and flash attention, with their settings.

mod attention;
mod common;
mod fault;
mod gemm;
mod hopper;
mod int4_gemm;
mod pipeline;
mod reference;
mod refusal;
mod scenario;
mod sequence;
mod setting;
mod smem;
mod softmax;
mod staging;

pub use fault::Fault;
use lanescope_sim::Gpu;
pub use reference::Reference;
pub use scenario::Scenario;
pub use setting::Setting;

use self::attention::Attention;
use self::common::{CommonSettings, Form, Major};
use self::fault::FaultInjector;
use self::gemm::Gemm;
use self::int4_gemm::Int4Gemm;
use self::refusal::{Change, Checked, refuse_with};
use self::setting::Field;
use crate::builder::Program;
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
#[derive(Clone, Debug)]
pub struct Design {
    problem: Problem,
    common: CommonSettings,
    /// The settings that were given a value. The defaults of the others follow those.
    given: Vec<&'static str>,
}

impl PartialEq for Design {
    fn eq(&self, other: &Self) -> bool {
        self.problem == other.problem && self.common == other.common
    }
}

#[derive(Clone, Debug, PartialEq)]
enum Problem {
    Gemm(Gemm),
    Int4Gemm(Int4Gemm),
    Attention(Attention),
}

/// What a kernel is built from, beside its problem.
struct Context<'a> {
    common: &'a CommonSettings,
    injector: FaultInjector,
    /// The GPU whose shared memory the kernel has to fit.
    gpu: Option<&'a Gpu>,
}

impl Context<'_> {
    /// Refuses tiles that exceed shared memory even if they lie densely. The sizes are in bits: of what is there once,
    /// and of one stage.
    fn require_room(&self, once: i64, stage: i64) -> Checked<()> {
        self.require_shared_bytes((once + stage * self.common.stages) / 8, stage / 8, "at least ")
    }

    fn require_shared_bytes(&self, bytes: i64, stage_bytes: i64, qualifier: &str) -> Checked<()> {
        let Some(Gpu { shared_bytes, arch, .. }) = self.gpu.filter(|gpu| bytes > gpu.shared_bytes.into()) else {
            return Ok(());
        };
        let stages = self.common.stages;
        let fewer = stages - common::tile_count(bytes - i64::from(*shared_bytes), stage_bytes);
        refuse_with!(
            [Change::set("stages", fewer), Change::Halve("tile")],
            "too much shared memory: with `stages` at {stages} the tiles take {qualifier}{bytes} bytes, and a block can have \
             {shared_bytes} on {arch}"
        )
    }
}

impl Design {
    fn new(problem: Problem, warps: [i64; 3]) -> Self {
        Self { problem, common: CommonSettings::new(warps), given: Vec::new() }
    }

    /// `C = A · B`: 2×2 warps on a 32×32×16 tiled MMA, with a block tile of 128×128×64.
    pub fn gemm() -> Self {
        Self::new(Problem::Gemm(Gemm::default()), [2, 2, 1])
    }

    /// `C = A · Wᵀ` for int4 weights with a scale for each 128: 1×4 warps, with a block tile of 64×128×64.
    pub fn int4_gemm() -> Self {
        Self::new(Problem::Int4Gemm(Int4Gemm::default()), [1, 4, 1])
    }

    /// Flash attention, forward: 4×1×1 warps on a 64×16×16 tiled MMA, with tiles of 64×64.
    pub fn flash_attention() -> Self {
        Self::new(Problem::Attention(Attention::default()), [4, 1, 1])
    }

    fn fields(&mut self) -> Vec<(&'static str, &'static str, Field<'_>)> {
        let CommonSettings { form, ty, warps, stages, smem, fault, seed } = &mut self.common;
        let form = ("form", "ampere (cp.async and mma) or hopper (tensor copies and wgmma)", Field::Form(form));
        let mut fields = match &mut self.problem {
            Problem::Gemm(Gemm { extents: [m, n, k], majors: [a, b], tile, cluster, persistent, scale_block }) => vec![
                form,
                ("m", "Rows of A and C", Field::Count(m)),
                ("n", "Columns of B and C", Field::Count(n)),
                ("k", "The extent that is summed over", Field::Count(k)),
                ("dtype", "Of A and B: f16, bf16, tf32, int8, e4m3 (also called fp8) or e5m2", Field::Type(ty)),
                ("a-major", "The contiguous axis of A: k (row) or m (col)", Field::Major(a, "m", "row")),
                ("b-major", "The contiguous axis of B: n (row) or k (col)", Field::Major(b, "n", "col")),
                (
                    "scale-block",
                    "Hopper, fp8: scale A in blocks of 1×this, and B in squares",
                    Field::Optional(scale_block),
                ),
                ("tile", "A block's tile in M, N and K", Field::Shape(tile, 3)),
                ("cluster", "Hopper: blocks along M and N that share tiles by multicast", Field::Cluster(cluster)),
                ("persistent", "Hopper: the most blocks, which take tiles in turn", Field::Optional(persistent)),
            ],
            Problem::Int4Gemm(Int4Gemm { extents: [m, n, k], group, tile }) => vec![
                ("m", "Rows of A and C", Field::Count(m)),
                ("n", "Rows of the weights, and columns of C", Field::Count(n)),
                ("k", "The extent that is summed over: a multiple of 32", Field::Count(k)),
                ("group", "The weights along k that share a scale: a multiple of 32", Field::Count(group)),
                ("dtype", "Of A and the scales: f16 or bf16", Field::Type(ty)),
                ("tile", "A block's tile in M, N and K", Field::Shape(tile, 3)),
            ],
            Problem::Attention(Attention {
                length,
                lengths,
                heads,
                key_heads,
                head_size,
                is_causal,
                window,
                tile,
                takes_turns,
            }) => vec![
                form,
                ("seq", "The number of queries, and of keys", Field::Count(length)),
                ("lengths", "Sequences that lie one after another, as in 100+37+256", Field::Lengths(lengths)),
                ("heads", "The number of heads", Field::Count(heads)),
                ("kv-heads", "The heads of K and V, if groups of heads share them", Field::Optional(key_heads)),
                ("head-dim", "The size of a head: a multiple of 16, such as 64 or 128", Field::Count(head_size)),
                ("causal", "Whether a query sees only the keys up to its own place", Field::Switch(is_causal)),
                ("window", "A query sees only the keys fewer than this many places away", Field::Optional(window)),
                ("dtype", "Of Q, K, V and O: f16 or bf16", Field::Type(ty)),
                ("tile", "A block's queries, and the keys of one step", Field::Shape(tile, 2)),
                ("overlap", "Hopper: with `pingpong`, warpgroups take turns at products", Field::Overlap(takes_turns)),
            ],
        };
        fields.extend([
            ("warps", "A block's warps along M, N and K", Field::Shape(warps, 1)),
            ("stages", "Tiles in shared memory at once", Field::Count(stages)),
            ("smem", "Their layout: plain, padded, swizzled, 16B to 128B, a swizzle, or a layout", Field::Smem(smem)),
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
    ///
    /// The order does not matter: a setting that was never given has the default that goes with the others.
    pub fn with(mut self, name: &str, value: impl ToString) -> Result<Self> {
        let value = value.to_string();
        let fields = self.fields();
        let names: Vec<_> = fields.iter().map(|(name, ..)| *name).collect();
        let Some((name, _, field)) = fields.into_iter().find(|(known, ..)| *known == name) else {
            refuse!("there is no setting `{name}`; there are {}", names.join(", "))
        };
        field.set(value.trim()).or_else(|why| refuse!("`{name}` cannot be `{value}`: {why}"))?;
        if !self.given.contains(&name) {
            self.given.push(name);
        }
        self.follow_defaults();
        Ok(self)
    }

    /// Sets the defaults that depend on other settings.
    fn follow_defaults(&mut self) {
        fn default<T>(given: &[&str], name: &str, field: &mut T, value: T) {
            if !given.contains(&name) {
                *field = value;
            }
        }
        let Self { problem, common, given } = self;
        let is_hopper = common.form == Form::Hopper;
        let (rows, ampere) = match problem {
            Problem::Int4Gemm(_) => return,
            Problem::Gemm(gemm) => {
                default(given, "b-major", &mut gemm.majors[1], if is_hopper { Major::K } else { Major::Mn });
                default(given, "persistent", &mut gemm.persistent, is_hopper.then_some(hopper::MULTIPROCESSORS));
                default(given, "stages", &mut common.stages, if is_hopper { 3 } else { 2 });
                (gemm.tile[0], Self::gemm())
            }
            Problem::Attention(attention) => {
                let total = attention.lengths.iter().copied().reduce(i64::saturating_add);
                default(given, "seq", &mut attention.length, total.unwrap_or(Attention::default().length));
                default(given, "tile", &mut attention.tile, if is_hopper { [128, 64] } else { [64, 64] });
                default(given, "overlap", &mut attention.takes_turns, is_hopper);
                (attention.tile[0], Self::flash_attention())
            }
        };
        let warps = if is_hopper { hopper::default_warps(rows) } else { ampere.common.warps };
        default(given, "warps", &mut common.warps, warps);
    }

    /// The flags that make this design of `other`, from which it came by [`with`](Self::with).
    fn changes_from(&self, other: &Self) -> Vec<String> {
        let pairs = self.settings().into_iter().zip(other.settings());
        let is_new = |name| !other.given.contains(&name);
        let changed = pairs.filter(|(own, old)| self.given.contains(&own.name) && (own != old || is_new(own.name)));
        changed.map(|(Setting { name, value, .. }, _)| format!("--{name} {value}")).collect()
    }

    /// The mistakes that can be planted in this kind and form of kernel, with the features that it has.
    pub fn faults(&self) -> Vec<&'static Fault> {
        fault::of(&self.problem, self.common.form)
    }

    /// The kernel, or the reason why there is none and the nearest settings for which there is one.
    ///
    /// Whether Ampere's form fits a GPU's shared memory shows at its launch, or with [`build_for`](Self::build_for).
    pub fn build(&self) -> Result<Scenario> {
        self.build_within(None)
    }

    /// [`build`](Self::build), for a kernel that this GPU can run.
    pub fn build_for(&self, gpu: &Gpu) -> Result<Scenario> {
        self.build_within(Some(gpu))
    }

    fn build_within(&self, gpu: Option<&Gpu>) -> Result<Scenario> {
        let program = self.program(gpu).map_err(|refusal| refusal.explain(self, |other| other.program(gpu)))?;
        Ok(Scenario { design: self.clone(), program, threads: None })
    }

    fn program(&self, gpu: Option<&Gpu>) -> Checked<Program> {
        let common = &self.common;
        let gpu = gpu.or((common.form == Form::Hopper).then_some(&Gpu::SM_90));
        if let Some(Gpu { arch, .. }) = gpu.filter(|gpu| common.form == Form::Hopper && gpu.arch != Gpu::SM_90.arch) {
            refuse_with!([Change::set("form", "ampere")], "Hopper's form runs only on sm_90, and not on {arch}");
        }
        let context = Context { common, injector: FaultInjector::new(common.fault, &self.faults()), gpu };
        let program = match &self.problem {
            Problem::Gemm(gemm) => gemm.build(&context),
            Problem::Int4Gemm(gemm) => gemm.build(&context),
            Problem::Attention(attention) => attention.build(&context),
        }?;
        let bytes = program.shared.into();
        context.require_shared_bytes(bytes, bytes / common.stages, "")?;
        context.injector.require_planted(common.form)?;
        Ok(program)
    }
}
