//! Where a kernel's shared variables lie.

use rustc_hash::FxHashMap;

use crate::error::{Problem, Result};
use crate::gpu::Gpu;
use crate::syntax::VariableDeclaration;

/// A declaration: the function that it stands in, if any, and its position there or in the module.
pub(crate) type DeclarationId = (Option<usize>, usize);

/// A block's shared memory: the static variables, then the dynamic part.
#[derive(Debug, Default)]
pub struct SharedLayout {
    /// The lowest address that the kernel may use: 0 if it asks where the reserved bytes are.
    pub base: u32,
    /// The address at which the launch's dynamic bytes start.
    pub dynamic: u32,
    /// The variables, ordered by address.
    pub variables: Vec<SharedVariable>,
    addresses: FxHashMap<DeclarationId, u32>,
}

/// A variable in shared memory.
#[derive(Debug)]
pub struct SharedVariable {
    /// The name in the PTX.
    pub name: String,
    /// The address of the variable's first byte.
    pub address: u32,
}

impl SharedLayout {
    /// The bytes before the first variable, in which CUDA's libraries keep their own data.
    pub const RESERVED: u32 = 1024;

    /// The value of a `%reserved_smem_offset_…` register on an H100.
    pub(crate) fn reserved_offset(register: &str) -> Option<u32> {
        match register.strip_prefix("%reserved_smem_offset_")? {
            "begin" | "0" | "1" => Some(0),
            "end" => Some(288),
            "cap" => Some(Self::RESERVED),
            _ => None,
        }
    }

    /// Places the variables in the order given, as `ptxas` does.
    pub(crate) fn new(gpu: &Gpu, used: &[(DeclarationId, &VariableDeclaration)], uses_reserved: bool) -> Result<Self> {
        let mut layout = Self { base: if uses_reserved { 0 } else { Self::RESERVED }, ..Self::default() };
        let (dynamic, fixed): (Vec<_>, Vec<_>) = used.iter().partition(|(_, variable)| variable.is_extern);
        let dynamic_align = dynamic.iter().map(|(_, variable)| variable.align.max(16)).max().unwrap_or(1);
        let mut end = 0u64;
        for (declaration, variable) in fixed.into_iter().chain(dynamic) {
            let (align, bytes) = if variable.is_extern { (dynamic_align, 0) } else { (variable.align, variable.bytes) };
            let offset = end.next_multiple_of(align.into());
            end = offset + bytes;
            if end > gpu.shared_bytes.into() {
                let limit = format!("the {} bytes that a block can have on {}", gpu.shared_bytes, gpu.arch);
                return Err(Problem::new(
                    variable.line,
                    format!("`{}` takes shared memory past {limit}", variable.name),
                ));
            }
            let address = Self::RESERVED + offset as u32;
            layout.addresses.insert(declaration, address);
            layout.variables.push(SharedVariable { name: variable.name.clone(), address });
        }
        layout.dynamic = Self::RESERVED + end as u32;
        Ok(layout)
    }

    pub(crate) fn address(&self, function: Option<usize>, position: usize) -> Option<u32> {
        self.addresses.get(&(function, position)).copied()
    }
}
