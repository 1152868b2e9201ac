//! Streams, events, host functions and stream capture.

use crate::api::Api;
use crate::codes::Result;
use crate::context::Work;

/// `cudaEventRecordExternal`, `cudaEventWaitExternal` and `cudaStreamSetCaptureDependencies`
const FIRST_FLAG: u64 = 1;

fn create_stream(api: &mut Api, result: u64, flags: u64, priority: u64) -> Result {
    let stream = api.caller.create_stream(flags as u32, priority as i32)?;
    api.put_word(result, stream)
}

pub(super) fn call(api: &mut Api, name: &str) -> Result<bool> {
    match (name, api.call.arguments) {
        ("cudaStreamCreate", [result, ..]) => create_stream(api, result, 0, 0)?,
        ("cudaStreamCreateWithFlags", [result, flags, ..]) => create_stream(api, result, flags, 0)?,
        ("cudaStreamCreateWithPriority", [result, flags, priority, ..]) => create_stream(api, result, flags, priority)?,
        ("cudaStreamDestroy", [stream, ..]) => api.caller.destroy_stream(stream)?,
        ("cudaStreamGetFlags", [stream, result, ..]) => {
            api.put_int(result, api.caller.flags_and_priority(api.stream(stream)?).0.into())?
        }
        ("cudaStreamGetPriority", [stream, result, ..]) => {
            api.put_int(result, api.caller.flags_and_priority(api.stream(stream)?).1 as u64)?
        }
        ("cudaStreamGetId", [stream, result, ..]) => api.put_word(result, api.stream(stream)?)?,
        ("cudaStreamGetDevice", [_, result, ..]) => api.put_int(result, 0)?,
        ("cudaDeviceGetStreamPriorityRange", [least, greatest, ..]) => {
            api.put_optional_int(least, 0).and(api.put_optional_int(greatest, 0))?
        }
        ("cudaLaunchHostFunc", [stream, function, data, ..]) => {
            api.caller.enqueue(api.stream(stream)?, Work::HostFunction([function, data, 0, 0]))?;
        }
        ("cudaStreamAddCallback", [stream, function, data, ..]) => {
            api.caller.enqueue(api.stream(stream)?, Work::HostFunction([function, stream, 0, data]))?;
        }
        ("cudaEventCreate" | "cudaEventCreateWithFlags", [result, flags, ..]) => {
            let event = api.caller.create_event(if name == "cudaEventCreate" { 0 } else { flags as u32 });
            api.put_word(result, event)?;
        }
        ("cudaEventDestroy", [event, ..]) => api.caller.destroy_event(event)?,
        ("cudaEventRecord" | "cudaEventRecordWithFlags", [event, stream, flags, ..]) => {
            api.caller.record_event(event, api.stream(stream)?, name.ends_with("Flags") && flags & FIRST_FLAG != 0)?;
        }
        ("cudaEventElapsedTime", [result, start, end, ..]) => {
            let milliseconds = api.caller.elapsed(start, end)?;
            api.caller.write(result, &(milliseconds as f32).to_ne_bytes())?;
        }
        ("cudaStreamWaitEvent", [stream, event, flags, ..]) => {
            api.caller.make_stream_wait(api.stream(stream)?, event, flags & FIRST_FLAG != 0)?
        }
        ("cudaDeviceSynchronize" | "cudaThreadSynchronize", _) => {
            api.caller.forbid_wait_in_capture(None)?;
            api.caller.synchronize_device()?;
            api.check_fault()?;
        }
        ("cudaStreamSynchronize" | "cudaStreamQuery" | "cudaEventSynchronize" | "cudaEventQuery", [handle, ..]) => {
            let clock = if name.contains("Stream") {
                let stream = api.stream(handle)?;
                api.caller.forbid_wait_in_capture(Some(stream))?;
                api.caller.before_stream(stream)
            } else {
                api.caller.before_event(handle)?
            };
            if name.ends_with("Query") { api.caller.query(&clock) } else { api.caller.synchronize(&clock) }?;
            api.check_fault()?;
        }
        _ => return capture_call(api, name),
    }
    Ok(true)
}

fn capture_call(api: &mut Api, name: &str) -> Result<bool> {
    match (name, api.call.arguments) {
        ("cudaStreamBeginCapture", [stream, mode, ..]) => {
            api.caller.begin_capture(api.stream(stream)?, mode as u32, None)?
        }
        ("cudaStreamBeginCaptureToGraph", [stream, graph, nodes, _, count, mode, ..]) => {
            let stream = api.stream(stream)?;
            api.caller.begin_capture(stream, mode as u32, Some(graph))?;
            let nodes = api.caller.list(nodes, count)?;
            api.caller.update_frontier(stream, nodes, true)?;
        }
        ("cudaStreamEndCapture", [stream, result, ..]) => {
            api.put_optional_word(result, 0)?;
            let stream = api.stream(stream)?;
            let graph = api.caller.end_capture(stream)?;
            api.put_optional_word(result, graph)?;
        }
        ("cudaStreamIsCapturing", [stream, result, ..]) => {
            api.put_int(result, api.caller.capture_status(api.stream(stream)?).0.into())?
        }
        (
            "cudaStreamGetCaptureInfo",
            [stream, status_result, id_result, graph_result, nodes_result, fifth, sixth, ..],
        ) => {
            let (status, frontier) = api.caller.capture_status(api.stream(stream)?);
            api.put_int(status_result, status.into())?;
            let Some(frontier) = frontier else { return Ok(true) };
            api.put_optional_word(id_result, frontier.graph)?;
            if api.call.has_version(2) {
                let (edges_result, count_result) = if api.call.has_version(3) { (fifth, sixth) } else { (0, fifth) };
                api.put_optional_word(graph_result, frontier.graph)?;
                api.put_optional_word(count_result, frontier.nodes.len() as u64)?;
                for (result, words) in [(nodes_result, &frontier.nodes), (edges_result, &vec![0; frontier.nodes.len()])]
                {
                    if result != 0 {
                        api.put_word(result, api.caller.program.allocate(bytemuck::cast_slice(words))?)?;
                    }
                }
            }
        }
        ("cudaStreamUpdateCaptureDependencies", [stream, nodes, third, fourth, fifth, ..]) => {
            let (count, flags) = if api.call.has_version(2) { (fourth, fifth) } else { (third, fourth) };
            let stream = api.stream(stream)?;
            let nodes = api.caller.list(nodes, count)?;
            api.caller.update_frontier(stream, nodes, flags & FIRST_FLAG != 0)?;
        }
        ("cudaThreadExchangeStreamCaptureMode", [mode, ..]) => {
            let earlier = api.caller.exchange_capture_mode(api.int_at(mode)?);
            api.put_int(mode, earlier.into())?;
        }
        _ => return Ok(false),
    }
    Ok(true)
}
