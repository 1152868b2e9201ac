//! Saves a launch as a folder that `lanescope run` takes: its arguments, its module's variables, and all memory that
//! those lead to. Any aligned 8 bytes that hold an address in an allocation, or just behind one, count as a pointer.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::fs;
use std::path::Path;

use lanescope_cuda::LaunchRequest;
use lanescope_session::Session;
use lanescope_session::files::{PendingFile, cannot, hex};
use lanescope_session::launch_file::Buffer;
use lanescope_session::tensor::{DType, write_safetensors};
use lanescope_session::tensor_map::MapSpec;
use lanescope_sim::{Argument, Device, Extent, Launch, Limits, Module, TENSOR_MAP_BYTES, demangled, find_tensor_maps};

use crate::quoted;

const INPUTS: &str = "file = \"inputs.safetensors\"";

/// A buffer or a variable, whose pointers have been made offsets.
struct SavedMemory {
    buffer: Buffer,
    data: Vec<u8>,
    /// The additional keys of its entry in the launch file.
    keys: String,
    is_variable: bool,
}

/// Where some bytes had pointers and tensor maps, each with its name.
#[derive(Default)]
struct Places {
    pointers: Vec<(usize, String)>,
    tensor_maps: Vec<(usize, String)>,
}

struct Capture<'a> {
    request: &'a LaunchRequest<'a>,
    /// The names of the allocations and variables, by their addresses on the device.
    names: BTreeMap<u64, String>,
    /// The names that allocations have asked for.
    taken: BTreeSet<String>,
    /// The allocations that have a name, and have not been saved.
    reached: Vec<Extent<'a>>,
    /// The tensor maps, by their names.
    maps: BTreeMap<String, MapSpec>,
}

impl Capture<'_> {
    /// Makes a name unique by adding a dash and a number. A name from `--tensor` or from Python may be taken or
    /// reserved, but has no dash.
    fn unique(&mut self, name: &str) -> String {
        let is_taken = !self.taken.insert(name.into());
        let is_reserved = name == "__metadata__" || self.request.module.variable(name).is_some();
        if is_taken || is_reserved { format!("{name}-{}", self.names.len() + 1) } else { name.into() }
    }

    /// The name of what an address points into, and the offset there.
    fn reach(&mut self, address: u64) -> Option<(String, u64)> {
        let (extent, offset) = self.request.device.find(address)?;
        if !self.names.contains_key(&extent.address) {
            let name = self.unique(extent.name);
            self.names.insert(extent.address, name);
            self.reached.push(extent);
        }
        Some((self.names[&extent.address].clone(), offset))
    }

    /// Replaces each tensor map in `data` by zeros, and each pointer by an offset.
    fn relocate(&mut self, data: &mut [u8]) -> Places {
        let mut places = Places::default();
        for (position, map) in find_tensor_maps(data).collect::<Vec<_>>() {
            let (buffer, offset) = self.reach(map.address).unzip();
            // No allocation has a dot in its name.
            let name = format!("map.{}", self.maps.len() + 1);
            self.maps.insert(name.clone(), MapSpec::of(&map, buffer, offset.unwrap_or(map.address)));
            data[position..][..TENSOR_MAP_BYTES].fill(0);
            places.tensor_maps.push((position, name));
        }
        for (position, word) in (0..).step_by(8).zip(data.as_chunks_mut().0) {
            if let Some((name, offset)) = self.reach(u64::from_le_bytes(*word)) {
                *word = offset.to_le_bytes();
                places.pointers.push((position, name));
            }
        }
        places
    }

    /// The argument as an item of `args`.
    fn argument(&mut self, argument: &Argument) -> String {
        let mut bytes = if let Argument::Bytes(bytes) = argument { bytes.clone() } else { Vec::new() };
        let places = self.relocate(&mut bytes);
        match (&places.pointers[..], &places.tensor_maps[..]) {
            ([(_, name)], []) if bytes == [0; 8] => quoted(name),
            ([], [(_, name)]) if bytes.len() == TENSOR_MAP_BYTES => quoted(name),
            _ => format!("{{ bytes = \"{}\"{} }}", hex(&bytes), places.keys()),
        }
    }

    fn variable(&mut self, name: &str, mut data: Vec<u8>) -> SavedMemory {
        let keys = self.relocate(&mut data).keys();
        let buffer = Buffer::on_host(name, DType::U8, vec![data.len() as u64]);
        SavedMemory { buffer, data, keys, is_variable: true }
    }

    /// Saves an allocation. It gets the shape of the launch's tensor there, if that tensor fills the allocation.
    fn allocation(&mut self, Extent { address, bytes, .. }: Extent) -> Result<SavedMemory, lanescope_sim::Error> {
        let LaunchRequest { device, launch, .. } = self.request;
        let name = self.names[&address].clone();
        let shaped = launch.tensors.iter().find(|tensor| tensor.address == address).and_then(|tensor| {
            let dtype = tensor.ty.map(DType::of).or(DType::unsigned(tensor.element_bytes as usize))?;
            Some(Buffer::on_host(&name, dtype, tensor.shape.clone())).filter(|buffer| buffer.bytes as u64 == bytes)
        });
        let mut data = vec![0; bytes as usize];
        device.read(address, &mut data)?;
        let mut keys = self.relocate(&mut data).keys();
        let unwritten: Vec<_> =
            device.unwritten(address, data.len())?.into_iter().map(|run| [run.start, run.end]).collect();
        if !unwritten.is_empty() {
            keys += &format!(", unwritten = {unwritten:?}");
        }
        Ok(SavedMemory {
            buffer: shaped.unwrap_or_else(|| Buffer::on_host(&name, DType::U8, vec![bytes])),
            data,
            keys,
            is_variable: false,
        })
    }

    /// The variables that no longer have their initial values, and all allocations that anything leads to.
    fn memory(&mut self, limits: Limits) -> Result<Vec<SavedMemory>, lanescope_sim::Error> {
        let LaunchRequest { device, module, ptx, .. } = self.request;
        let contents = |device: &Device, module: &Module, name: &str| {
            let mut data = vec![0; module.variable(name).map_or(0, |(bytes, _)| bytes as usize)];
            device.read_variable(module, name, 0, &mut data).map(|()| data)
        };
        let mut fresh_device = Device::with_limits(device.gpu(), limits);
        let fresh_module = fresh_device.load(ptx)?;
        let mut saved = Vec::new();
        for name in module.variables() {
            let data = contents(device, module, name)?;
            if data != contents(&fresh_device, &fresh_module, name)? {
                saved.push(self.variable(name, data));
            }
        }
        while let Some(extent) = self.reached.pop() {
            saved.push(self.allocation(extent)?);
        }
        saved.sort_by(|a, b| a.buffer.name.cmp(&b.buffer.name));
        // The reader in `save` finds a buffer's data by this index.
        for (position, entry) in (0..).zip(&mut saved) {
            entry.buffer.address = position;
        }
        Ok(saved)
    }
}

impl Places {
    fn keys(&self) -> String {
        let key = |(key, places): (&str, &Vec<(usize, String)>)| {
            let entries: Vec<_> = places.iter().map(|(offset, name)| format!("{offset} = {}", quoted(name))).collect();
            if entries.is_empty() { String::new() } else { format!(", {key} = {{ {} }}", entries.join(", ")) }
        };
        [("pointers", &self.pointers), ("tensor_maps", &self.tensor_maps)].map(key).concat()
    }
}

pub(super) fn save(parent: &Path, number: u64, request: &LaunchRequest, session: &Session) -> Result<(), String> {
    let Launch { kernel, grid, block, cluster, shared, arguments, cooperative, .. } = &request.launch;
    let module = request.module;
    let names = module.variables().filter_map(|name| Some((module.variable(name)?.1?, name.to_owned()))).collect();
    let kernel = kernel.as_deref().unwrap_or_default();
    let mut capture = Capture { request, names, taken: BTreeSet::new(), reached: Vec::new(), maps: BTreeMap::new() };
    let mut toml = format!("ptx    = \"kernel.ptx\"\nkernel = {}\n", quoted(kernel));
    _ = writeln!(toml, "grid   = {grid:?}\nblock  = {block:?}\nshared = {shared}");
    if let Some(cluster) = cluster {
        _ = writeln!(toml, "cluster = {cluster:?}");
    }
    _ = writeln!(toml, "cooperative = {}\nargs   = [", cooperative.unwrap_or(false));
    for argument in arguments {
        _ = writeln!(toml, "    {},", capture.argument(argument));
    }
    toml += "]\n\n# Allocations that `--tensor` did not describe are saved as bytes.";
    let saved = capture.memory(session.config.machine.limits()).map_err(|error| error.to_string())?;
    for (table, of_variables) in [("buffers", false), ("variables", true)] {
        _ = writeln!(toml, "\n[{table}]");
        for SavedMemory { buffer, keys, .. } in saved.iter().filter(|entry| entry.is_variable == of_variables) {
            let is_bare = buffer.name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
            _ = writeln!(
                toml,
                "{} = {{ {INPUTS}{keys} }}",
                if is_bare { buffer.name.clone() } else { quoted(&buffer.name) }
            );
        }
    }
    for (name, map) in &capture.maps {
        let keys = toml::to_string(map).map_err(|error| error.to_string())?;
        _ = write!(toml, "\n[tensor_maps.{}]\n{keys}", quoted(name));
    }

    let plain = demangled(kernel);
    let short = plain.split('<').next().and_then(|name| name.rsplit("::").next()).unwrap_or_default();
    let folder = parent.join(format!("{number:04}-{:.60}", short.replace(|c: char| !c.is_alphanumeric(), "_")));
    fs::create_dir_all(&folder).map_err(|error| cannot("create", &folder, error))?;
    let file = |name: &str| PendingFile::new(&folder.join(name));
    let (buffers, data): (Vec<_>, Vec<_>) = saved.into_iter().map(|entry| (entry.buffer, entry.data)).unzip();
    let read = |buffer: &Buffer, offset: usize, piece: &mut [u8]| {
        piece.copy_from_slice(&data[buffer.address as usize][offset..][..piece.len()]);
        Ok(())
    };
    session.commit([
        file("inputs.safetensors")?.write(|to| write_safetensors(to, &buffers, [].into(), read))?,
        file("kernel.ptx")?.write_text(request.ptx)?,
        file("launch.toml")?.write_text(&toml)?,
    ])
}
