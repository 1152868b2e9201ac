//! PyTorch's tensors: their memory, which behaves as under its caching allocator, and their names and shapes.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use lanescope_session::host::tensor_around;
use lanescope_sim::detail::{StreamRemedy, Verb};
use lanescope_sim::{Launch, View};
use serde::Deserialize;

use super::clock::CommandId;
use super::history::{AccessRecord, Operation};
use super::{Caller, Context, MemcpyKind, MemoryKind, Rows};
use crate::codes::{INVALID_VALUE, Result};

/// PyTorch rounds the size of a block up to a multiple of this.
const BLOCK_BYTES: u64 = 512;
/// How many freed blocks are remembered that other streams may still be using.
const MAX_BUSY_BLOCKS: usize = 1024;

#[derive(Clone, Deserialize)]
struct Array {
    name: String,
    address: u64,
    /// PyTorch's name of the type.
    dtype: String,
    element_bytes: u64,
    /// For each axis, its extent and its stride in bytes.
    axes: Vec<(u64, i64)>,
}

/// What Python says about a launch. `python/lanescope_exec/launches.py` writes it.
#[derive(Clone, Default, Deserialize)]
pub struct Description {
    arrays: Vec<Array>,
    /// Whether the arrays are the kernel's arguments. Otherwise they are those that its callers have in their
    /// variables.
    are_arguments: bool,
    /// Whether the launch is being timed, so that it needs the cycle model.
    pub is_timed: bool,
    /// The settings that an autotuner tries or has chosen.
    pub configuration: Option<String>,
    /// Whether the autotuner only tries them.
    pub is_trial: bool,
}

/// The memory of a freed tensor, which another stream than its own may still be using.
struct BusyBlock {
    stream: u64,
    bytes: u64,
    use_elsewhere: AccessRecord,
    place: String,
}

#[derive(Default)]
pub(crate) struct Tensors {
    /// The address of the program's function that returns a [`Description`] as JSON.
    pub(crate) describer: Option<u64>,
    /// By its address, the stream of each tensor's memory, and the tensor that it was allocated for.
    blocks: HashMap<u64, (u64, Option<Array>)>,
    busy: VecDeque<BusyBlock>,
    /// The blocks that were freed while commands were queued, which may use them.
    deferred: Vec<u64>,
    has_allocated: bool,
}

impl Tensors {
    /// Forgets the freed tensors, so that one test is not blamed for another's.
    pub(crate) fn forget_freed(&mut self) {
        self.busy.clear();
    }

    pub(super) fn is_pytorch(&self) -> bool {
        self.has_allocated
    }
}

impl Array {
    fn elements(&self) -> u64 {
        self.axes.iter().fold(1, |elements, &(extent, _)| elements.saturating_mul(extent))
    }
}

impl Context {
    /// Frees a tensor's memory. The next tensor of its size and its stream gets it at once, unless `record_stream` has
    /// named the other streams that use it.
    pub(crate) fn release_tensor(&mut self, address: u64, recorded_streams: &[u64]) -> Result {
        let (stream, _) = self.tensors.blocks.remove(&address).ok_or(INVALID_VALUE)?;
        let bytes = self.memory.at(address).ok_or(INVALID_VALUE)?.bytes().next_multiple_of(BLOCK_BYTES);
        let ordered = self.streams.before_next(stream);
        let is_elsewhere =
            |record: &AccessRecord| !ordered.contains(record.id) && !recorded_streams.contains(&record.id.stream);
        if let Some(use_elsewhere) = self.history.forget(address).into_iter().rfind(is_elsewhere) {
            let place = use_elsewhere.accesses.runs.first().map(|run| self.bytes_name(run)).unwrap_or_default();
            self.tensors.busy.push_front(BusyBlock { stream, bytes, use_elsewhere, place });
            self.tensors.busy.truncate(MAX_BUSY_BLOCKS);
        }
        self.tensors.deferred.push(address);
        while let Some(address) = self.tensors.deferred.pop_if(|_| self.queue.is_empty()) {
            self.remove(address)?;
        }
        Ok(())
    }

    fn check_reuse(&mut self, stream: u64, bytes: u64) {
        let fits = |block: &BusyBlock| (block.stream, block.bytes) == (stream, bytes.next_multiple_of(BLOCK_BYTES));
        let Some(block) =
            self.tensors.busy.iter().position(fits).and_then(|position| self.tensors.busy.remove(position))
        else {
            return;
        };
        if !self.streams.before_next(stream).contains(block.use_elsewhere.id) {
            let operation = Arc::new(Operation::Call { name: "a new tensor".into(), verb: Some(Verb::Allocates) });
            let reuse = AccessRecord { id: CommandId { number: 0, stream }, operation, accesses: Arc::default() };
            self.report_race(&reuse, &block.use_elsewhere, block.place, StreamRemedy::RecordStream);
        }
    }

    /// The tensor that a kernel's pointer most likely stands for: the largest that starts there among its callers'
    /// variables, or else the one that the memory was allocated for.
    fn guess(&self, candidates: &[Array], pointer: u64, argument: usize) -> Option<Array> {
        let named =
            candidates.iter().rev().filter(|array| array.address == pointer).max_by_key(|array| array.elements());
        let allocated =
            || Some(Array { name: format!("argument{argument}"), ..self.tensors.blocks.get(&pointer)?.1.clone()? });
        named.cloned().or_else(allocated)
    }

    /// Gives a launch the names and the shapes of its tensors. `pointers` has each with the number of its argument.
    pub(super) fn apply_description(
        &mut self,
        description: &Description,
        pointers: &[(usize, u64)],
        launch: &mut Launch,
    ) {
        let Description { arrays, are_arguments, .. } = description;
        let guesses = pointers.iter().filter_map(|&(argument, pointer)| self.guess(arrays, pointer, argument));
        let arrays: Vec<_> = if *are_arguments { arrays.clone() } else { guesses.collect() };
        for Array { name, address, dtype, element_bytes, axes } in arrays {
            let view = View::new(name, address, element_bytes, axes);
            let on_device = self.memory.at(address).filter(|allocation| allocation.kind == MemoryKind::Device);
            let Some(allocation) = on_device.map(|allocation| allocation.device_address) else { continue };
            let is_in_allocation = |other: u64| self.memory.at(other).is_some_and(|it| it.device_address == allocation);
            if !launch.tensors.iter().any(|tensor| is_in_allocation(tensor.address)) {
                self.device.rename(allocation, &view.name);
            }
            if *are_arguments || !launch.tensors.iter().any(|tensor| tensor.address == address) {
                launch.tensors.extend(dtype.parse().ok().and_then(|dtype| tensor_around(&view, dtype)));
            }
            if *are_arguments {
                launch.views.push(view);
            }
        }
    }
}

impl Caller<'_> {
    /// Allocates a tensor's memory. `tensor` is an [`Array`] as JSON, or empty.
    pub(crate) fn acquire_tensor(&mut self, bytes: u64, stream: u64, tensor: &str) -> Result<u64> {
        let address = self.allocate_named(bytes, MemoryKind::Device, |number| format!("tensor{number}"))?;
        let array = serde_json::from_str(tensor).ok().map(|array| Array { address, ..array });
        self.tensors.blocks.insert(address, (stream, array));
        self.tensors.has_allocated = true;
        self.check_reuse(stream, bytes);
        Ok(address)
    }

    /// Copies an operator's input to the CPU, or its result back. On a GPU the host would not wait for that.
    pub(crate) fn copy_for_operator(&mut self, operator: &str, to: Rows, from: Rows, stream: u64) -> Result {
        let mut transfer = self.copy(operator, to, from, MemcpyKind::Default)?;
        transfer.poisons_unwritten = self.checks_hazards() && transfer.is_to_pageable();
        self.enqueue(stream, transfer.into())
    }

    /// Asks Python about the launch that the calling thread is making.
    pub(super) fn describe_launch(&mut self) -> Result<Description> {
        let Some(describer) = self.tensors.describer else { return Ok(Description::default()) };
        let text = match self.call_back([describer, 0, 0, 0])? {
            0 => String::new(),
            address => self.program.text(address)?,
        };
        Ok(serde_json::from_str(&text).unwrap_or_default())
    }
}
