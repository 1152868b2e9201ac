//! Graphs as wholes: their edges, their instantiation, their updates and their launches.

use crate::api::Api;
use crate::codes::{INVALID_VALUE, Result, UPDATE_FAILURE};
use crate::context::Edge;

/// `cudaGraphInstantiateFlagAutoFreeOnLaunch`
const AUTO_FREE: u64 = 1;
/// The `cudaGraphEdgeData` of a programmatic edge: it leaves from the kernel's trigger, and has the type 1.
const PROGRAMMATIC_EDGE: u64 = 0x01_00_01;

/// Reads the nodes that something depends on, with their `cudaGraphEdgeData` if `data` is not null.
pub(super) fn read_edges(api: &Api, nodes: u64, data: u64, count: u64) -> Result<Vec<Edge>> {
    let nodes = api.caller.list(nodes, count)?;
    let data = if data == 0 { vec![0; nodes.len()] } else { api.caller.list(data, count)? };
    Ok(nodes.into_iter().zip(data).map(|(from, data)| Edge { from, is_programmatic: data != 0 }).collect())
}

fn edge_data(edge: &Edge) -> u64 {
    if edge.is_programmatic { PROGRAMMATIC_EDGE } else { 0 }
}

/// Fills arrays that have room for as many items as the program says at `count`, and stores the number of items there.
/// If the first array is null, it only stores their number.
fn put_columns<const N: usize>(api: &Api, arrays: [u64; N], count: u64, mut items: Vec<[u64; N]>) -> Result {
    if arrays[0] != 0 {
        let [room] = api.caller.words(count)?;
        items.truncate(room as usize);
    }
    for (column, array) in arrays.into_iter().enumerate().filter(|&(_, array)| array != 0) {
        api.put_words(array, &items.iter().map(|item| item[column]).collect::<Vec<_>>())?;
    }
    api.put_word(count, items.len() as u64)
}

/// Each edge of a graph, as its two nodes and its data.
fn edges(api: &Api, graph: u64) -> Result<Vec<[u64; 3]>> {
    let nodes = api.caller.graphs.get(graph)?.nodes.iter();
    Ok(nodes.flat_map(|(&to, node)| node.edges.iter().map(move |edge| [edge.from, to, edge_data(edge)])).collect())
}

fn instantiate(api: &mut Api, result: u64, graph: u64, flags: u64) -> Result {
    let executable = api.caller.graphs.instantiate(graph, flags & AUTO_FREE != 0)?;
    api.put_word(result, executable)
}

pub(super) fn call(api: &mut Api, name: &str) -> Result<bool> {
    // The second version of a call about edges has an array of their data before their count.
    let has_data = api.call.has_version(2);
    let data_and_count = |first: u64, second: u64| if has_data { (first, second) } else { (0, first) };
    match (name, api.call.arguments) {
        ("cudaGraphCreate", [result, ..]) => {
            let graph = api.caller.graphs.create();
            api.put_word(result, graph)?;
        }
        ("cudaGraphClone", [result, original, ..]) => {
            let graph = api.caller.graphs.clone_graph(original)?;
            api.put_word(result, graph)?;
        }
        ("cudaGraphNodeFindInClone", [result, original, clone, ..]) => {
            let found = api.caller.graphs.get(clone)?.nodes.iter().find(|(_, node)| node.original == Some(original));
            api.put_word(result, *found.ok_or(INVALID_VALUE)?.0)?;
        }
        ("cudaGraphDestroy", [graph, ..]) => api.caller.destroy_graph(graph)?,
        ("cudaGraphDestroyNode", [node, ..]) => api.caller.graphs.remove_node(node)?,
        ("cudaGraphAddDependencies" | "cudaGraphRemoveDependencies", [_, from, to, fourth, fifth, ..]) => {
            let (data, count) = data_and_count(fourth, fifth);
            for (edge, to) in read_edges(api, from, data, count)?.into_iter().zip(api.caller.list(to, count)?) {
                api.caller.graphs.set_edge(to, edge, name.contains("Add"))?;
            }
        }
        ("cudaGraphGetNodes" | "cudaGraphGetRootNodes", [graph, result, count, ..]) => {
            let nodes = api
                .caller
                .graphs
                .get(graph)?
                .nodes
                .iter()
                .filter(|(_, node)| node.edges.is_empty() || !name.contains("Root"));
            put_columns(api, [result], count, nodes.map(|(&handle, _)| [handle]).collect())?;
        }
        ("cudaGraphGetEdges", [graph, from, to, fourth, fifth, ..]) => {
            let (data, count) = data_and_count(fourth, fifth);
            put_columns(api, [from, to, data], count, edges(api, graph)?)?;
        }
        ("cudaGraphNodeGetDependencies" | "cudaGraphNodeGetDependentNodes", [node, result, third, fourth, ..]) => {
            let (data, count) = data_and_count(third, fourth);
            let own = usize::from(name.ends_with("Dependencies"));
            let edges = edges(api, api.caller.graphs.owner(node)?)?.into_iter().filter(|edge| edge[own] == node);
            put_columns(api, [result, data], count, edges.map(|edge| [edge[1 - own], edge[2]]).collect())?;
        }
        // The driver's call of this name is an old one without flags.
        ("cudaGraphInstantiate", [result, graph, ..]) if api.call.is_of_driver() => instantiate(api, result, graph, 0)?,
        ("cudaGraphInstantiate" | "cudaGraphInstantiateWithFlags", [result, graph, flags, ..]) => {
            instantiate(api, result, graph, flags)?
        }
        ("cudaGraphInstantiateWithParams", [result, graph, parameters, ..]) => {
            let [flags] = api.caller.words(parameters)?;
            instantiate(api, result, graph, flags)?;
            api.put_word(parameters + 16, 0).and(api.put_int(parameters + 24, 0))?;
        }
        ("cudaGraphExecUpdate", [executable, graph, third, fourth, ..]) => {
            let failure = api.caller.graphs.update(executable, graph)?;
            let result = failure.map_or(0, |failure| failure as u64);
            if api.call.is_of_driver() && !api.call.has_version(2) {
                api.put_optional_word(third, 0).and(api.put_optional_int(fourth, result))?;
            } else if third != 0 {
                api.put_words(third, &[result, 0, 0])?;
            }
            failure.map_or(Ok(()), |_| Err(UPDATE_FAILURE))?;
        }
        ("cudaGraphLaunch", [executable, stream, ..]) => api.caller.launch_graph(executable, api.stream(stream)?)?,
        ("cudaGraphExecDestroy", [executable, ..]) => api.caller.destroy_executable(executable)?,
        ("cudaDeviceGetGraphMemAttribute", [_, _, result, ..]) => api.put_word(result, api.caller.graph_bytes())?,
        ("cudaGraphUpload" | "cudaDeviceGraphMemTrim" | "cudaDeviceSetGraphMemAttribute", _) => {}
        _ => return Ok(false),
    }
    Ok(true)
}
