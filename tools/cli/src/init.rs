//! `lanescope init`

use std::fmt::Write;
use std::path::{Path, PathBuf};

use lanescope_session::files::{Inputs, Ptx};
use lanescope_session::limits::LimitFlags;
use lanescope_session::nvcc;
use lanescope_sim::{Device, Gpu, Kernel, Module, Parameter, TENSOR_MAP_BYTES, demangled};

use crate::{Failure, print, quoted};

/// Longer structs than CUDA allows are refused at launch, and not worth spelling out.
const MAX_STRUCT_BYTES: u64 = 1 << 15;
/// With more kernels, names stay mangled: each demangled one would be compared with all.
const MAX_COMPARED: usize = 256;

const MAP_KEYS: &str = "box     = [64, 64]  # innermost axis first; `dims` and `strides` are the buffer's unless given
swizzle = \"128B\"  # none, 32B, 64B or 128B
";

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The compiler's output, or a .cu file for nvcc
    #[arg(value_name = "KERNEL.ptx")]
    ptx: PathBuf,
    /// The kernel, if there are several [default: the first]
    #[arg(long, value_name = "NAME")]
    kernel: Option<String>,
    #[command(flatten)]
    limits: LimitFlags,
    /// For a .cu file: the flags for nvcc, as in `-std=c++17 -DTILE=64 -Iinclude`
    #[arg(value_name = "NVCC FLAGS", trailing_var_arg = true, allow_hyphen_values = true)]
    flags: Vec<String>,
}

pub(crate) fn init(arguments: &Arguments) -> Result<(), Failure> {
    let limits = arguments.limits.get();
    let (key, mut ptx) = if nvcc::is_source(&arguments.ptx) {
        let folder = Path::new("");
        let inputs = Inputs::default();
        let flags = nvcc::Flags::untrusted(folder, arguments.flags.clone(), &inputs)?;
        ("source", nvcc::compile(folder, &arguments.ptx, &flags, &Gpu::SM_90, &inputs)?)
    } else if let Some(flag) = arguments.flags.first() {
        return Err(format!("`{flag}` is no flag of `init`, and nvcc's flags need a .cu file").into());
    } else {
        ("ptx   ", Ptx::read(&arguments.ptx, limits)?)
    };
    let mut device = Device::with_limits(Gpu::required_by(&ptx.text).unwrap_or(&Gpu::SM_90), limits);
    let chosen = |module: &Module| arguments.kernel.clone().or_else(|| Some(module.kernels().first()?.name.clone()));
    // The kernels of a dump lie in several modules.
    let all = ptx.dump(&device, limits)?.map(|dump| dump.names);
    let module = ptx.load(&mut device, limits, all.as_ref().and_then(chosen).as_deref())?;
    let all = all.as_ref().unwrap_or(&module);
    let kernels = all.kernels();
    let kernel = module.kernel(chosen(all).as_deref()).map_err(|error| ptx.explain(error))?;
    let block = kernel.required_block.unwrap_or([kernel.max_threads.unwrap_or(128).min(1024), 1, 1]);

    let name_of = |kernel: &Kernel| {
        let plain = demangled(&kernel.name);
        let is_unambiguous =
            kernels.len() <= MAX_COMPARED && all.kernel(Some(&plain)).is_ok_and(|found| found.name == kernel.name);
        quoted(if is_unambiguous { &plain } else { &kernel.name })
    };

    let path = quoted(&arguments.ptx.display().to_string());
    let mut text = format!("{key} = {path}  # relative to this file\n");
    if !arguments.flags.is_empty() {
        _ = writeln!(text, "flags  = {}", toml::Value::from(arguments.flags.clone()));
    }
    _ = writeln!(text, "kernel = {}", name_of(&kernel));
    for other in kernels.iter().filter(|other| other.name != kernel.name) {
        _ = writeln!(text, "# or     {}", name_of(other));
    }
    let grid = kernel.required_cluster.unwrap_or([1; 3]);
    _ = writeln!(
        text,
        "grid   = {grid:?}\nblock  = {block:?}\nshared = 0  # dynamic shared memory, in bytes\nargs   = ["
    );
    let mut buffers = String::new();
    let mut maps = String::new();
    let mut add_buffer = |index: usize, dtype: &str, shape: &str| {
        _ = writeln!(
            buffers,
            "arg{index} = {{ dtype = \"{dtype}\", shape = {shape}, fill = \"normal\", seed = {index} }}"
        );
    };
    for (index, Parameter { name, ty, bytes, align, .. }) in kernel.parameters.iter().enumerate() {
        let (value, remark) = match ty {
            None if *bytes == TENSOR_MAP_BYTES as u64 && *align >= 64 => {
                add_buffer(index, "f16", "[256, 256]");
                _ = write!(maps, "\n[tensor_maps.map{index}]\nbuffer  = \"arg{index}\"\n{MAP_KEYS}");
                (format!("\"map{index}\""), "a tensor map")
            }
            None => (
                format!("{{ bytes = \"{}\", pointers = {{}} }}", "00".repeat(MAX_STRUCT_BYTES.min(*bytes) as usize)),
                "a struct",
            ),
            Some(ty) if ty.is_float() => ("0.0".into(), ty.name()),
            Some(_) if *bytes == 8 => {
                add_buffer(index, "f32", "[1024]");
                (format!("\"arg{index}\""), "a buffer, or a number if it is no pointer")
            }
            Some(ty) => ("0".into(), ty.name()),
        };
        _ = writeln!(text, "    {value},  # {name}: {remark}");
    }
    text += "]\n\n# Random data shows faults that zeros hide. Without `fill` a buffer starts as zeros, as counters and\n\
             # indices should. It may also be `{ file = \"inputs.safetensors\" }`.\n[buffers]\n";
    print(&(text + &buffers + &maps))
}
