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

/// An address in the shared memory of another block of the cluster: one more than its rank, above an offset of 24 bits.
///
/// A block's own addresses have zeros there, so they are the same in every block. `mapa` keeps them so.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PeerAddress {
    /// The block's rank in the cluster.
    pub rank: u32,
    /// The address in that block.
    pub offset: u32,
}

impl PeerAddress {
    pub(crate) const OFFSET_BITS: u32 = 24;
    /// `mapa` takes a higher rank for this one, which no cluster has.
    pub(crate) const MAX_RANK: u32 = 127;

    /// Takes a shared address apart, unless it is one of the block's own.
    #[inline(always)]
    pub fn of(address: u32) -> Option<Self> {
        let rank = (address >> Self::OFFSET_BITS).wrapping_sub(1);
        (rank <= Self::MAX_RANK).then_some(Self { rank, offset: address % (1 << Self::OFFSET_BITS) })
    }

    /// Converts an address as sm_100's kernels see it: with its block's rank above the offset, also in that block
    /// itself. An instruction that cannot reach other blocks takes a bare offset too.
    #[inline(always)]
    pub fn of_ranked(address: u32, own: u32, spans_cluster: bool) -> u32 {
        match address >> Self::OFFSET_BITS {
            0 if !spans_cluster => address,
            rank @ ..=Self::MAX_RANK => Self::map(address, rank, own),
            _ => address,
        }
    }

    /// What `mapa` makes of an address in the block with the rank `own`.
    pub fn map(address: u32, rank: u32, own: u32) -> u32 {
        let tag = if rank == own { 0 } else { rank.min(Self::MAX_RANK) + 1 };
        tag << Self::OFFSET_BITS | (address % (1 << Self::OFFSET_BITS))
    }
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
