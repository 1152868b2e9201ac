//! Faults between the commands of a program: its kernels, copies and frees, and the host's own accesses.

use super::Words;
use crate::report::detail::{NamedAddress, StreamAccess, StreamRemedy, Verb};

pub(super) fn stream_race(earlier: &StreamAccess, later: &StreamAccess, bytes: &str, remedy: StreamRemedy) -> Words {
    let (first, second) = (&earlier.stream, &later.stream);
    let headline = match remedy {
        StreamRemedy::GridDependencyWait => {
            format!(
                "`{}` {} bytes before it waits for `{}`, which {} them",
                later.command, later.verb, earlier.command, earlier.verb
            )
        }
        StreamRemedy::RecordStream => {
            format!("a new tensor in {second} gets the memory of a freed one, which {earlier} in no order")
        }
        _ => format!("{later} bytes that {earlier}, in no order"),
    };
    let help = match remedy {
        StreamRemedy::Event => format!(
            "record an event in {first} and let {second} wait for it with `cudaStreamWaitEvent`, or use one stream for both"
        ),
        StreamRemedy::GraphEdge => {
            "make the later node depend on the earlier: with an edge, or in a capture with `cudaStreamWaitEvent`".into()
        }
        StreamRemedy::GridDependencyWait => {
            "a dependent launch starts before the kernel in front of it has ended; move this access behind \
             `cudaGridDependencySynchronize()`, which is `griddepcontrol.wait`"
                .into()
        }
        StreamRemedy::WaitStream => {
            format!("let {second} wait for {first} with `wait_stream`, or use one stream for both")
        }
        StreamRemedy::RecordStream => {
            format!(
                "call the tensor's `record_stream` with {first}, or let {second} wait for {first} before the tensor is freed"
            )
        }
    };
    Words::new(headline).note(format!("both touch {bytes}")).help(help)
}

pub(super) fn use_after_free(command: &StreamAccess, allocation: &str) -> Words {
    Words::new(format!("{command} `{allocation}`, which is not allocated at that time"))
        .help("a graph keeps the addresses that it was built with, so keep its memory until its last launch has ended")
}

pub(super) fn unwritten_input(command: &StreamAccess, bytes: &str) -> Words {
    Words::new(format!("{command} bytes that nothing has written"))
        .note(format!("the first are {bytes}; it gets all ones for them, which is a NaN or -1"))
        .help("if a kernel should have written them, look at its masks; or else make the tensor with `torch.zeros`")
}

pub(super) fn host_race(command: &StreamAccess, address: Option<&NamedAddress>) -> Words {
    let verb = if command.verb == Verb::Reads { "writes" } else { "uses" };
    let note = address.map(|address| match address {
        NamedAddress::Offset { variable, offset } => format!("its first access is to byte {offset} of `{variable}`"),
        other => format!("its first access is to {other}"),
    });
    Words::new(format!("the host {verb} bytes that {command}, before it has waited for that"))
        .notes(note)
        .help("call `cudaStreamSynchronize` or `cudaDeviceSynchronize` before that access")
}
