//! Saves a launch as a folder that `lanescope run` takes.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs;
use std::path::Path;

use lanescope_cudart::{Allocation, Request};
use lanescope_sim::{Argument, Launch, demangled};

use crate::files::{Pending, cannot, hex};
use crate::launch_file::Buffer;
use crate::prepared::device_reader;
use crate::tensor::{DType, write_safetensors};

/// Each aligned word of an argument, with its offset. Some are pointers.
fn words(argument: &Argument) -> impl Iterator<Item = (usize, u64)> {
    let bytes = if let Argument::Bytes(bytes) = argument { &bytes[..] } else { &[] };
    (0..).step_by(8).zip(bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes))
}

/// `--tensor` can give a name that another allocation has too, or that safetensors files reserve. It cannot give a dash.
fn unique_name(request: &Request, Allocation { name, number, .. }: &Allocation) -> String {
    let is_shared = request.allocations.values().any(|other| other.name == *name && other.number != *number);
    if is_shared || name == "__metadata__" { format!("{name}-{number}") } else { name.clone() }
}

/// The allocation that a word points into, or just behind, as a buffer with the shape that the launch has for it.
fn buffer(request: &Request, word: u64) -> Option<Buffer> {
    let (&address, allocation) =
        request.allocations.range(..=word).next_back().filter(|(start, own)| word - **start <= own.bytes)?;
    let name = unique_name(request, allocation);
    let shaped = request.launch.tensors.iter().find(|tensor| tensor.address == address).and_then(|tensor| {
        let dtype = tensor.ty.map(DType::of).or(DType::unsigned(tensor.element_bytes as usize))?;
        Some(Buffer::on_host(&name, dtype, tensor.shape.clone()))
    });
    let whole = shaped.filter(|buffer| buffer.bytes as u64 == allocation.bytes);
    Some(Buffer { address, ..whole.unwrap_or_else(|| Buffer::on_host(&name, DType::U8, vec![allocation.bytes])) })
}

/// As an item of `args`. It adds the buffers that it points to.
fn argument(request: &Request, argument: &Argument, buffers: &mut BTreeMap<u64, Buffer>) -> String {
    let (mut bytes, mut pointers) =
        (if let Argument::Bytes(bytes) = argument { bytes.clone() } else { Vec::new() }, Vec::new());
    for (offset, word, buffer) in
        words(argument).filter_map(|(offset, word)| Some((offset, word, buffer(request, word)?)))
    {
        bytes[offset..][..8].copy_from_slice(&(word - buffer.address).to_le_bytes());
        pointers.push((offset, buffer.name.clone()));
        buffers.insert(buffer.address, buffer);
    }
    let digits = hex(&bytes);
    match &pointers[..] {
        [] => format!("{{ bytes = \"{digits}\" }}"),
        [(_, name)] if bytes == [0; 8] => format!("\"{name}\""),
        _ => {
            let pointers: Vec<_> = pointers.iter().map(|(offset, name)| format!("{offset} = \"{name}\"")).collect();
            format!("{{ bytes = \"{digits}\", pointers = {{ {} }} }}", pointers.join(", "))
        }
    }
}

pub(super) fn save(parent: &Path, number: u64, request: &Request) -> Result<(), String> {
    let Launch { kernel, grid, block, shared, arguments, .. } = &request.launch;
    let (kernel, mut buffers) = (kernel.as_deref().unwrap_or_default(), BTreeMap::new());
    let mut toml = format!("ptx    = \"kernel.ptx\"\nkernel = {}\n", toml::Value::from(kernel));
    _ = writeln!(toml, "grid   = {grid:?}\nblock  = {block:?}\nshared = {shared}\nargs   = [");
    arguments.iter().for_each(|own| _ = writeln!(toml, "    {},", argument(request, own, &mut buffers)));
    toml += "]\n\n# Shapes that `--tensor` did not give are inferred, and may lack outer axes.\n[buffers]\n";
    let buffers: Vec<_> = buffers.into_values().collect();
    buffers.iter().for_each(|buffer| _ = writeln!(toml, "{} = {{ file = \"inputs.safetensors\" }}", buffer.name));

    let plain = demangled(kernel);
    let short = plain.split('<').next().and_then(|name| name.rsplit("::").next()).unwrap_or_default();
    let folder = parent.join(format!("{number:04}-{:.60}", short.replace(|c: char| !c.is_alphanumeric(), "_")));
    fs::create_dir_all(&folder).map_err(|error| cannot("create", &folder, error))?;
    let file = |name: &str| Pending::new(&folder.join(name));
    let read = device_reader(request.device);
    let files = [
        file("inputs.safetensors")?.write(|to| write_safetensors(to, &buffers, [].into(), read))?,
        file("kernel.ptx")?.write_text(request.ptx)?,
        file("launch.toml")?.write_text(&toml)?,
    ];
    Pending::commit(files)
}
