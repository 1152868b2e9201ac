//! The nodes of graphs. Each kind has a call that adds one, a call that changes one, and a call that changes one in an
//! executable graph, and the three end with the same arguments.

use std::mem::discriminant;
use std::sync::Arc;

use super::copies::{read_3d_copy, read_transfer};
use super::graphs::read_edges;
use super::kernels::{apply_attribute, config_of, driver_arguments};
use crate::api::Api;
use crate::codes::{INVALID_VALUE, Result, lack};
use crate::context::{Rows, Work};
use crate::driver;

/// The kinds of node, in the order of `cudaGraphNodeType`.
const KINDS: [&str; 14] = [
    "KernelNode",
    "MemcpyNode",
    "MemsetNode",
    "HostNode",
    "ChildGraphNode",
    "EmptyNode",
    "EventWaitNode",
    "EventRecordNode",
    "ExternalSemaphoresSignalNode",
    "ExternalSemaphoresWaitNode",
    "MemAllocNode",
    "MemFreeNode",
    "BatchMemOpNode",
    "ConditionalNode",
];
/// The offset of `bytesize` in `cudaMemAllocNodeParams`. `dptr` follows it.
const ALLOCATION_BYTES_OFFSET: u64 = 104;
/// The offset of the union in `cudaGraphNodeParams`, and that of `copyParams` in `cudaMemcpyNodeParams`.
const INNER_OFFSET: u64 = 16;

fn kind_of(work: &Work) -> &'static str {
    match work {
        Work::Kernel(_) | Work::Gemm(_) => "KernelNode",
        Work::Transfer(transfer) if transfer.is_memset() => "MemsetNode",
        Work::Transfer(_) => "MemcpyNode",
        Work::HostFunction(_) => "HostNode",
        Work::Graph(_) => "ChildGraphNode",
        Work::Nothing => "EmptyNode",
        Work::Wait(_) => "EventWaitNode",
        Work::Record(_) => "EventRecordNode",
        Work::Allocate(_) => "MemAllocNode",
        Work::Free(_) => "MemFreeNode",
    }
}

/// The work of a node. `earlier` is what the node has done until now, if it exists.
fn read_work(api: &mut Api, kind: &str, arguments: &[u64], earlier: Option<&Work>) -> Result<Work> {
    let call = api.call.base_name();
    let first = arguments[0];
    Ok(match kind {
        "KernelNode" => {
            let [mut function, grid, middle, block, shared, pointers, extra] = api.caller.words(first)?;
            if function == 0 && api.call.is_of_driver() {
                [function] = api.caller.words(first + 56)?;
            }
            let mut config = config_of([grid, middle, block, shared & 0xffff_ffff]);
            if let Some(Work::Kernel(kernel)) = earlier {
                config.cluster = kernel.config.cluster;
                config.is_cooperative = kernel.config.is_cooperative;
            }
            api.caller.kernel_work(function, config, driver_arguments(api, pointers, extra)?)?
        }
        "MemcpyNode" if api.call.is_of_driver() => Work::from(driver::read_3d_copy(api, first)?),
        "MemcpyNode" => Work::from(read_3d_copy(api, call, first)?),
        "MemcpyNode1D" | "MemcpyNodeToSymbol" | "MemcpyNodeFromSymbol" => {
            let copy = format!("cuda{}", kind.replace("Node", "").replace("1D", ""));
            Work::from(read_transfer(api, &copy, arguments)?.ok_or(INVALID_VALUE)?.0)
        }
        "MemsetNode" => {
            let [start, pitch, value_and_size, width, height] = api.caller.words(first)?;
            let size = Some(value_and_size >> 32).filter(|size| [1, 2, 4].contains(size)).ok_or(INVALID_VALUE)?;
            let rows = Rows::one(start, width.saturating_mul(size)).repeated(height, pitch);
            Work::from(api.caller.fill(call, rows, &value_and_size.to_le_bytes()[..size as usize])?)
        }
        "HostNode" => api.caller.words(first).map(|[function, data]| Work::HostFunction([function, data, 0, 0]))?,
        "ChildGraphNode" => Work::Graph(api.caller.graphs.snapshot(first)?),
        "EmptyNode" => Work::Nothing,
        "EventWaitNode" => Work::Wait(first),
        "EventRecordNode" => Work::Record(first),
        "MemAllocNode" => {
            let [bytes] = api.caller.words(first.wrapping_add(ALLOCATION_BYTES_OFFSET))?;
            let (address, work) = api.caller.allocation_node(bytes)?;
            api.put_word(first + ALLOCATION_BYTES_OFFSET + 8, address).map(|()| work)?
        }
        "MemFreeNode" => api
            .caller
            .range_at(first)
            .filter(|range| range.start == first)
            .map(|_| Work::Free(first))
            .ok_or(INVALID_VALUE)?,
        "Node" => {
            let kind = *KINDS.get(api.int_at(first)? as usize).ok_or(INVALID_VALUE)?;
            let inner = first + INNER_OFFSET;
            let [argument] = match kind {
                "MemcpyNode" => [inner + INNER_OFFSET],
                "ChildGraphNode" | "EventWaitNode" | "EventRecordNode" | "MemFreeNode" => api.caller.words(inner)?,
                _ => [inner],
            };
            read_work(api, kind, &[argument], earlier)?
        }
        _ => lack(&format!("{call}` for a `{kind}"))?,
    })
}

/// Gives a node, in an executable graph or else in its own, other work of the same kind.
fn change(api: &mut Api, kind: &str, executable: Option<u64>, node: u64, arguments: &[u64]) -> Result {
    let earlier = api.caller.graphs.node_in(executable, node)?.work.clone();
    let work = read_work(api, kind, arguments, Some(&earlier))?;
    if discriminant(&work) != discriminant(&earlier) {
        return Err(INVALID_VALUE.into());
    }
    api.caller.graphs.node_in(executable, node)?.work = work;
    Ok(())
}

/// Writes a node's parameters, if it is of a kind whose parameters can be read back.
fn put_parameters(api: &mut Api, name: &str, node: u64, result: u64) -> Result {
    match api.caller.graphs.node_in(None, node)?.work.clone() {
        work if !name.contains(kind_of(&work)) => Err(INVALID_VALUE.into()),
        Work::Kernel(kernel) => {
            let program = api.caller.program;
            let pointers = kernel.arguments().map(|bytes| program.allocate(bytes)).collect::<Result<Vec<_>>>()?;
            let config = kernel.config;
            let sizes = [&config.grid[..], &config.block, &[config.shared as u32, 0]].concat();
            api.put_word(result, kernel.function)?;
            api.caller.write(result + 8, bytemuck::cast_slice(&sizes))?;
            api.put_words(result + 40, &[program.allocate(bytemuck::cast_slice(&pointers))?, 0])
        }
        Work::HostFunction([function, data, ..]) => api.put_words(result, &[function, data]),
        Work::Wait(handle) | Work::Record(handle) | Work::Free(handle) => api.put_word(result, handle),
        _ => lack(api.call.base_name()),
    }
}

pub(super) fn call(api: &mut Api, name: &str) -> Result<bool> {
    let Some(name) = name.strip_prefix("cudaGraph").filter(|name| name.contains("Node")) else { return Ok(false) };
    let kind = name.replace("SetParams", "").replace("SetEvent", "");
    match (name, api.call.arguments) {
        ("NodeGetType", [node, result, ..]) => {
            let kind = kind_of(&api.caller.graphs.node_in(None, node)?.work);
            api.put_int(result, KINDS.iter().take_while(|&&other| other != kind).count() as u64)?;
        }
        ("NodeSetEnabled", [executable, node, value, ..]) => {
            api.caller.graphs.node_in(Some(executable), node)?.is_enabled = value as u32 != 0
        }
        ("NodeGetEnabled", [executable, node, result, ..]) => {
            let is_enabled = api.caller.graphs.node_in(Some(executable), node)?.is_enabled;
            api.put_int(result, is_enabled.into())?;
        }
        ("KernelNodeSetAttribute", [node, attribute, value, ..]) => {
            let value = api.caller.words(value)?;
            let Work::Kernel(kernel) = &mut api.caller.graphs.node_in(None, node)?.work else {
                return Err(INVALID_VALUE.into());
            };
            Arc::make_mut(kernel).configure(|config| apply_attribute(config, attribute as u32, value));
        }
        (_, [node, result, ..]) if name.ends_with("GetParams") || name.ends_with("GetEvent") => {
            put_parameters(api, name, node, result)?
        }
        (_, [result, graph, nodes, ref rest @ ..]) if name.starts_with("Add") => {
            let (data, rest) =
                if name == "AddNode" && api.call.has_version(2) { (rest[0], &rest[1..]) } else { (0, &rest[..]) };
            let edges = read_edges(api, nodes, data, rest[0])?;
            let work = read_work(api, &name["Add".len()..], &rest[1..], None)?;
            let node = api.caller.graphs.add_node(graph, edges, work)?;
            api.put_word(result, node)?;
        }
        _ if kind == name => return Ok(false),
        (_, [first, second, ref rest @ ..]) => match kind.strip_prefix("Exec") {
            Some(kind) => change(api, kind, Some(first), second, rest)?,
            None => change(api, &kind, None, first, &api.call.arguments[1..])?,
        },
    }
    Ok(true)
}
