//! What a kernel can reach by name, through calls, addresses and initializers.

use rustc_hash::FxHashSet;

use crate::error::{Problem, Result};
use crate::gpu::Gpu;
use crate::image::Image;
use crate::shared::SharedLayout;
use crate::syntax::{Item, Operand, Storage};
use crate::types::Space;

pub(crate) struct Reachable<'a> {
    /// Each function's index in the module, and its body. The kernel is the first.
    pub(crate) functions: Vec<(usize, Vec<Item<'a>>)>,
    names: FxHashSet<&'a str>,
}

fn names_in<'a>(item: &Item<'a>) -> impl Iterator<Item = &'a str> {
    let operands =
        if let Item::Statement(statement) = item { statement.operands.as_deref().unwrap_or(&[]) } else { &[] };
    let elements = operands.iter().flat_map(|operand| match operand {
        Operand::Vector(elements) => elements,
        single => std::slice::from_ref(single),
    });
    elements.filter_map(|operand| match *operand {
        Operand::Name(name, _)
        | Operand::Offset(name, _)
        | Operand::Element(name, _)
        | Operand::Address(Some(name), _) => Some(name),
        _ => None,
    })
}

impl<'a> Reachable<'a> {
    pub(crate) fn from_kernel(image: &'a Image, kernel: usize, problems: &mut Vec<Problem>) -> Self {
        let module = image.module();
        let mut reachable = Self { functions: Vec::new(), names: FxHashSet::default() };
        let mut pending = vec![module.functions[kernel].name.as_str()];
        let mut parsed = FxHashSet::default();
        let mut items_left = module.limits.items();
        while let Some(name) = pending.pop() {
            if !reachable.names.insert(name) {
                continue;
            }
            if let Some(&index) = image.variable_index.get(name) {
                pending.extend(module.variables[index].addresses.iter().map(|(_, symbol)| symbol.name.as_str()));
            }
            let Some(&index) = module.function_index.get(name) else { continue };
            let function = &module.functions[index];
            if function.is_defined() && (index == kernel || !function.is_entry) && parsed.insert(index) {
                let items = module.body(function, &mut items_left, problems);
                pending.extend(items.iter().flat_map(names_in));
                reachable.functions.push((index, items));
            }
        }
        reachable
    }

    /// The layout of shared memory. `ptxas` places the kernel's own variables, then the module's, then those of
    /// functions, and drops unused ones.
    pub(crate) fn shared_layout(&self, image: &Image, gpu: &Gpu) -> Result<SharedLayout> {
        // The kernel's variables have rank 0, the module's rank 1, and those of functions the ranks from 2 up.
        let of_module = image.module().variables.iter().enumerate();
        let mut variables: Vec<_> = of_module.map(|(position, variable)| (1, (None, position), variable)).collect();
        for (rank, (index, items)) in self.functions.iter().enumerate() {
            for (position, item) in items.iter().enumerate() {
                if let Item::Declaration(variable) = item {
                    variables.push((2 * rank, (Some(*index), position), variable));
                }
            }
        }
        variables.retain(|(.., variable)| {
            variable.storage == Storage::Memory(Space::Shared) && self.names.contains(variable.name.as_str())
        });
        variables.sort_by_key(|&(rank, ..)| rank);
        let used: Vec<_> = variables.into_iter().map(|(_, declared, variable)| (declared, variable)).collect();
        let uses_reserved = self.names.iter().any(|name| SharedLayout::reserved_offset(name).is_some());
        SharedLayout::new(gpu, &used, uses_reserved)
    }
}

#[cfg(test)]
mod tests {
    use crate::{CompileOptions, Gpu, Image, Module, Program};

    #[test]
    fn a_shared_variable_that_only_a_vector_names_gets_a_place() {
        let ptx = ".version 8.4 .entry k() { .reg .b64 d; .shared .b32 unused, used; mov.b64 d, {used, 0}; }";
        let image = Image::new(Module::parse(ptx).unwrap(), |_, _| Ok(0)).unwrap();
        let program = Program::compile(&image, "k", &Gpu::SM_90, CompileOptions::default()).unwrap();
        assert_eq!(program.shared.variables.iter().map(|variable| &variable.name).collect::<Vec<_>>(), ["used"]);
    }
}
