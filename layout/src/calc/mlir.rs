//! Triton's layouts as its IR prints them: attributes such as `#ttg.blocked<{…}>`, their aliases, and the types
//! `tensor<…>` and `!ttg.memdesc<…>`.

use std::fmt;
use std::sync::Arc;

use super::element::Element;
use super::parser::{Context, Parsed, Parser, Term};
use super::{Engine, Kind};
use crate::Tensor;
use crate::error::{Result, refuse};
use crate::limits::check_depth;
use crate::triton::Encoding;

/// A tensor of Triton, in registers or in shared memory.
#[derive(Debug)]
pub(crate) struct TritonType<L> {
    pub(crate) layout: L,
    /// The type of the elements, as it was written.
    element: String,
    pub(crate) bits: u32,
    /// The same function as a layout of CuTe, if there is one.
    pub(super) in_cute: Option<Tensor<Engine>>,
}

impl<L: fmt::Display> TritonType<L> {
    pub(super) fn write(&self, f: &mut fmt::Formatter<'_>, name: &str, shape: &[i64]) -> fmt::Result {
        let extents: String = shape.iter().map(|extent| format!("{extent}x")).collect();
        write!(f, "{name}<{extents}{}, {}>", self.element, self.layout)
    }
}

/// Gives an encoding its shape. Leading axes that a shared encoding does not have are stages, of which one is taken.
fn triton_type(encoding: &Encoding, shape: &[i64], element: &str, bits: u32) -> Result<Kind> {
    let element = element.into();
    if !encoding.is_shared() {
        let layout = encoding.distribute(shape)?;
        let tile = Engine::ThreadValue(shape.into());
        let in_cute = layout.to_cute().ok().map(|layout| Tensor::new(tile, 0, layout));
        return Ok(Kind::Distributed(Arc::new(TritonType { layout, element, bits, in_cute })));
    }
    let stage_axes = shape.len().saturating_sub(encoding.rank().unwrap_or(shape.len()));
    if stage_axes > 0 {
        crate::explain::warn_if(|| Some(format!("of the stages of {shape:?}, the first is taken")));
    }
    let layout = encoding.in_shared(&shape[stage_axes..])?;
    let in_cute = layout.to_cute().ok().map(|layout| Tensor::new(Engine::Typed(bits), 0, layout));
    Ok(Kind::Shared(Arc::new(TritonType { layout, element, bits, in_cute })))
}

/// The fields of an attribute that are not yet read.
struct Fields<'a>(Vec<(&'a str, Kind)>);

fn list<T>(value: &Kind, item: impl Fn(&Kind) -> Option<T>) -> Option<Vec<T>> {
    if let Kind::Tuple(items) = value { items.iter().map(item).collect() } else { None }
}

fn axis(value: &Kind) -> Option<usize> {
    value.int()?.try_into().ok()
}

impl Fields<'_> {
    fn optional(&mut self, name: &str) -> Option<Kind> {
        self.0.iter().position(|(known, _)| *known == name).map(|at| self.0.remove(at).1)
    }

    fn take<T>(&mut self, name: &str, convert: impl FnOnce(&Kind) -> Option<T>) -> Result<T> {
        let Some(value) = self.optional(name) else { refuse!(Invalid, "the field `{name}` is missing") };
        let Some(converted) = convert(&value) else { refuse!(Invalid, "`{name}` cannot be {value}") };
        Ok(converted)
    }

    fn int(&mut self, name: &str) -> Result<i64> {
        self.take(name, Kind::int)
    }

    fn ints(&mut self, name: &str) -> Result<Vec<i64>> {
        self.take(name, |value| list(value, Kind::int))
    }

    fn order(&mut self) -> Result<Vec<usize>> {
        self.take("order", |value| list(value, axis))
    }

    fn bases(&mut self, name: &str) -> Result<Vec<Vec<i64>>> {
        self.take(name, |value| list(value, |base| list(base, Kind::int)))
    }

    fn parent(&mut self) -> Result<Box<Encoding>> {
        let parent = self
            .take("parent", |value| if let Kind::Encoding(parent) = value { Some((**parent).clone()) } else { None })?;
        let ancestors = std::iter::successors(Some(&parent), |encoding| match encoding {
            Encoding::DotOperand { parent, .. } | Encoding::Slice { parent, .. } => Some(parent),
            _ => None,
        });
        check_depth(ancestors.count()).map(|()| Box::new(parent))
    }

    fn encoding(mut self, name: &str) -> Result<Encoding> {
        let encoding = match name {
            "blocked" => Encoding::Blocked {
                size_per_thread: self.ints("sizePerThread")?,
                threads_per_warp: self.ints("threadsPerWarp")?,
                warps: self.ints("warpsPerCTA")?,
                order: self.order()?,
            },
            "nvidia_mma" => Encoding::Mma {
                version: [self.int("versionMajor")?, self.int("versionMinor")?],
                warps: self.ints("warpsPerCTA")?,
                instruction: self.ints("instrShape")?,
            },
            "dot_op" => Encoding::DotOperand {
                operand: self.int("opIdx")?,
                parent: self.parent()?,
                k_width: self.optional("kWidth").and_then(|width| width.int()).unwrap_or(0),
            },
            "slice" => Encoding::Slice { axis: self.take("dim", axis)?, parent: self.parent()? },
            "linear" => Encoding::Linear {
                registers: self.bases("register")?,
                lanes: self.bases("lane")?,
                warps: self.bases("warp")?,
            },
            "swizzled_shared" => Encoding::SwizzledShared {
                vector: self.int("vec")?,
                per_phase: self.int("perPhase")?,
                max_phase: self.int("maxPhase")?,
                order: self.order()?,
            },
            "nvmma_shared" => Encoding::MmaShared {
                swizzle_bytes: self.int("swizzlingByteWidth")?,
                transposed: self.int("transposed")? != 0,
                element_bits: self.int("elementBitWidth")?,
                rank: self.optional("rank").as_ref().and_then(axis).unwrap_or(2),
            },
            "shared_linear" => Encoding::SharedLinear { offsets: self.bases("offset")? },
            _ => refuse!(Invalid, "the encoding `{name}` is not implemented"),
        };
        for (field, value) in &self.0 {
            let numbers = value.ints().map(|ints| ints.leaves()).unwrap_or_default();
            match *field {
                "CTAOrder" | "alignment" => {}
                "CTAsPerCGA" | "CTASplitNum" if numbers.iter().all(|&count| count == 1) => {}
                "block" | "CGALayout" if numbers.is_empty() => {}
                "fp4Padded" if numbers == [0] => {}
                "CTAsPerCGA" | "CTASplitNum" | "block" | "CGALayout" => {
                    refuse!(Invalid, "`{field}` spreads the tensor over several blocks, which is not implemented")
                }
                _ => refuse!(Invalid, "the field `{field}` of `{name}` is not implemented"),
            }
        }
        Ok(encoding)
    }
}

impl Parser<'_, '_> {
    /// Reads `#alias` or `#ttg.name<{…}>`.
    pub(super) fn attribute(&mut self) -> Parsed<Term> {
        let start = self.start();
        self.expect("#")?;
        let first = self.word();
        if !self.text[self.position..].starts_with('.') {
            let key = format!("#{first}");
            return Ok(match self.lookup(&key).cloned() {
                Some(value) => self.spanned(start, value),
                None => Err(self.unknown(start, &key)),
            });
        }
        self.eat(".");
        let name = self.word();
        if !self.text[self.position..].starts_with('<') {
            return Ok(Ok(Kind::Text(name.into())));
        }
        let mut items = Vec::new();
        self.expect("<")?;
        if self.peek().starts_with('{') {
            items = self.list("{", "}")?;
        }
        if self.eat(",") {
            items.extend(self.list("", ">")?);
        } else if !self.eat(">") {
            return self.invalid(start, format!("the encoding `{name}` is not implemented"));
        }
        let fields =
            items.into_iter().map(|(field, term)| Ok((field.unwrap_or_default(), term?))).collect::<Parsed<_>>();
        let encoding = fields.and_then(|fields| self.spanned(start, Fields(fields).encoding(name)));
        Ok(encoding.map(|encoding| Kind::Encoding(Arc::new(encoding))))
    }

    /// Whether `<64x…` is next.
    pub(super) fn starts_tensor_type(&self) -> bool {
        let rest = self.peek().strip_prefix('<').unwrap_or_default().trim_start();
        rest.starts_with(|c: char| c.is_ascii_digit())
            && rest.trim_start_matches(|c: char| c.is_ascii_digit()).starts_with('x')
    }

    /// Reads `<64x32xf16, #encoding, …>`.
    pub(super) fn tensor_type(&mut self, start: usize) -> Parsed<Term> {
        self.expect("<")?;
        let mut shape = Vec::new();
        while shape.len() < 16 && self.peek().starts_with(|c: char| c.is_ascii_digit()) {
            shape.push(self.integer()?);
            self.expect("x")?;
        }
        let element_start = self.start();
        let bits = if self.eat("!tt.ptr") {
            self.skip_brackets().map(|_| Some(64))?
        } else {
            Element::named(self.word()).map(|element| element.bits)
        };
        let element = &self.text[element_start..self.position.max(element_start)];
        let Some(bits) = bits else {
            return self.invalid(element_start, format!("`{element}` is no type of an element"));
        };
        if !self.eat(",") {
            return self.expected("`,` and an encoding, which Triton's IR has from TTGIR on");
        }
        let encoding = self.nested(Context { in_angles: true, ..self.context }, Self::attribute)?;
        // The memory space and `mutable` change nothing. A shape after them is that of the whole allocation.
        let rest = self.take_while(|c| !"<>".contains(c));
        self.expect(">")?;
        let allocated: Vec<_> =
            rest.rsplit(',').next().unwrap_or_default().trim().split('x').flat_map(str::parse::<i64>).collect();
        Ok(match encoding {
            Ok(_) if !allocated.is_empty() && !allocated.ends_with(&shape) => self
                .invalid(start, format!("a part of an allocation of {allocated:?} is not implemented; give the whole")),
            Ok(Kind::Encoding(encoding)) => self.call(start, false, || triton_type(&encoding, &shape, element, bits)),
            Ok(other) => self.invalid(start, format!("expected an encoding, found {}", other.noun())),
            Err(refusal) => Err(refusal),
        })
    }
}
