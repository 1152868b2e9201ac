//! The instruction descriptor of a `tcgen05.mma`, which gives its shape and its types at run time. The fields and the
//! valid shapes are those of the PTX manual's tables.

use std::fmt;

use lanescope_layout::atom::{DataPath, OperandMajor, Shape};

use super::{Form, Kind, Scaling, Types};
use crate::op::TensorProduct;
use crate::types::Type::{self, *};

/// The `.kind` of a product.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum ProductKind {
    F16,
    Tf32,
    I8,
    F8f6f4,
    Mxf8f6f4,
    Mxf4,
    Mxf4nvf4,
}

/// A decoded instruction descriptor.
#[derive(Clone, Copy, Debug)]
pub struct InstructionDescriptor {
    /// M, N and K. A pair of blocks shares M.
    pub shape: Shape,
    /// Where D lies in each block's tensor memory.
    pub path: DataPath,
    /// The types. Those of 6 and 4 bits count as bytes, unless the kind is for 4 bits alone.
    pub types: Types,
    /// The block scales.
    pub scaling: Option<Scaling>,
    /// For A and B, the byte of a column at which a row's scales start.
    pub scale_bytes: [u32; 2],
    /// The column of the metadata, from its address on.
    pub selector: u32,
    /// How A and B lie in shared memory.
    pub majors: [OperandMajor; 2],
    /// Whether exactly one of A and B is negated.
    pub negates: bool,
    /// Whether integers saturate.
    pub saturates: bool,
}

impl ProductKind {
    /// Each kind, with its modifier.
    pub const ALL: [(&'static str, Self); 7] = [
        ("kind::f16", Self::F16),
        ("kind::tf32", Self::Tf32),
        ("kind::i8", Self::I8),
        ("kind::f8f6f4", Self::F8f6f4),
        ("kind::mxf8f6f4", Self::Mxf8f6f4),
        ("kind::mxf4", Self::Mxf4),
        ("kind::mxf4nvf4", Self::Mxf4nvf4),
    ];

    /// Its modifier.
    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].0
    }

    /// The types of A and B, each with its code.
    pub fn inputs(self) -> &'static [(u32, Type)] {
        match self {
            Self::F16 => &[(0, F16), (1, Bf16)],
            Self::Tf32 => &[(2, Tf32)],
            Self::I8 => &[(0, U8), (1, S8)],
            Self::F8f6f4 | Self::Mxf8f6f4 => &[(0, E4m3), (1, E5m2), (3, E2m3), (4, E3m2), (5, PaddedE2m1)],
            Self::Mxf4 | Self::Mxf4nvf4 => &[(1, E2m1)],
        }
    }

    /// The types of D, each with its code.
    pub fn accumulators(self) -> &'static [(u32, Type)] {
        match self {
            Self::F16 | Self::F8f6f4 => &[(0, F16), (1, F32)],
            Self::I8 => &[(2, S32)],
            _ => &[(1, F32)],
        }
    }

    /// The types of the scales, each with its code, if a row has that many.
    pub fn scales(self, blocks: usize) -> &'static [(u32, Type)] {
        match (self, blocks) {
            (Self::Mxf8f6f4, 1) | (Self::Mxf4 | Self::Mxf4nvf4, 2) => &[(1, Ue8m0)],
            (Self::Mxf4nvf4, 4) => &[(0, Ue4m3), (1, Ue8m0)],
            _ => &[],
        }
    }

    /// Whether it has block scales.
    pub fn is_scaled(self) -> bool {
        matches!(self, Self::Mxf8f6f4 | Self::Mxf4 | Self::Mxf4nvf4)
    }

    /// Whether A and B can have these types, for a D of that type.
    pub fn combines(self, Types { d, a, b, .. }: Types) -> bool {
        self != Self::F16 || a == b && (a, d) != (Bf16, F16)
    }
}

impl TensorProduct {
    /// Its K. A row of A has 32 bytes, which stand for twice as many if it is sparse.
    pub fn k(&self) -> usize {
        (256 / self.kind.inputs()[0].1.bits() as usize) << usize::from(self.is_sparse)
    }

    fn plain(kind: ProductKind, blocks: usize, is_sparse: bool) -> Self {
        Self {
            kind,
            blocks,
            is_sparse,
            is_weight_stationary: false,
            has_a_in_tensor_memory: false,
            shifts_a: false,
            halvings: 0,
        }
    }

    /// The forms of one tile that an instruction descriptor can ask for, with a D of that type.
    pub(crate) fn forms(&self, d: Type) -> Vec<Form> {
        let Self { kind, blocks, is_sparse, .. } = *self;
        let pairs = kind.inputs().iter().flat_map(|a| kind.inputs().iter().map(|b| Types { d, a: a.1, b: b.1, c: d }));
        let variants: Vec<_> = match kind {
            ProductKind::I8 => vec![(None, false), (None, true)],
            _ if !kind.is_scaled() => vec![(None, false)],
            _ => kind.scales(blocks).iter().map(|&(_, ty)| (Some(Scaling { ty, blocks }), false)).collect(),
        };
        let form = |types, &(scaling, saturate): &(_, _)| Form {
            saturate,
            scaling,
            ..Form::plain(Kind::TensorCore { is_sparse }, Shape::new(16, 8, self.k()), types)
        };
        pairs
            .filter(|&types| kind.combines(types))
            .flat_map(|types| variants.iter().map(move |it| form(types, it)))
            .collect()
    }

    /// Each form of a tile, with an instruction that has it. `.kind::mxf4` has none that `.kind::mxf4nvf4` lacks.
    pub(super) fn all_forms() -> impl Iterator<Item = (Self, Form)> {
        use ProductKind::*;
        let kinds = [(F16, 0), (Tf32, 0), (I8, 0), (F8f6f4, 0), (Mxf8f6f4, 1), (Mxf4nvf4, 2), (Mxf4nvf4, 4)];
        let products =
            kinds.into_iter().flat_map(|(kind, blocks)| [false, true].map(|it| Self::plain(kind, blocks, it)));
        products.flat_map(|product| {
            product.kind.accumulators().iter().flat_map(move |d| product.forms(d.1)).map(move |form| (product, form))
        })
    }

    /// An instruction whose tiles have that form, and its descriptor for an M of 128, an N of 8 and K-major operands.
    ///
    /// # Panics
    /// If the form is none of a `tcgen05.mma`.
    pub fn of_tile(form: Form, scale_bytes: [u32; 2]) -> (Self, u32) {
        let (product, _) = Self::all_forms().find(|it| it.1 == form).expect("the form is one of a `tcgen05.mma`");
        let kind = product.kind;
        let code =
            |choices: &[(u32, Type)], ty| choices.iter().find(|choice| choice.1 == ty).map_or(0, |choice| choice.0);
        let operands = code(kind.inputs(), form.types.a) << 7 | code(kind.inputs(), form.types.b) << 10;
        let rest = match form.scaling {
            Some(Scaling { ty, blocks }) => {
                scale_bytes[1] << 4 | code(kind.scales(blocks), ty) << 23 | scale_bytes[0] << 29
            }
            None => u32::from(form.saturate) << 3 | code(kind.accumulators(), form.types.d) << 4,
        };
        (product, u32::from(product.is_sparse) << 2 | operands | 1 << 17 | 1 << 27 | rest)
    }

    /// Decodes an instruction descriptor, or says what is wrong with it.
    pub fn describe(&self, bits: u32, is_pair: bool) -> Result<InstructionDescriptor, String> {
        let field = |start: u32, width: u32| bits >> start & ((1 << width) - 1);
        let kind = self.kind;
        let is_scaled = kind.is_scaled();
        let ty = |what: &str, choices: &[(u32, Type)], code: u32| {
            let found = choices.iter().find(|choice| choice.0 == code);
            found
                .map(|choice| choice.1)
                .ok_or_else(|| format!("`.{}` has no type with the code {code} for {what}", kind.name()))
        };
        let d = if is_scaled { F32 } else { ty("D", kind.accumulators(), field(4, 2))? };
        // The kinds of e2m1 have a shorter field for B. CuTe DSL sets the bit after it.
        let of_b = field(10, if matches!(kind, ProductKind::Mxf4 | ProductKind::Mxf4nvf4) { 2 } else { 3 });
        let types = Types { d, a: ty("A", kind.inputs(), field(7, 3))?, b: ty("B", kind.inputs(), of_b)?, c: d };
        let scale = is_scaled.then(|| ty("these scales", kind.scales(self.blocks), field(23, 1))).transpose()?;
        let m = if is_scaled { field(27, 2) << 7 } else { field(24, 5) << 4 };
        let path = DataPath::of(m, is_pair, self.is_weight_stationary, self.is_sparse);
        let descriptor = InstructionDescriptor {
            shape: Shape::new(m as usize, 8 * field(17, 6) as usize, self.k()),
            path: path.ok_or_else(|| format!("this form of the instruction has no M of {m}"))?,
            types,
            scaling: scale.map(|ty| Scaling { ty, blocks: self.blocks }),
            scale_bytes: if is_scaled { [field(29, 2), field(4, 2)] } else { [0; 2] },
            selector: if is_scaled || !self.is_sparse { 0 } else { field(0, 2) },
            majors: [15, 16].map(|bit| if field(bit, 1) == 1 { OperandMajor::Mn } else { OperandMajor::K }),
            negates: field(13, 1) != field(14, 1),
            saturates: kind == ProductKind::I8 && field(3, 1) == 1,
        };
        if self.is_sparse != (field(2, 1) == 1) {
            return Err("its bit 2 must be set if the instruction has `.sp`, and only then".into());
        } else if is_scaled && field(31, 1) == 1 {
            return Err("its bit 31 asks for a K of 96, which only sm_103 has".into());
        }
        self.check(&descriptor, is_pair).map(|()| descriptor)
    }

    fn check(&self, descriptor: &InstructionDescriptor, is_pair: bool) -> Result<(), String> {
        let InstructionDescriptor { shape, types, majors, scale_bytes, path, .. } = *descriptor;
        let [transposes_a, transposes_b] = majors.map(|major| major == OperandMajor::Mn);
        let is_coarse =
            self.kind == ProductKind::I8 && (is_pair || shape.n > 32) || transposes_b && types.b.bits() == 8;
        let step = 8 << usize::from(is_pair) << usize::from(is_coarse);
        let is_narrow = |ty: Type| ty.packed_bits().is_some() || ty == E2m1;
        let why = if self.is_weight_stationary && !matches!((shape.n, self.is_sparse), (64 | 128, _) | (256, false)) {
            format!("N is {}, and with `.ws` it must be 64, 128 or, if A is dense, 256", shape.n)
        } else if !(step..=256).contains(&shape.n) || !shape.n.is_multiple_of(step) {
            format!("N is {}, and must be a multiple of {step} up to 256", shape.n)
        } else if !self.kind.combines(types) {
            format!("{} and {} do not multiply into {}", types.a.name(), types.b.name(), types.d.name())
        } else if self.blocks > 0 && path == DataPath::HalfQuarters {
            "with block scales and a sparse A, a pair needs an M of 256".into()
        } else if self.shifts_a && shape.m < 128 {
            "`.ashift` needs an M of 128 or 256".into()
        } else if transposes_a && self.has_a_in_tensor_memory {
            "an A in tensor memory cannot be transposed".into()
        } else if transposes_a && is_narrow(types.a) || transposes_b && is_narrow(types.b) {
            "elements of 6 or 4 bits cannot be transposed".into()
        } else if descriptor.negates && self.kind == ProductKind::I8 {
            "integers cannot be negated".into()
        } else if descriptor.selector != 0 && types.a.bits() == 8 {
            "the sparsity selector must be 0 for elements of 8 bits".into()
        } else if scale_bytes.iter().any(|&byte| !(byte as usize).is_multiple_of(self.blocks.max(1))) {
            format!("the ids of the scales are {scale_bytes:?}, and must be multiples of {}", self.blocks)
        } else {
            return Ok(());
        };
        Err(why)
    }
}

impl fmt::Display for InstructionDescriptor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Types { d, a, b, .. } = self.types;
        let [a_major, b_major] = self.majors.map(|major| if major == OperandMajor::K { "K" } else { "MN" });
        write!(f, "{}, D {}, A {} {a_major}-major, B {} {b_major}-major", self.shape, d.name(), a.name(), b.name())?;
        if let Some(Scaling { ty, blocks }) = self.scaling {
            let [of_a, of_b] = self.scale_bytes;
            write!(f, ", {blocks} × {} from byte {of_a} for A and {of_b} for B", ty.name())?;
        }
        f.write_str(if self.negates { ", negated" } else { "" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kinds_of_e2m1_have_two_bits_for_the_type_of_b() {
        let described = TensorProduct::plain(ProductKind::Mxf4nvf4, 4, false).describe(0x0840_1480, true).unwrap();
        assert_eq!((described.types.b, described.shape), (E2m1, Shape::new(128, 256, 64)));
    }
}
