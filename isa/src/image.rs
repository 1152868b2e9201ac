//! A module whose variables have addresses.

use rustc_hash::FxHashMap;

use crate::decode::VariableLocation;
use crate::error::{Problem, Result};
use crate::shared::SharedLayout;
use crate::syntax::{AddressInitializer, Module, Storage, VariableDeclaration};
use crate::types::Space;

/// The size of the constant bank.
const MAX_CONSTANT_BYTES: u64 = 64 << 10;

/// The value of a pointer to the module's function `index`. No memory lies there.
pub(crate) fn function_address(index: usize) -> u64 {
    (0x0f09 << 32) + 16 * index as u64
}

/// A module whose `.global` and `.const` variables have addresses.
#[derive(Debug)]
pub struct Image {
    module: Module,
    pub(crate) variable_index: FxHashMap<String, usize>,
    /// For each variable of the module, its address in its own space.
    addresses: Vec<Option<u64>>,
    constant_bytes: u64,
}

impl Image {
    /// Gives each variable an address. `allocate` returns the address of zeroed global memory for a name and a size, or
    /// says why it cannot.
    pub fn new(
        module: Module,
        mut allocate: impl FnMut(&str, u64) -> std::result::Result<u64, String>,
    ) -> Result<Self> {
        let mut variable_index = FxHashMap::default();
        let mut addresses = Vec::new();
        let mut constant_bytes = 0u64;
        for (index, variable) in module.variables.iter().enumerate() {
            let address = match variable.storage {
                _ if variable.is_extern || variable.ty.is_none() => None,
                Storage::Memory(Space::Global) => {
                    Some(allocate(&variable.name, variable.bytes).map_err(|why| Problem::new(variable.line, why))?)
                }
                Storage::Memory(Space::Const) => {
                    constant_bytes = constant_bytes.next_multiple_of(variable.align.into()) + variable.bytes;
                    Some(constant_bytes - variable.bytes)
                }
                _ => None,
            };
            if constant_bytes > MAX_CONSTANT_BYTES {
                return Err(Problem::new(
                    variable.line,
                    format!("`{}` takes constant memory past 64 KiB", variable.name),
                ));
            }
            // A definition takes the place of an `.extern` declaration.
            let known = variable_index.entry(variable.name.clone()).or_insert(index);
            if address.is_some() {
                *known = index;
            }
            addresses.push(address);
        }
        Ok(Self { module, variable_index, addresses, constant_bytes })
    }

    /// The module.
    pub fn module(&self) -> &Module {
        &self.module
    }

    /// The size of the `.const` variables together.
    pub fn constant_bytes(&self) -> u64 {
        self.constant_bytes
    }

    /// The names of the `.global` and `.const` variables.
    pub fn variable_names(&self) -> impl Iterator<Item = &str> {
        let variables = self.module.variables.iter().zip(&self.addresses);
        variables.filter(|(_, address)| address.is_some()).map(|(variable, _)| variable.name.as_str())
    }

    /// The space, the address and the size of a `.global` or `.const` variable.
    pub fn variable(&self, name: &str) -> Option<(Space, u64, u64)> {
        let index = *self.variable_index.get(name)?;
        let VariableDeclaration { storage: Storage::Memory(space), bytes, .. } = self.module.variables[index] else {
            return None;
        };
        Some((space, self.addresses[index]?, bytes))
    }

    /// Calls `write` with the space, the address and the contents of each run of the variables' initial bytes.
    pub fn initialize(&self, mut write: impl FnMut(Space, u64, &[u8])) -> Result<()> {
        for (variable, &address) in self.module.variables.iter().zip(&self.addresses) {
            let (Storage::Memory(space), Some(address)) = (variable.storage, address) else { continue };
            for (offset, bytes) in &variable.initial {
                write(space, address + offset, bytes);
            }
            for (offset, symbol) in &variable.addresses {
                let bytes = self.symbol_value(variable, symbol)?.to_le_bytes();
                write(space, address + offset, &bytes[..variable.ty.map_or(8, |ty| ty.bytes().min(8)) as usize]);
            }
        }
        Ok(())
    }

    fn symbol_value(&self, initialized: &VariableDeclaration, symbol: &AddressInitializer) -> Result<u64> {
        let address = match self.module.function_index.get(&symbol.name) {
            Some(&index) => function_address(index),
            None => match self.place(&symbol.name, &SharedLayout::default()) {
                Ok(place) => place.address + if symbol.generic { place.space.window() } else { 0 },
                Err(why) => return Err(Problem::new(initialized.line, format!("`{}` {why}", symbol.name))),
            },
        };
        Ok(address.wrapping_add_signed(symbol.offset) >> symbol.shift)
    }

    /// Where a variable of the module lies, or why it has no place.
    pub(crate) fn place(
        &self,
        name: &str,
        shared: &SharedLayout,
    ) -> std::result::Result<VariableLocation, &'static str> {
        let index = *self.variable_index.get(name).ok_or("is not declared")?;
        let variable = &self.module.variables[index];
        match (variable.storage, self.addresses[index].or(shared.address(None, index).map(u64::from))) {
            (Storage::Memory(space), Some(address)) => Ok(variable.at(space, address)),
            _ if variable.ty.is_none() => Err("is a texture or a surface, which are not supported"),
            _ => Err("is not defined in this PTX"),
        }
    }
}
