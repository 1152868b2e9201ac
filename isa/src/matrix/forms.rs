//! The forms of the matrix product: which exist, how each adds, and what it is called.

use std::fmt;

use lanescope_layout::atom::{Major, MmaAtom, Shape};

use super::operands::scales::Scaling;
use crate::decode::Unavailable;
use crate::float::Rounding;
use crate::gpu::{Accumulation, Fp8, Gpu};
use crate::scalar::float::ROUNDINGS;
use crate::types::Type::{self, *};

/// What the instruction's modifiers say.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Form {
    /// The instruction that this is a form of.
    pub kind: Kind,
    /// M, N and K.
    pub shape: Shape,
    pub(crate) majors: (Major, Major),
    /// The types of the elements.
    pub types: Types,
    /// The rounding of an f64 form.
    pub(crate) rounding: Rounding,
    /// Whether an integer form saturates.
    pub saturate: bool,
    /// Whether a form on bits has `.xor` in place of `.and`.
    pub xor: bool,
    /// The block scales, if it has any.
    pub scaling: Option<Scaling>,
}

/// The instructions that multiply matrices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// `mma.sync`
    Dense,
    /// `mma.sp`
    Sparse {
        /// Which lanes of each four hold the metadata.
        selector: usize,
    },
    /// `wmma.mma`
    Wmma,
    /// One warp's m16n8 tile of a `wgmma.mma_async`.
    Warpgroup {
        /// For a sparse form, which lanes of each four hold the metadata.
        selector: Option<usize>,
    },
    /// An m16n8 tile of a `tcgen05.mma`.
    TensorCore {
        /// Whether A is sparse.
        is_sparse: bool,
    },
}

impl Kind {
    /// For a sparse form, which lanes of each four hold the metadata.
    pub fn selector(self) -> Option<usize> {
        match self {
            Self::Sparse { selector } => Some(selector),
            Self::Warpgroup { selector } => selector,
            Self::TensorCore { is_sparse } => is_sparse.then_some(0),
            Self::Dense | Self::Wmma => None,
        }
    }
}

/// The types of the four matrices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Types {
    pub d: Type,
    pub a: Type,
    pub b: Type,
    pub c: Type,
}

/// How the products of one output are added.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sum {
    /// The products are added in steps with k ascending, each result being the next one's C.
    Steps(Accumulation),
    /// The fp8 values are added as f16: a step over k mod 4 < 2 from zero, one over the rest, and an IEEE addition of
    /// C.
    WidenedFp8(Accumulation),
    /// Block-scaled e2m1: the products are added exactly in groups, and one step adds the scaled sums of those.
    Groups,
    /// `m8n8k4` on f16, which runs without tensor cores in IEEE f32.
    Emulated,
    /// A chain of f64 fused multiply-adds with k ascending.
    Chain,
    /// Integers, without any rounding.
    Exact,
}

impl Form {
    /// The types that A and B can have without a `.kind`.
    pub(crate) const INPUTS: &[Type] = &[F16, Bf16, Tf32, F64, E4m3, E5m2, S8, U8, S4, U4, B1];
    /// The types of `.kind::f8f6f4` and `.kind::mxf8f6f4`.
    pub(crate) const BYTES: &[Type] = &[E4m3, E5m2, E3m2, E2m3, PaddedE2m1];
    /// The types that C and D can have.
    pub(crate) const ACCUMULATORS: &[Type] = &[F32, F16, F64, S32];

    /// The `.row.col` form with no other modifier.
    pub(crate) fn plain(kind: Kind, shape: Shape, types: Types) -> Self {
        let majors = (Major::Row, Major::Col);
        Self { kind, shape, majors, types, rounding: Rounding::Nearest, saturate: false, xor: false, scaling: None }
    }

    /// Every form of a tile of a `tcgen05.mma` that can be run on a GPU.
    pub fn of_tensor_cores(gpu: &Gpu) -> Vec<Self> {
        crate::op::TensorProduct::all_forms().map(|it| it.1).filter(|_| gpu.has_tensor_memory()).collect()
    }

    /// Every form with operands in registers that can be run on a GPU. A `wmma` counts once, since its layouts change
    /// only how it is loaded.
    pub fn all(gpu: &Gpu) -> Vec<Self> {
        /// Replaces each form by its variants: one for each of `values` that `with` accepts.
        fn vary<T: Copy>(forms: Vec<Form>, values: &[T], with: impl Fn(Form, T) -> Option<Form>) -> Vec<Form> {
            forms
                .iter()
                .flat_map(|&form| values.iter().map(move |&value| (form, value)))
                .filter_map(|(form, value)| with(form, value))
                .collect()
        }
        let majors = [Major::Row, Major::Col];
        let kinds = [Kind::Dense, Kind::Wmma].into_iter().chain((0..4).map(|selector| Kind::Sparse { selector }));
        let kinds = kinds.chain([None, Some(0), Some(1)].map(|selector| Kind::Warpgroup { selector }));
        let first = |kind| Self::plain(kind, Shape::new(16, 8, 16), Types { d: F32, a: F16, b: F16, c: F32 });
        let typed = |form, types| Some(Self { types, ..form });
        let shaped = |form, shape| Some(Self { shape, ..form });
        let mut all = kinds.map(first).collect();
        let scalings = [(Ue8m0, 1), (Ue8m0, 2), (Ue4m3, 4)].map(|(ty, blocks)| Some(Scaling { ty, blocks }));
        all = vary(all, &[&[None][..], &scalings].concat(), |form, scaling| {
            let can_scale = matches!(form.kind, Kind::Dense | Kind::Sparse { selector: 0 }) && gpu.capability() == 120;
            (can_scale || scaling.is_none()).then_some(Self { scaling, ..form })
        });
        let inputs = &[Self::INPUTS, &[E3m2, E2m3, PaddedE2m1, E2m1]].concat();
        all = vary(all, inputs, |form, a| typed(form, Types { a, ..form.types }));
        all = vary(all, inputs, |form, b| {
            typed(form, Types { b, ..form.types }).filter(|_| b.bits() == form.types.a.bits())
        });
        all = vary(all, Self::ACCUMULATORS, |form, d| typed(form, Types { d, ..form.types }));
        all = vary(all, Self::ACCUMULATORS, |form, c| typed(form, Types { c, ..form.types }));
        all =
            vary(all, &[(8, 8), (16, 8), (16, 16), (32, 8), (8, 32)], |form, (m, n)| shaped(form, Shape::new(m, n, 0)));
        all = vary(all, &[4, 8, 16, 32, 64, 128, 256], |form, k| {
            shaped(form, Shape::new(form.shape.m, form.shape.n, k))
                .filter(|form| form.sum(gpu).is_ok() && form.atom(form.types.c).is_some())
        });
        all = vary(all, &majors.map(|a| majors.map(|b| (a, b))).concat(), |form, majors| {
            (form.has_quad_pairs() || majors == form.majors).then_some(Self { majors, ..form })
        });
        all = vary(all, ROUNDINGS, |form, (_, rounding)| {
            (form.types.a == F64 || rounding == form.rounding).then_some(Self { rounding, ..form })
        });
        all = vary(all, &[false, true], |form, on| match form.types {
            Types { a: B1, .. } => Some(Self { xor: on, ..form }).filter(|form| form.sum(gpu).is_ok()),
            Types { d: S32, .. } => Some(Self { saturate: on, ..form }),
            _ => (!on).then_some(form),
        });
        let unavailable = Unavailable::on(gpu, true);
        all.retain(|form| {
            let name = form.to_string();
            let words: Vec<_> = name.split('.').collect();
            unavailable.find(words[0], &words[1..]).is_none()
        });
        all
    }

    /// The `.kind` and its scales, for a form that needs one.
    fn kind_modifiers(&self) -> String {
        match self.scaling {
            Some(Scaling { blocks, .. }) if self.types.a == E2m1 => {
                format!(".kind::mxf4nvf4.block_scale.scale_vec::{blocks}X")
            }
            Some(_) => ".kind::mxf8f6f4.block_scale.scale_vec::1X".into(),
            None if self.has_kind() => ".kind::f8f6f4".into(),
            None => String::new(),
        }
    }

    /// The sum of a form that only sm_120 has.
    fn sum_with_kind(&self, gpu: &Gpu) -> Option<Sum> {
        let Types { d, a, b, c } = self.types;
        let stored_bits = (self.shape.k * a.bits() as usize) >> usize::from(self.kind != Kind::Dense);
        let Fp8::Native(accumulation) = gpu.fp8 else { return None };
        let has_bytes = Self::BYTES.contains(&a) && Self::BYTES.contains(&b);
        let sum = match (self.scaling.map(|it| (it.ty, it.blocks)), d) {
            (None, F16 | F32) | (Some((Ue8m0, 1)), F32) if has_bytes => Sum::Steps(accumulation),
            (Some((Ue8m0, 2) | (Ue4m3, 4)), F32) if (a, b) == (E2m1, E2m1) => Sum::Groups,
            _ => return None,
        };
        let is_mma = matches!(self.kind, Kind::Dense | Kind::Sparse { .. });
        (gpu.capability() == 120 && is_mma && c == d && (self.shape.m, stored_bits) == (16, 256)).then_some(sum)
    }

    /// The sum of a tile of a `tcgen05.mma`, whose types its instruction descriptor has checked.
    fn sum_of_tensor_core(&self, gpu: &Gpu) -> Sum {
        match self.types.a {
            F16 | Bf16 => Sum::Steps(gpu.halves),
            Tf32 => Sum::Steps(gpu.tf32),
            S8 | U8 => Sum::Exact,
            E2m1 => Sum::Groups,
            _ => Sum::Steps(Accumulation { products: 32, ..gpu.halves }),
        }
    }

    /// Whether it is an `mma` with a `.kind`, which only sm_120 knows, or has the types of one.
    pub fn has_kind(&self) -> bool {
        let is_narrow = |ty| matches!(ty, E3m2 | E2m3 | PaddedE2m1 | E2m1);
        let Types { d, a, b, .. } = self.types;
        let is_sparse_in_f16 = matches!((self.kind, a, d), (Kind::Sparse { .. }, E4m3 | E5m2, F16));
        self.scaling.is_some() || is_narrow(a) || is_narrow(b) || is_sparse_in_f16
    }

    fn has_quad_pairs(&self) -> bool {
        self.kind == Kind::Dense && self.types.a == F16 && self.shape == Shape::new(8, 8, 4)
    }

    /// The atom that gives the fragments, for an accumulator of that type.
    pub(super) fn atom(&self, accumulator: Type) -> Option<MmaAtom> {
        let shape = self.shape;
        let bits = self.types.a.bits() as usize;
        let atom = match self.kind {
            _ if self.has_quad_pairs() => {
                MmaAtom::quad_pairs(self.majors.0, self.majors.1, accumulator.bits() as usize)
            }
            Kind::Wmma if bits >= 8 => MmaAtom::wmma(shape, bits, self.types.a == F16),
            _ if self.majors != (Major::Row, Major::Col) => None,
            Kind::Wmma => MmaAtom::wmma(shape, bits, false),
            Kind::Dense | Kind::TensorCore { is_sparse: false } => MmaAtom::dense(shape, bits),
            Kind::Sparse { .. } | Kind::TensorCore { is_sparse: true } => MmaAtom::sparse(shape, bits),
            Kind::Warpgroup { selector } => MmaAtom::warpgroup_tile(Shape { m: 64, ..shape }, bits, selector.is_some())
                .filter(|atom| atom.shape == shape),
        };
        let selector = self.kind.selector().unwrap_or(0);
        atom.filter(|atom| atom.metadata.as_ref().is_none_or(|metadata| metadata.lanes() * selector < 32))
    }

    pub(super) fn sum(&self, gpu: &Gpu) -> Result<Sum, &'static str> {
        let Types { d, a, b, c } = self.types;
        let allows_mixed_accumulators = self.kind == Kind::Wmma || self.has_quad_pairs() && d == F32;
        let is_warpgroup = matches!(self.kind, Kind::Warpgroup { .. });
        Ok(match (a, b, c, d) {
            _ if matches!(self.kind, Kind::TensorCore { .. }) => self.sum_of_tensor_core(gpu),
            _ if self.has_kind() => return self.sum_with_kind(gpu).ok_or(UNKNOWN_FORM),
            _ if is_warpgroup && self.xor => return Err(UNKNOWN_FORM),
            _ if is_warpgroup && gpu.warpgroup_fp8.is_none() => {
                return Err("only sm_90 has `wgmma`: run with `--arch sm_90`");
            }
            (E4m3 | E5m2, E4m3 | E5m2, F16 | F32, _) if is_warpgroup && c == d => {
                Sum::Steps(gpu.warpgroup_fp8.ok_or(UNKNOWN_FORM)?)
            }
            (F16, F16, F16 | F32, F16 | F32) if c != d && !allows_mixed_accumulators => return Err(UNKNOWN_FORM),
            (F16, F16, F16 | F32, F16 | F32) if self.has_quad_pairs() => {
                gpu.quad_pairs.map_or(Sum::Emulated, Sum::Steps)
            }
            (F16, F16, F16 | F32, F16 | F32) | (Bf16, Bf16, F32, F32) => Sum::Steps(gpu.halves),
            // `ptxas` makes two m16n8k4 of wmma's k = 8.
            (Tf32, Tf32, F32, F32) if self.kind == Kind::Wmma => Sum::Steps(Accumulation { products: 4, ..gpu.tf32 }),
            (Tf32, Tf32, F32, F32) => Sum::Steps(gpu.tf32),
            (E4m3 | E5m2, ..) if matches!(self.kind, Kind::Sparse { .. }) && self.shape.k != 64 => {
                return Err(UNKNOWN_FORM);
            }
            (E4m3 | E5m2, E4m3 | E5m2, F16 | F32, _) if c == d && self.kind != Kind::Wmma && self.shape.m == 16 => {
                match gpu.fp8 {
                    Fp8::Absent => return Err("this GPU has no fp8 `mma`: run with `--arch sm_89` or `--arch sm_90`"),
                    Fp8::Native(accumulation) => Sum::Steps(accumulation),
                    Fp8::Widened => Sum::WidenedFp8(gpu.halves),
                }
            }
            (F64, F64, F64, F64) => Sum::Chain,
            _ if self.kind == Kind::Wmma && a != b => return Err(UNKNOWN_FORM),
            (S8 | U8, S8 | U8, S32, S32) | (S4 | U4, S4 | U4, S32, S32) | (B1, B1, S32, S32) => Sum::Exact,
            _ => return Err(UNKNOWN_FORM),
        })
    }
}

pub(super) const UNKNOWN_FORM: &str = "this GPU has no form with this shape, layout, selector and types";

/// The opcode with its modifiers, as PTX has it.
impl fmt::Display for Form {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shape = self.shape;
        let Types { d, a, b, c } = self.types;
        let name = |major| if major == Major::Row { "row" } else { "col" };
        let majors = format!("{}.{}", name(self.majors.0), name(self.majors.1));
        let types = if self.kind == Kind::Wmma && a == F16 { &[d, c][..] } else { &[d, a, b, c] };
        let types: String = types.iter().flat_map(|ty| [".", ty.name()]).collect();
        let types = types + &self.scaling.map_or(String::new(), |it| format!(".{}", it.ty.name()));
        let kind = self.kind_modifiers();
        let rounding = ROUNDINGS.iter().find(|&&(_, rounding)| a == F64 && rounding == self.rounding);
        let rounding = rounding.map_or(String::new(), |(name, _)| format!(".{name}"));
        let saturate = if self.saturate { ".satfinite" } else { "" };
        let bits = match a {
            B1 if self.xor => ".xor.popc",
            B1 => ".and.popc",
            _ => "",
        };
        match self.kind {
            Kind::Wmma => write!(f, "wmma.mma{bits}.sync.aligned.{majors}.{shape}{rounding}{types}{saturate}"),
            Kind::Warpgroup { selector } => {
                let sparse = if selector.is_some() { ".sp" } else { "" };
                let [d, a, b] = [d, a, b].map(Type::name);
                write!(f, "wgmma.mma_async{sparse}.sync.aligned.m64n8k{}{saturate}.{d}.{a}.{b}{bits}", shape.k)
            }
            Kind::TensorCore { is_sparse } => {
                let scales =
                    self.scaling.map(|it| format!(".scale_vec::{}X.{}", it.blocks, it.ty.name())).unwrap_or_default();
                let [d, a, b] = [d, a, b].map(Type::name);
                write!(
                    f,
                    "tcgen05.mma{}.k{}{saturate}.{d}.{a}.{b}{scales}",
                    if is_sparse { ".sp" } else { "" },
                    shape.k
                )
            }
            Kind::Dense => write!(f, "mma.sync.aligned.{shape}.{majors}{kind}{saturate}{types}{rounding}{bits}"),
            Kind::Sparse { .. } if self.has_kind() => {
                write!(f, "mma.sp::ordered_metadata.sync.aligned.{shape}.{majors}{kind}{types}")
            }
            Kind::Sparse { .. } => write!(f, "mma.sp.sync.aligned.{shape}.{majors}{saturate}{types}"),
        }
    }
}
