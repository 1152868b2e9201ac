//! Writes a scenario as a folder that `lanescope run` takes.

use std::fmt::Write;
use std::fs;
use std::path::Path;

use lanescope_scenarios::Design;
use lanescope_scenarios::builder::BufferMap;
use lanescope_session::files::{PendingFile, cannot};
use lanescope_session::launch_file::Buffer;
use lanescope_session::prepared::{LaunchSource, Prepared};
use lanescope_session::tensor::{DType, reader_of, write_safetensors};
use lanescope_session::tensor_map::MapSpec;

use super::describe;
use crate::Failure;

pub(super) fn emit(
    folder: &Path,
    name: &str,
    design: &Design,
    prepared: &Prepared,
) -> Result<Vec<PendingFile>, Failure> {
    let (LaunchSource::Scenario(scenario, loaded), [inputs @ .., output]) = (&prepared.origin, &prepared.buffers[..])
    else {
        return Ok(Vec::new());
    };
    let launch = &loaded.launch;
    let reference = scenario.reference(&prepared.device, loaded)?;
    let maps = &scenario.program().tensor_maps;
    let map_names = (0..maps.len()).map(|index| format!("map{index}"));
    let names: Vec<_> = prepared.buffers.iter().map(|buffer| buffer.name.clone()).chain(map_names.clone()).collect();
    let mut toml = format!(
        "# {}\nptx    = \"kernel.ptx\"\ngrid   = {:?}\nblock  = {:?}\nshared = {}\nargs   = {names:?}\n",
        describe(name, std::slice::from_ref(design)).replace(['\n', '\r'], " "),
        launch.grid,
        launch.block,
        launch.shared,
    );
    if let Some(cluster) = launch.cluster {
        _ = writeln!(toml, "cluster = {cluster:?}");
    }
    for intent in &launch.intents {
        _ = writeln!(toml, "intent = \"{intent}\"");
    }
    toml += "\n[buffers]\n";
    for input in inputs {
        _ = writeln!(toml, "{} = {{ file = \"inputs.safetensors\" }}", input.name);
    }
    let Buffer { name, dtype, shape, .. } = output;
    let bound = reference.bounds.iter().copied().fold(0.0, f64::max);
    let expect = format!("{{ file = \"reference.safetensors\", atol = {bound:.2e} }}");
    _ = writeln!(toml, "{name} = {{ dtype = \"{dtype}\", shape = {shape:?}, expect = {expect} }}");
    for (name, BufferMap { buffer, map, .. }) in map_names.zip(maps) {
        let spec = MapSpec::of(map, Some(prepared.buffers[*buffer].name.clone()), 0);
        _ = write!(toml, "\n[tensor_maps.{name}]\n{}", toml::to_string(&spec).map_err(|error| error.to_string())?);
    }

    fs::create_dir_all(folder).map_err(|error| cannot("create", folder, error))?;
    let file = |name: &str| PendingFile::new(&folder.join(name));
    let values: [Vec<u8>; 1] = [reference.values.iter().flat_map(|value| value.to_le_bytes()).collect()];
    let in_f64 = [Buffer::on_host(name, DType::F64, shape.clone())];
    let mut files = vec![
        file("inputs.safetensors")?.write(|to| write_safetensors(to, inputs, [].into(), prepared.reader()))?,
        file("reference.safetensors")?
            .write(|to| write_safetensors(to, &in_f64, [].into(), reader_of(&in_f64, &values)))?,
    ];
    // Findings quote the sources that they find beside the PTX.
    for (path, text) in
        [("kernel.ptx", &prepared.ptx.text[..]), ("launch.toml", &toml)].into_iter().chain(scenario.sources())
    {
        files.push(file(path.rsplit(['/', '\\']).next().unwrap_or(path))?.write_text(text)?);
    }
    Ok(files)
}
