//! What was computed, as formulas.

use super::Stored;
use super::form::{Factor, Form, Source};
use super::ranges::Ranges;
use super::relation::Relation;
use crate::checks::coverage;
use crate::checks::fragments::FragmentContext;
use crate::checks::fragments::shapes::{Axes, Axis, Shape, Shapes};
use crate::memory::region_of;
use crate::shadow::origins::address_of;
use crate::{Computed, Formula};

/// The most formulas that are given for one tensor.
const MAX_FORMULAS: usize = 4;

/// Writes one [`Stored`] down.
pub(super) struct FormulaWriter<'a> {
    shapes: &'a Shapes,
    stored: &'a Stored,
    /// The names of the destination's axes.
    names: Vec<String>,
}

/// How a tensor inside a term is seen from outside.
#[derive(Clone)]
struct Context {
    term: usize,
    /// Which of the term's roles its lines have, if any.
    role: Option<usize>,
    /// The axes that enclosing sums run along, with their names.
    bound: Vec<(Axes, String)>,
}

/// The name of k in a sum inside that many others, in that term.
fn summed(depth: usize, term: usize) -> String {
    let letter = ["k", "j", "i", "l"][depth % 4];
    if term == 0 { letter.into() } else { format!("{letter}{term}") }
}

/// `m`, `m + 64` or `m - 64`
fn offset(name: &str, by: i64) -> String {
    match by {
        0 => name.into(),
        _ => format!("{name} {} {}", if by < 0 { "-" } else { "+" }, by.abs()),
    }
}

/// `0..192 of 232`, or `0..256` if that is all.
fn range(k: &Ranges, extent: i64) -> String {
    if k.is_all(extent) { k.to_string() } else { format!("{k} of {extent}") }
}

impl<'a> FormulaWriter<'a> {
    /// Without `names`, the axes that vary within a tile are m and n, and the others b, h and so on.
    pub(super) fn new(shapes: &'a Shapes, stored: &'a Stored, names: Option<Vec<String>>) -> Self {
        let axes = &shapes.0[stored.tensor].axes;
        let tiled = stored.axes[0] | stored.axes[1];
        let is_tiled = |axis: &Axis| axis.bit & tiled != 0 || axes.len() <= 2;
        let count = axes.iter().filter(|axis| is_tiled(axis)).count();
        let letters = |letters: &'static str| letters.chars().map(String::from).chain((0..).map(|i| format!("x{i}")));
        let (mut inner, mut outer) = (letters(&"pqmn"[4 - count.min(4)..]), letters("bhgc"));
        let own = axes.iter().flat_map(|axis| if is_tiled(axis) { inner.next() } else { outer.next() });
        Self { shapes, stored, names: names.unwrap_or_else(|| own.collect()) }
    }

    pub(super) fn text(&self) -> String {
        let stored = self.stored;
        let mut ranges = Vec::new();
        let mut terms = Vec::new();
        for (term, form) in stored.terms.iter().enumerate() {
            let name = summed(0, term);
            ranges.push(self.outer_range(term, form, &name));
            let contexts = [0, 1].map(|side| Context { term, role: Some(side), bound: Vec::new() });
            terms.push(self.product(form, &name, contexts, 0, &mut ranges));
        }
        let sum = if stored.is_altered { format!("f({})", terms.join(" + ")) } else { terms.join(" + ") };
        let indices = if stored.is_irregular { "…".into() } else { self.names.join(", ") };
        let name = &self.shapes.0[stored.tensor].name;
        let is_open = |form: &Form| form.factors.iter().any(|factor| factor.source == Source::Unknown);
        if terms.len() > 1 && stored.terms.iter().any(is_open) {
            return format!("{name}[{indices}] = a sum of several products, not all of which could be followed");
        }
        let ranges: Vec<_> = ranges
            .iter()
            .enumerate()
            .filter(|(i, range)| !ranges[..*i].contains(range))
            .map(|(_, range)| range.as_str())
            .collect();
        format!("{name}[{indices}] = {sum} over {}", ranges.join(" and "))
    }

    fn outer_range(&self, term: usize, form: &Form, name: &str) -> String {
        let all = self.stored.ks(term);
        let extent = form.extent();
        let union = all.keys().try_fold(Ranges::default(), |union, k| union.union((*k)?));
        let more = if form.is_loose { " and further axes" } else { "" };
        match union {
            Some(k) if all.len() == 1 => format!("{name} in {}{more}", range(&k, extent)),
            Some(k) => format!("{name} in parts of {} that differ between outputs{more}", range(&k, extent)),
            None if form.is_loose => format!("{name}{more}"),
            None => format!("{name} in a range that was not followed"),
        }
    }

    fn product(
        &self,
        form: &Form,
        name: &str,
        contexts: [Context; 2],
        depth: usize,
        ranges: &mut Vec<String>,
    ) -> String {
        let mut texts = [0, 1].map(|side| {
            let k = match form.shift {
                _ if side == form.leader() => name.into(),
                Some(shift) => offset(name, [-shift, shift][side]),
                None if form.is_loose => format!("{name} + *"),
                None => format!("π({name})"),
            };
            let k = if side == 0 && form.is_sparse { format!("{k} (2:4)") } else { k };
            self.factor(&form.factors[side], k, contexts[side].clone(), side, depth, ranges)
        });
        // The kernel may compute the transpose, with the operands exchanged.
        if depth == 0 && self.stored.axes[1] < self.stored.axes[0] && self.stored.axes[1] != 0 {
            texts.reverse();
        }
        format!("Σ {}", texts.join(" · "))
    }

    fn factor(
        &self,
        factor: &Factor,
        k: String,
        mut context: Context,
        side: usize,
        depth: usize,
        ranges: &mut Vec<String>,
    ) -> String {
        let bound = vec![(factor.k, k), (factor.summed, "*".into())];
        let text = match &factor.source {
            Source::Unknown => return "?".into(),
            Source::Packed(tensor) => format!("{}[…]", self.shapes.0[*tensor].name),
            Source::Tensor(tensor) => {
                context.bound.extend(bound);
                self.leaf(*tensor, &context)
            }
            Source::Product(inner, half) => {
                let (form, own) = &**inner;
                let name = &summed(depth + 1, context.term);
                let extent = form.extent();
                ranges.push(own.as_ref().map_or(name.clone(), |own| format!("{name} in {}", range(own, extent))));
                let key = Context { role: (depth == 0).then_some(2 + side), bound, ..context };
                let contexts = if *half == 0 { [key, context] } else { [context, key] };
                let text = self.product(form, name, contexts, depth + 1, ranges);
                if !factor.is_altered {
                    return format!("({text})");
                }
                text
            }
        };
        if factor.is_altered { format!("f({text})") } else { text }
    }

    fn leaf(&self, tensor: usize, context: &Context) -> String {
        let shape = &self.shapes.0[tensor];
        let label = |(position, axis): (usize, &Axis)| match context.bound.iter().find(|(mask, _)| mask & axis.bit != 0)
        {
            Some((mask, name)) if name != "*" => {
                // One k may run along several axes.
                let others = shape.axes.iter().filter(|other| other.bit & mask != 0);
                let step: i64 = others.clone().filter(|other| other.bit > axis.bit).map(|other| other.extent).product();
                let is_inner = others.clone().any(|other| other.bit < axis.bit);
                let mut name =
                    if name.contains(' ') && others.count() > 1 { format!("({name})") } else { name.clone() };
                name.extend((step > 1).then(|| format!(" / {step}")));
                name.extend(is_inner.then(|| format!(" % {}", axis.extent)));
                name
            }
            Some((_, name)) => name.clone(),
            None if axis.extent == 1 => "0".into(),
            None => context.role.and_then(|role| self.free(context.term, role, position, axis)).unwrap_or("?".into()),
        };
        format!("{}[{}]", shape.name, shape.axes.iter().enumerate().map(label).collect::<Vec<_>>().join(", "))
    }

    /// How an axis of a factor follows each axis of the destination.
    pub(super) fn relations(&self, term: usize, role: usize, position: usize) -> Option<&'a [Relation]> {
        self.stored.roles[term][role]
            .relations
            .chunks(self.names.len().max(1))
            .nth(position)
            .filter(|_| !self.stored.is_irregular)
    }

    /// An axis that is not summed over, in terms of the destination's.
    fn free(&self, term: usize, role: usize, position: usize, own: &Axis) -> Option<String> {
        let stored = self.stored;
        let relations = self.relations(term, role, position)?;
        let foreign = if role < 2 { stored.axes[1 - role] } else { stored.axes[0] | stored.axes[1] };
        let axes = self.shapes.0[stored.tensor].axes.iter().zip(relations).zip(&self.names);
        let axes =
            axes.map(|((axis, relation), name)| (axis, relation, name)).filter(|(axis, ..)| axis.bit & foreign == 0);
        let [least, most] = relations.first()?.values;
        let mut same =
            axes.clone().filter(|(axis, relation, _)| relation.offsets == [0; 2] && axis.extent == own.extent);
        let mut shifted = axes.clone().filter(|(_, relation, _)| relation.offsets[0] == relation.offsets[1]);
        let mut divided = axes.clone().filter(|(_, relation, _)| relation.divisors[0] <= relation.divisors[1]);
        let tiled = axes.clone().filter(|(axis, ..)| role < 2 && axis.bit & stored.axes[role] != 0);
        let tiled: Vec<_> = tiled.map(|(.., name)| name.as_str()).collect();
        let is_spread = stored.roles[term][role].spread & own.bit != 0;
        (same.next().map(|(.., name)| name.clone()))
            .or((least == most).then(|| least.to_string()))
            .or(shifted.next().map(|(_, relation, name)| offset(name, relation.offsets[0])))
            .or(divided.next().map(|(_, relation, name)| format!("{name} / {}", relation.divisors[0])))
            .or(axes
                .clone()
                .find(|(_, relation, _)| relation.wraps)
                .map(|(.., name)| format!("{name} % {}", own.extent)))
            .or((is_spread && !tiled.is_empty()).then(|| format!("π({})", tiled.join(", "))))
    }
}

/// An entry for each tensor that was written or has an intent. What was never written is known only if the run is
/// `complete`.
pub(in crate::checks::fragments) fn computed(
    context: &FragmentContext,
    shapes: &Shapes,
    products: &[Stored],
    complete: bool,
) -> Vec<Computed> {
    let grid = context.grid;
    let written: Vec<_> = grid.journal.written_allocations(grid.global).map(|it| region_of(it.address)).collect();
    let describe = |(tensor, shape): (usize, &Shape)| {
        let names = context.intents.iter().find(|intent| intent.output() == tensor).map(|intent| intent.names());
        let address = address_of(shape.start);
        if !written.contains(&region_of(address)) && names.is_none() {
            return None;
        }
        let skipped = coverage::unwritten(grid, &shape.view()).map(|(_, skipped)| skipped);
        // The tensor around a view may reach past the view's memory. Its gaps are then left to the view.
        let elements = shape.elements as u64;
        let has_products = products.iter().any(|stored| stored.tensor == tensor);
        if skipped.as_ref().map_or(!has_products, |skipped| skipped.count == elements) && names.is_none() {
            return None;
        }
        let mut formulas = Vec::<Formula>::new();
        for stored in products.iter().filter(|stored| stored.tensor == tensor && stored.is_known()) {
            let text = FormulaWriter::new(shapes, stored, names.clone()).text();
            let elements = stored.tiles.values().map(|tile| tile.0).sum();
            match formulas.iter_mut().find(|known| known.text == text) {
                Some(known) => known.elements += elements,
                None => formulas.push(Formula { text, elements }),
            }
        }
        formulas.sort_by_key(|formula| std::cmp::Reverse(formula.elements));
        formulas.truncate(MAX_FORMULAS);
        let (unwritten, unwritten_within) =
            skipped.filter(|_| complete).map(|it| (it.count, it.within)).unwrap_or_default();
        Some(Computed { formulas, unwritten, unwritten_within, ..Computed::new(&shape.name, elements) })
    };
    shapes.0.iter().enumerate().filter_map(describe).collect()
}

impl Stored {
    /// Whether the source of any of its factors is known.
    fn is_known(&self) -> bool {
        self.terms.iter().flat_map(|form| &form.factors).any(|factor| factor.source != Source::Unknown)
    }
}
