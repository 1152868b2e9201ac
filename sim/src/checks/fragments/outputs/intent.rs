//! A product that the launch declares, such as `C[m,n] = A[m,k] * B[n,k]`, and whether the kernel computes it.

use super::Stored;
use super::form::Source;
use super::formula::FormulaWriter;
use crate::checks::fragments::FragmentContext;
use crate::checks::fragments::shapes::Shapes;
use crate::detail::{ProductDifference, Role, WrongProduct};
use crate::{Detail, Error, Finding, Report};

/// A tensor with a name for each axis.
struct Indexed {
    tensor: usize,
    indices: Vec<String>,
}

pub(in crate::checks::fragments) struct Intent {
    pub(in crate::checks::fragments) text: String,
    output: Indexed,
    factors: [Indexed; 2],
}

enum Judgement {
    Holds,
    Open,
    Fails(ProductDifference),
}

impl Indexed {
    fn parse(text: &str, shapes: &Shapes) -> Result<Self, String> {
        let parts = text.trim().strip_suffix(']').and_then(|text| text.split_once('['));
        let (name, indices) =
            parts.ok_or_else(|| format!("`{}` is no tensor with indices, like `A[m,k]`", text.trim()))?;
        let name = name.trim();
        let indices: Vec<_> = indices.split(',').map(|index| index.trim().to_owned()).collect();
        let tensor = shapes.0.iter().position(|shape| shape.name == name);
        let tensor = tensor.ok_or_else(|| format!("there is no tensor `{name}` with elements"))?;
        let is_name = |index: &str| {
            index.starts_with(char::is_alphabetic) && index.chars().all(|c| c.is_alphanumeric() || c == '_')
        };
        let shape = shapes.0[tensor].extents();
        match indices.iter().enumerate().find(|&(i, index)| !is_name(index) || indices[..i].contains(index)) {
            Some((_, index)) => Err(format!("`{name}` has the index `{index}`, but each must be a name of its own")),
            None if indices.len() != shape.len() => {
                Err(format!("`{name}` has the shape {shape:?}, so it needs {} indices", shape.len()))
            }
            None => Ok(Self { tensor, indices }),
        }
    }

    fn position(&self, index: &String) -> Option<usize> {
        self.indices.iter().position(|own| own == index)
    }
}

impl Intent {
    pub(in crate::checks::fragments) fn parse(text: &str, shapes: &Shapes) -> Result<Self, Error> {
        let parse = || {
            let shape = || "it must be a product of two tensors, like `C[m,n] = A[m,k] * B[n,k]`".to_owned();
            let (output, product) = text.split_once('=').ok_or_else(shape)?;
            let &[a, b] = &product.split(['*', '·']).collect::<Vec<_>>()[..] else { return Err(shape()) };
            let output = Indexed::parse(output, shapes)?;
            let a = Indexed::parse(a, shapes)?;
            let b = Indexed::parse(b, shapes)?;
            let count = |index: &String| [&output, &a, &b].iter().filter(|own| own.position(index).is_some()).count();
            if let Some(index) = [&output, &a, &b].iter().flat_map(|own| &own.indices).find(|index| count(index) < 2) {
                return Err(format!("the index `{index}` occurs only once"));
            }
            if a.indices.iter().all(|index| output.position(index).is_some()) {
                return Err("no index is summed over".into());
            }
            Ok(Self { text: text.trim().into(), output, factors: [a, b] })
        };
        parse().map_err(|why| Error::Launch(format!("the intent `{text}` cannot be read: {why}")))
    }

    pub(in crate::checks::fragments) fn output(&self) -> usize {
        self.output.tensor
    }

    pub(in crate::checks::fragments) fn names(&self) -> Vec<String> {
        self.output.indices.clone()
    }

    pub(in crate::checks::fragments) fn multiplies(&self, shape: Option<usize>) -> bool {
        self.factors.iter().any(|factor| Some(factor.tensor) == shape)
    }

    /// Adds a finding, or a note on whether the intent was borne out.
    pub(in crate::checks::fragments) fn judge(
        &self,
        context: &FragmentContext,
        shapes: &Shapes,
        products: &[Stored],
        report: &mut Report,
    ) {
        let name = &shapes.0[self.output()].name;
        let products: Vec<_> = products.iter().filter(|stored| stored.tensor == self.output()).collect();
        let Some(computed) = report.computed.iter().find(|computed| computed.tensor == *name) else { return };
        let traced: u64 = products.iter().flat_map(|stored| stored.tiles.values()).map(|tile| tile.0).sum();
        let mut is_open = traced + computed.unwritten < computed.elements;
        let mut failure = None;
        for &stored in &products {
            // The parts of a split k may have different forms, and then no part has all of k.
            match self.compare(shapes, stored, traced <= computed.elements) {
                Judgement::Holds => {}
                Judgement::Open => is_open = true,
                Judgement::Fails(difference) => _ = failure.get_or_insert((Some(stored), difference)),
            }
        }
        if computed.unwritten > 0 && self.fills_output(shapes) {
            failure.get_or_insert((products.first().copied(), ProductDifference::Unwritten(computed.clone())));
        }
        let Some((stored, difference)) = failure else {
            let ruling =
                if is_open { "could not be checked: not all of it was traced to one product" } else { "holds" };
            return report.notes.push(format!("the intent `{}` {ruling}", self.text));
        };
        let detail = Detail::WrongProduct(WrongProduct {
            tensor: name.clone(),
            declared: self.text.clone(),
            computed: stored.map(|stored| FormulaWriter::new(shapes, stored, Some(self.names())).text()),
            difference,
        });
        report.findings.push(match stored {
            Some(stored) => {
                stored.exit.pending_finding(context, detail, false, vec![(stored.mma, Role::Product)]).finding
            }
            None => Finding::new(detail, Vec::new()),
        });
    }

    /// Whether no axis of the output is longer than the factors'.
    fn fills_output(&self, shapes: &Shapes) -> bool {
        let extent = |of: &Indexed, index| Some(shapes.0[of.tensor].axes[of.position(index)?].extent);
        let fits = |index| {
            self.factors
                .iter()
                .all(|factor| extent(factor, index).is_none_or(|own| Some(own) >= extent(&self.output, index)))
        };
        self.output.indices.iter().all(fits)
    }

    fn compare(&self, shapes: &Shapes, stored: &Stored, is_whole: bool) -> Judgement {
        let [form] = &stored.terms[..] else { return Judgement::Open };
        let [Source::Tensor(a), Source::Tensor(b)] = form.factors.each_ref().map(|factor| &factor.source) else {
            return Judgement::Open;
        };
        let orders = [[0, 1], [1, 0]].into_iter().filter(|order| order.map(|i| self.factors[i].tensor) == [*a, *b]);
        let mut judgements = orders.map(|order| self.compare_axes(shapes, stored, order));
        let judgement = match judgements.next() {
            None => Judgement::Fails(ProductDifference::OtherTensors),
            Some(first @ Judgement::Fails(..)) => {
                judgements.find(|other| !matches!(other, Judgement::Fails(..))).unwrap_or(first)
            }
            Some(first) => first,
        };
        let extent = form.extent();
        let ks = stored.ks(0);
        let short = ks.iter().filter_map(|(k, elements)| Some(((*k)?, elements))).find(|(k, _)| !k.is_all(extent));
        match (judgement, short) {
            (Judgement::Holds, _) if form.is_loose || form.shift.is_none() || ks.contains_key(&None) => Judgement::Open,
            (Judgement::Holds, _) if form.shift != Some(0) => {
                Judgement::Fails(ProductDifference::ShiftedK { by: form.shift.unwrap_or(0).unsigned_abs() })
            }
            (Judgement::Holds, Some(_)) if !is_whole => Judgement::Open,
            (Judgement::Holds, Some((k, elements))) => {
                Judgement::Fails(ProductDifference::PartialK { elements: *elements, k: k.pieces().to_vec(), extent })
            }
            (judgement, _) => judgement,
        }
    }

    /// `order` has the declared factor that each operand is.
    fn compare_axes(&self, shapes: &Shapes, stored: &Stored, order: [usize; 2]) -> Judgement {
        let writer = FormulaWriter::new(shapes, stored, Some(self.names()));
        let mut judgement = Judgement::Holds;
        for (side, declared) in order.map(|i| &self.factors[i]).into_iter().enumerate() {
            let factor = &stored.terms[0].factors[side];
            let shape = &shapes.0[declared.tensor];
            for (position, (axis, index)) in
                shape.axes.iter().zip(&declared.indices).enumerate().filter(|(_, (axis, _))| axis.extent > 1)
            {
                let name = &shape.name;
                let is_summed = axis.bit & (factor.k | factor.summed) != 0;
                let relation =
                    self.output.position(index).map(|to| writer.relations(0, side, position).map(|all| all[to]));
                let wrong_axis =
                    || ProductDifference::WrongAxis { factor: name.clone(), index: index.clone(), is_summed };
                match relation {
                    None if is_summed => {}
                    None => return Judgement::Fails(wrong_axis()),
                    Some(_) if is_summed => return Judgement::Fails(wrong_axis()),
                    Some(None) => judgement = Judgement::Open,
                    Some(Some(relation)) if relation.offsets == [0; 2] => {}
                    Some(Some(_)) => {
                        return Judgement::Fails(ProductDifference::MovedIndex {
                            factor: name.clone(),
                            index: index.clone(),
                        });
                    }
                }
            }
        }
        judgement
    }
}
