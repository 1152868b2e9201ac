//! `lanescope init`

use std::fmt::Write;
use std::path::{Path, PathBuf};

use lanescope_sim::{Device, Gpu, Kernel, Parameter, demangled};

use crate::files::Ptx;
use crate::{Failure, nvcc, print};

/// Longer structs than CUDA allows are refused at launch, and not worth spelling out.
const MAX_STRUCT_BYTES: u64 = 1 << 15;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The compiler's output, or a .cu file for nvcc
    #[arg(value_name = "KERNEL.ptx")]
    ptx: PathBuf,
    /// The kernel, if there are several [default: the first]
    #[arg(long, value_name = "NAME")]
    kernel: Option<String>,
}

pub(crate) fn init(arguments: &Arguments) -> Result<(), Failure> {
    let (key, ptx) = match nvcc::is_source(&arguments.ptx) {
        true => ("source", nvcc::compile(Path::new(""), &arguments.ptx, &[], &[], &Gpu::SM_90)?),
        false => ("ptx   ", Ptx::read(&arguments.ptx)?),
    };
    let module = Device::new(&Gpu::SM_90).load(&ptx.text).map_err(|error| ptx.explain(error))?;
    let kernels = module.kernels();
    let name = arguments.kernel.as_ref().or(kernels.first().map(|kernel| &kernel.name));
    let kernel = module.kernel(name.map(String::as_str)).map_err(|error| ptx.explain(error))?;
    let block = kernel.required_block.unwrap_or([kernel.max_threads.unwrap_or(128).min(1024), 1, 1]);
    let quoted = |text: &str| toml::Value::from(text).to_string();

    let name_of = |kernel: &Kernel| {
        let plain = demangled(&kernel.name);
        quoted(if module.kernel(Some(&plain)).as_ref() == Ok(kernel) { &plain } else { &kernel.name })
    };

    let path = quoted(&arguments.ptx.display().to_string());
    let mut text = format!("{key} = {path}  # relative to this file\nkernel = {}\n", name_of(&kernel));
    for other in kernels.iter().filter(|other| other.name != kernel.name) {
        _ = writeln!(text, "# or     {}", name_of(other));
    }
    _ = writeln!(
        text,
        "grid   = [1, 1, 1]\nblock  = {block:?}\nshared = 0  # dynamic shared memory, in bytes\nargs   = ["
    );
    let mut buffers = String::new();
    for (index, Parameter { name, ty, bytes, .. }) in kernel.parameters.iter().enumerate() {
        let (value, remark) = match ty {
            None => (
                format!("{{ bytes = \"{}\", pointers = {{}} }}", "00".repeat(MAX_STRUCT_BYTES.min(*bytes) as usize)),
                "a struct",
            ),
            Some(ty) if ty.is_float() => ("0.0".into(), ty.name()),
            Some(_) if *bytes == 8 => {
                _ = writeln!(buffers, "arg{index} = {{ dtype = \"f32\", shape = [1024] }}");
                (format!("\"arg{index}\""), "a buffer, or a number if it is no pointer")
            }
            Some(ty) => ("0".into(), ty.name()),
        };
        _ = writeln!(text, "    {value},  # {name}: {remark}");
    }
    text += "]\n\n# A buffer starts as zeros, unless it has `fill = \"normal\"` or is `{ file = \
             \"inputs.safetensors\" }`.\n[buffers]\n";
    print(&(text + &buffers))
}
