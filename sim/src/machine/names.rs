//! Turns the machine's indices and addresses into the names that a report uses.

use lanescope_isa::{LANES, Lanes, SharedVariable};

use super::grid::{Grid, coordinates};
use crate::Tensor;
use crate::detail::{IndexSet, NamedAddress, Role, ThreadId, WarpId};

/// Each `warp` is an index in its cluster, and each shared address is one in its cluster's shared memory.
impl Grid<'_> {
    pub(crate) fn warp_id(&self, cluster: u64, warp: u32) -> WarpId {
        let block_warps = self.block_warps();
        WarpId { block: self.block_coordinates(cluster, warp / block_warps), warp: warp % block_warps }
    }

    pub(crate) fn thread_id(&self, cluster: u64, warp: u32, lane: usize) -> ThreadId {
        let warp = self.warp_id(cluster, warp);
        let thread = coordinates(u64::from(warp.warp) * LANES as u64 + lane as u64, self.launch.block);
        ThreadId { warp, lane: lane as u32, thread }
    }

    /// The role of an instruction that a whole warp executes.
    pub(crate) fn warp_role(&self, cluster: u64, warp: u32) -> Role {
        let WarpId { block, warp } = self.warp_id(cluster, warp);
        Role::Warps { block, warps: IndexSet(1 << warp) }
    }

    /// The role of an instruction that some lanes execute.
    pub(crate) fn lanes_role(&self, cluster: u64, warp: u32, lanes: Lanes) -> Role {
        let ThreadId { warp, thread, .. } = self.thread_id(cluster, warp, lanes.first().unwrap_or(0));
        Role::Lanes { warp, lanes: lanes.into(), thread: (lanes.len() == 1).then_some(thread) }
    }

    /// The first tensor that holds an address.
    pub(crate) fn tensor_at(&self, address: u64) -> Option<&Tensor> {
        self.launch.tensors.iter().find(|tensor| {
            let bytes = tensor.shape.iter().fold(tensor.element_bytes, |bytes, &extent| bytes.saturating_mul(extent));
            address.wrapping_sub(tensor.address) < bytes
        })
    }

    pub(crate) fn global_address(&self, address: u64) -> NamedAddress {
        let element = self.tensor_at(address).and_then(|tensor| tensor.element_at(address));
        element.unwrap_or_else(|| match self.global.near(address) {
            Some(buffer) => NamedAddress::Offset {
                variable: source_name(&buffer.name).into(),
                offset: address.wrapping_sub(buffer.address),
            },
            None => NamedAddress::Unnamed { address },
        })
    }

    /// The last variable that starts at or before an address of one block's shared memory.
    fn variable_in_block(&self, address: u32) -> Option<&SharedVariable> {
        self.program.shared.variables.iter().rfind(|variable| variable.address <= address)
    }

    /// Names an address of one block's shared memory, which may lie past its end.
    pub(super) fn address_in_block(&self, address: u32) -> NamedAddress {
        match self.variable_in_block(address) {
            Some(variable) => NamedAddress::Offset {
                variable: source_name(&variable.name).into(),
                offset: (address - variable.address).into(),
            },
            None => NamedAddress::Unnamed { address: address.into() },
        }
    }

    pub(crate) fn shared_address(&self, address: u32) -> NamedAddress {
        self.address_in_block(address % self.shared_stride())
    }

    /// The start of the variable that holds a shared address, or else of its block's shared memory.
    pub(crate) fn variable_start(&self, address: u32) -> u32 {
        let within = address % self.shared_stride();
        address - within + self.variable_in_block(within).map_or(0, |variable| variable.address)
    }
}

/// The source's name of a variable inside a C++ function, which is mangled as `_ZZ…E4tile`.
pub(crate) fn source_name(name: &str) -> &str {
    let after_scope = |(at, _): (usize, &str)| {
        let rest = &name[at + 1..];
        let plain = rest.trim_start_matches(|c: char| c.is_ascii_digit());
        (rest[..rest.len() - plain.len()].parse() == Ok(plain.len())).then_some(plain)
    };
    name.match_indices('E').find_map(after_scope).filter(|_| name.starts_with("_ZZ")).unwrap_or(name)
}
