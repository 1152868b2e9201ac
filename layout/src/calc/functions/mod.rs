//! The calculator's functions, as one table. A method or a member of C++ is the function that takes its object first.

mod algebra;
mod blackwell;
mod descriptors;
mod dsl;
mod hopper;
mod modes;
mod numbers;
mod tensor_copies;
mod tensor_memory;
mod tensors;
mod tiled;
mod triton;

use std::collections::HashMap;
use std::sync::LazyLock;

pub(super) use self::hopper::EXTENDED_SHAPES;
pub(super) use self::tensor_copies::MappedCopy;
use super::arguments::Arguments;
use super::{Engine, Kind, Settings};
use crate::error::{Result, refuse};

/// A function of the calculator.
#[derive(Debug)]
#[non_exhaustive]
pub struct Function {
    /// Its names, separated by spaces. `{A,B,C}` stands for each of those letters.
    pub names: &'static str,
    /// Its parameters. `[…]` is optional, and `…` repeats.
    pub parameters: &'static str,
    /// One line that says what it returns.
    pub summary: &'static str,
    run: Run,
}

type Run = fn(&Arguments) -> Result<Kind>;

const fn function(names: &'static str, parameters: &'static str, summary: &'static str, run: Run) -> Function {
    Function { names, parameters, summary, run }
}

fn wrap(result: Result<impl Into<Kind>>) -> Result<Kind> {
    result.map(Into::into)
}

/// All functions, by topic.
pub const FUNCTIONS: &[(&str, &[Function])] = &[
    ("Building", modes::BUILDING),
    ("Looking", modes::LOOKING),
    ("Regrouping", modes::REGROUPING),
    ("Algebra", algebra::ALGEBRA),
    ("Tensors", tensors::TENSORS),
    ("Tiled MMAs", tiled::MMAS),
    ("Tiled copies", tiled::COPIES),
    ("Hopper", hopper::ATOMS),
    ("Blackwell", blackwell::ATOMS),
    ("Scale factors", blackwell::SCALES),
    ("Tensor memory", tensor_memory::TENSOR_MEMORY),
    ("Tensor copies", tensor_copies::TENSOR_COPIES),
    ("Descriptors and tensor maps", descriptors::DESCRIPTORS),
    ("Comparing, also with Triton", triton::COMPARING),
    ("Numbers and types", numbers::NUMBERS),
    ("The CuTe DSL", dsl::DSL),
];

/// The keywords of the CuTe DSL for parameters that have another name here.
#[rustfmt::skip]
const KEYWORDS: &[(&str, &str)] = &[
    ("A", "a input layout src target tensor lhs block atom inner x"), ("T", "tiler rhs offset"), ("B", "tiler outer b"),
    ("c", "coord crd"), ("projection", "proj"), ("profile", "target_profile"), ("n", "cotarget"),
    ("shape", "trg_shape"), ("b", "begin"), ("e", "end"), ("item", "elem"), ("rank", "up_to_rank"),
    ("thread", "thr_idx index"), ("threads", "thr_layout tiler"), ("values", "val_layout"),
    ("warps", "atom_layout_mnk"),
    ("permutations", "permutation_mnk"), ("atom", "op op_or_atom"), ("operation", "op"), ("A", "iterator"),
    ("L", "layout"), ("type", "dtype element_type copy_internal_type"), ("TV", "layout_tv"), ("tile", "tiler_mn"),
    ("mma", "tiled_mma"), ("copy", "tiled_copy"), ("M", "m"), ("S", "s"),
];

fn all() -> impl Iterator<Item = &'static Function> {
    FUNCTIONS.iter().flat_map(|(_, functions)| *functions)
}

/// The function of that name, and the letter that the name has in the braces.
pub(super) fn find(name: &str) -> Option<(&'static Function, char)> {
    static INDEX: LazyLock<HashMap<String, (&Function, char)>> = LazyLock::new(|| {
        let spellings = all().flat_map(|function| function.spellings().map(move |spelling| (function, spelling)));
        spellings.map(|(function, (name, letter))| (name, (function, letter))).collect()
    });
    INDEX.get(name).copied()
}

/// How many coordinates a call may visit one by one. The algebra visits none, however large its layouts.
pub(super) fn enumerated(name: &str, values: &[Kind]) -> usize {
    let size = |value: &Kind| match value {
        Kind::Distributed(tensor) => tensor.layout.threads() << tensor.layout.registers.len(),
        Kind::Shared(memory) => memory.layout.shape().iter().product(),
        _ => value.view().map_or(0, |view| view.size().min(1 << 22)),
    };
    let visits = matches!(name, "descriptor" | "tcgen05_descriptor" | "equivalent" | "bank_conflicts")
        || name.ends_with("mma_desc");
    if visits { values.iter().map(size).sum::<i64>() as usize } else { 0 }
}

pub(super) fn names() -> impl Iterator<Item = String> {
    all().flat_map(Function::spellings).map(|(name, _)| name)
}

impl Function {
    /// Each name, with the first letter of its choice from the braces.
    fn spellings(&self) -> impl Iterator<Item = (String, char)> {
        self.names.split(' ').flat_map(|name| {
            let mut parts = name.split(['{', '}']);
            let [before, letters, after] = [(); 3].map(|()| parts.next().unwrap_or_default());
            letters
                .split(',')
                .map(move |letter| ([before, letter, after].concat(), letter.chars().next().unwrap_or(' ')))
        })
    }

    /// The position of the parameter that a keyword names.
    fn position(&self, keyword: &str) -> Option<usize> {
        let parameters = || self.parameters.split(", ").map(|parameter| parameter.trim_matches(['[', ']', '…']));
        let is_alias = |parameter: &str| {
            KEYWORDS.iter().any(|(ours, theirs)| *ours == parameter && theirs.split(' ').any(|known| known == keyword))
        };
        parameters().position(|parameter| parameter == keyword).or_else(|| parameters().position(is_alias))
    }
}

/// A call of a function of the table.
pub(super) struct Invocation<'a> {
    pub(super) name: &'a str,
    pub(super) values: Vec<Kind>,
    /// The keyword of each value, if it has one.
    pub(super) keywords: Vec<Option<&'a str>>,
    /// How many of the last values were template arguments.
    pub(super) templates: usize,
    pub(super) settings: Settings,
}

impl Invocation<'_> {
    pub(super) fn run(self) -> Result<Kind> {
        let Self { name, templates, settings, .. } = self;
        let Some((function, letter)) = find(name) else { refuse!(Syntax, "`{name}` is unknown") };
        let signature = format_args!("{name}({})", function.parameters);
        let mut placed: Vec<Option<Kind>> = Vec::new();
        for (value, keyword) in self.values.into_iter().zip(self.keywords) {
            let Some(position) = keyword.map_or(Some(placed.len()), |keyword| function.position(keyword)) else {
                refuse!(Invalid, "{signature} has no parameter `{}`", keyword.unwrap_or_default())
            };
            placed.resize(placed.len().max(position + 1), None);
            if placed[position].replace(value).is_some() {
                refuse!(Invalid, "argument {} of {signature} is given twice", position + 1);
            }
        }
        let parameters = function.parameters.split(", ").filter(|parameter| !parameter.is_empty());
        let least = parameters.clone().filter(|parameter| !parameter.starts_with('[')).count();
        let most = if function.parameters.contains('…') { usize::MAX } else { parameters.count() };
        if !(least..=most).contains(&placed.len()) {
            refuse!(Invalid, "too {} arguments for {signature}", if placed.len() < least { "few" } else { "many" });
        }
        let values: Vec<_> = placed.into_iter().map(|value| value.unwrap_or(Kind::Keep)).collect();
        let arguments = Arguments { function, name, letter, values: &values, templates, settings };
        (function.run)(&arguments).map_err(|error| error.within(name))
    }
}
