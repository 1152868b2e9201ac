//! Evaluates formulas, and reduces rows.

use std::collections::{HashMap, HashSet};

use lanescope_layout::banks::LANES;
use lanescope_layout::{self as layout, Operand, TiledMma};
use lanescope_sim::Type;

use super::code::{Code, Guard, RegisterClass};
use super::registers::{Byte, bytes_of, whole_registers};
use super::tensor::Position;
use super::value::{Condition, Node};
use super::{Int, Kernel, MAX_DEPTH, Tensor, Value};
use crate::{Result, refuse};

/// How the elements of a row become one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reduction {
    /// The sum of the elements.
    Sum,
    /// The largest element.
    Max,
    /// The smallest element.
    Min,
}

/// A formula's value for one element.
#[derive(Clone)]
enum Scalar {
    Index(Int),
    /// An operand of type f32.
    Float(String),
}

/// The state of one assignment. No register that it reads changes before the last read, so equal instructions are
/// emitted once.
struct Evaluation<'a> {
    code: &'a mut Code,
    results: HashMap<String, String>,
    /// The register bytes of each [`Node::Element`] of the formula.
    bytes: HashMap<*const Node, Vec<Byte>>,
    /// The positions of the elements of each [`Node::Coordinate`] of the formula.
    positions: HashMap<*const Node, Vec<Position>>,
    /// The value of each node for the current element. A formula may use a node many times.
    scalars: HashMap<*const Node, Scalar>,
}

fn float(x: f32) -> String {
    format!("0f{:08X}", x.to_bits())
}

impl Value {
    /// The leaves that stand for tensors, from left to right and each once.
    fn tensors(&self) -> Vec<(&Node, &Tensor)> {
        let mut leaves = Vec::new();
        let mut seen = HashSet::new();
        let mut pending = vec![self];
        while let Some(Value { node, .. }) = pending.pop() {
            match &**node {
                node if !seen.insert(std::ptr::from_ref(node)) => {}
                leaf @ (Node::Element(tensor) | Node::Coordinate(tensor, _)) => leaves.push((leaf, tensor)),
                node => pending.extend(node.operands().into_iter().rev()),
            }
        }
        leaves
    }
}

impl<'a> Evaluation<'a> {
    fn new(code: &'a mut Code) -> Self {
        Self {
            code,
            results: HashMap::new(),
            bytes: HashMap::new(),
            positions: HashMap::new(),
            scalars: HashMap::new(),
        }
    }

    fn compute(&mut self, class: RegisterClass, opcode: &str, operands: &[String]) -> String {
        let operands = operands.join(", ");
        let emit = || {
            let result = self.code.temporary(class);
            self.code.emit(format!("{opcode} {result}, {operands}"));
            result
        };
        self.results.entry(format!("{opcode} {operands}")).or_insert_with(emit).clone()
    }

    fn load_as_f32(&mut self, ty: Type, bytes: &[Byte]) -> String {
        let word = [self.code.gather(bytes, None)];
        let mut compute = |class, opcode: &str, operand: [String; 1]| [self.compute(class, opcode, &operand)];
        let [result] = match ty {
            Type::F32 | Type::Tf32 => word,
            Type::Bf16 => [self.compute(RegisterClass::Word, "shl.b32", &[word[0].clone(), "16".into()])],
            Type::F16 | Type::E4m3 | Type::E5m2 => {
                let mut half = compute(RegisterClass::Half, "cvt.u16.u32", word);
                if ty != Type::F16 {
                    let pair = compute(RegisterClass::Word, &format!("cvt.rn.f16x2.{}x2", ty.name()), half);
                    half = compute(RegisterClass::Half, "cvt.u16.u32", pair);
                }
                compute(RegisterClass::Float, "cvt.f32.f16", half)
            }
            _ => compute(RegisterClass::Float, &format!("cvt.rn.f32.{}", ty.name()), word),
        };
        result
    }

    fn element(&mut self, formula: &Value, index: usize) -> Result<String> {
        self.code.check_length()?;
        self.scalars.clear();
        self.float(formula, index)
    }

    fn scalar(&mut self, value: &Value, index: usize) -> Result<Scalar> {
        let node = std::ptr::from_ref(&*value.node);
        if !self.scalars.contains_key(&node) {
            let scalar = self.evaluate(&value.node, index)?;
            self.scalars.insert(node, scalar);
        }
        Ok(self.scalars[&node].clone())
    }

    fn evaluate(&mut self, node: &Node, index: usize) -> Result<Scalar> {
        let leaf = std::ptr::from_ref(node);
        Ok(Scalar::Float(match node {
            Node::TooDeep => refuse!("a formula is nested more than {MAX_DEPTH} deep: assign a part of it first"),
            Node::Constant(x) => float(*x),
            Node::Index(int) => return Ok(Scalar::Index(int.clone())),
            Node::Coordinate(tensor, axis) => {
                let positions = &self.positions[&leaf];
                let Some(coordinate) = positions[index % positions.len()].coordinates.get(*axis) else {
                    refuse!("`{}` has no axis {axis}", tensor.name())
                };
                return Ok(Scalar::Index(coordinate.clone()));
            }
            Node::Element(tensor) => {
                let all = &self.bytes[&leaf];
                let width = tensor.bytes() as usize;
                let bytes = all[index * width % all.len()..][..width].to_vec();
                self.load_as_f32(tensor.ty(), &bytes)
            }
            Node::Apply(opcode, operands) => {
                let operands = operands.iter().map(|operand| self.float(operand, index)).collect::<Result<Vec<_>>>()?;
                self.compute(RegisterClass::Float, &format!("{opcode}.f32"), &operands)
            }
            Node::Select(Condition(a, b), if_true, if_false) => {
                let holds = match (self.scalar(a, index)?, self.scalar(b, index)?) {
                    (Scalar::Index(a), Scalar::Index(b)) => match self.code.is_negative(&(a - b - 1))? {
                        Guard::Always => return self.scalar(if_true, index),
                        Guard::Never => return self.scalar(if_false, index),
                        Guard::When(predicate) => predicate.to_string(),
                    },
                    _ => {
                        let operands = [self.float(a, index)?, self.float(b, index)?];
                        self.compute(RegisterClass::Predicate, "setp.le.f32", &operands)
                    }
                };
                let operands = [self.float(if_true, index)?, self.float(if_false, index)?, holds];
                self.compute(RegisterClass::Float, "selp.f32", &operands)
            }
        }))
    }

    fn float(&mut self, value: &Value, index: usize) -> Result<String> {
        match self.scalar(value, index)? {
            Scalar::Float(operand) => Ok(operand),
            Scalar::Index(int) => {
                let operand = self.code.int(&int)?.to_string();
                Ok(self.compute(RegisterClass::Float, "cvt.rn.f32.s32", &[operand]))
            }
        }
    }

    /// Converts `values` to `ty` and writes them to `to`. It rounds to nearest. Narrow floats are converted in pairs,
    /// and 8-bit types saturate.
    fn store(&mut self, values: &[String], ty: Type, to: &[Byte]) {
        let name = ty.name();
        let width = ty.bits() as usize / 8;
        let (opcode, count) = match ty {
            Type::F32 => ("mov.b32".into(), 1),
            Type::Tf32 => ("cvt.rna.tf32.f32".into(), 1),
            Type::F16 | Type::Bf16 => (format!("cvt.rn.{name}x2.f32"), 2),
            Type::E4m3 | Type::E5m2 => (format!("cvt.rn.satfinite.{name}x2.f32"), 2),
            _ => (format!("cvt.rni.{name}.f32"), 1),
        };
        let mut bytes = Vec::new();
        for (values, to) in values.chunks(count).zip(to.chunks(count * width)) {
            let operands: Vec<_> = values.iter().rev().cycle().take(count).cloned().collect();
            let word = match whole_registers(to) {
                Some(registers) => {
                    self.code.emit(format!("{opcode} {}, {}", registers[0], operands.join(", ")));
                    registers[0].clone()
                }
                None if count * width == 2 => {
                    let pair = self.compute(RegisterClass::Half, &opcode, &operands);
                    self.compute(RegisterClass::Word, "cvt.u32.u16", &[pair])
                }
                None => self.compute(RegisterClass::Word, &opcode, &operands),
            };
            bytes.extend(bytes_of(&word, to.len()));
        }
        self.code.scatter(&bytes, to);
    }
}

impl Kernel {
    /// Sets each element of the registers `to` to a formula's value, rounded to their type.
    ///
    /// The formula's tensors have the extents of `to`, or only the first ones. So a tensor of rows stands for each
    /// column of a [matrix](Tensor::as_matrix). All elements are read before any is written.
    #[track_caller]
    pub fn assign(&mut self, to: &Tensor, value: impl Into<Value>) -> Result<()> {
        let value = value.into();
        let extents = to.extents();
        let bytes = to.register_bytes()?;
        let leaves = value.tensors();
        self.begin(leaves.iter().map(|(_, tensor)| *tensor).chain([to]))?;
        let mut names: Vec<_> = leaves.iter().map(|(_, tensor)| tensor.name()).collect();
        names.dedup();
        self.code.comment(match *value.node {
            Node::Constant(x) => format!("{} = {x}", to.name()),
            _ => format!("{} = f({})", to.name(), names.join(", ")),
        });

        let mut evaluation = Evaluation::new(&mut self.code);
        let mut is_permuted_in_place = false;
        for (leaf, tensor) in leaves {
            if !extents.starts_with(&tensor.extents()) {
                let name = tensor.name();
                let found = tensor.extents();
                refuse!("`{name}` has the extents {found:?}, which do not fit the {extents:?} of `{}`", to.name());
            }
            if let Node::Element(_) = leaf {
                let source_bytes = tensor.register_bytes()?;
                is_permuted_in_place |= tensor.storage.space == to.storage.space && source_bytes != bytes;
                evaluation.bytes.insert(leaf, source_bytes);
            } else {
                evaluation.positions.insert(leaf, tensor.positions()?);
            }
        }
        let indices = 0..bytes.len() / to.bytes() as usize;
        let mut values = indices.map(|index| evaluation.element(&value, index)).collect::<Result<Vec<_>>>()?;
        if is_permuted_in_place {
            values =
                values.into_iter().map(|value| evaluation.compute(RegisterClass::Float, "mov.b32", &[value])).collect();
        }
        evaluation.store(&values, to.ty(), &bytes);
        Ok(())
    }

    /// Reduces each row of a fragment of C [as a matrix](Tensor::as_matrix), in f32, across the lanes that share it.
    /// Each of them gets the result. The rows must not be spread over several warps.
    #[track_caller]
    pub fn reduce_rows(&mut self, to: &Tensor, reduction: Reduction, matrix: &Tensor, mma: &TiledMma) -> Result<()> {
        self.begin([to, matrix])?;
        let name = matrix.name();
        let extents = matrix.extents();
        if extents.len() != 2 || to.extents() != extents[..1] {
            refuse!("`{name}` is no matrix with a row for each element of `{}`", to.name());
        }
        if mma.thread_layout().extents()[2] > 1 {
            refuse!("the rows of `{name}` are spread over several warps, since the MMA has more than one along N");
        }
        let tile = layout::Tensor::identity(mma.operand_tile(Operand::C))?;
        let mut lane_masks = Vec::new();
        for distance in (0..LANES.ilog2()).map(|bit| 1 << bit) {
            let row = mma.partition(Operand::C, &tile, distance)?.coordinate(0)?.leaves()[0];
            if row == 0 {
                lane_masks.push(distance);
            }
        }
        let opcode = ["add.rn.f32", "max.f32", "min.f32"][reduction as usize];
        self.code.comment(format!("{} = {reduction:?} of each row of {name}", to.name()));

        let bytes = matrix.register_bytes()?;
        let rows = extents[0] as usize;
        let mut evaluation = Evaluation::new(&mut self.code);
        let mut results = Vec::<String>::new();
        for (index, bytes) in bytes.chunks(matrix.bytes() as usize).enumerate() {
            let element = evaluation.load_as_f32(matrix.ty(), bytes);
            match results.get_mut(index % rows) {
                Some(result) => *result = evaluation.compute(RegisterClass::Float, opcode, &[result.clone(), element]),
                None => results.push(element),
            }
        }
        for (distance, row) in lane_masks.into_iter().flat_map(|distance| (0..rows).map(move |row| (distance, row))) {
            let operands = [results[row].clone(), distance.to_string(), "31".into(), "0xffffffff".into()];
            let other = evaluation.compute(RegisterClass::Float, "shfl.sync.bfly.b32", &operands);
            results[row] = evaluation.compute(RegisterClass::Float, opcode, &[results[row].clone(), other]);
        }
        evaluation.store(&results, to.ty(), &to.register_bytes()?);
        Ok(())
    }
}
