//! Saves a tile on which the simulator and the hardware differ, as a launch that fails in the same way anywhere.

use std::fs;
use std::path::{Path, PathBuf};

use lanescope_crosscheck::MismatchCase;
use lanescope_session::files::{PendingFile, cannot};
use lanescope_session::launch_file::Buffer;
use lanescope_session::tensor::{DType, reader_of, write_safetensors};
use lanescope_sim::detail::Remark;
use lanescope_sim::{Finding, Gpu};

/// The first of `stem`, `stem-2` and so on that does not exist.
fn unused_path(stem: &Path) -> PathBuf {
    let numbered = (2..).map(|number| format!("{}-{number}", stem.display()).into());
    [stem.to_owned()].into_iter().chain(numbered).find(|path| fs::symlink_metadata(path).is_err()).unwrap_or_default()
}

/// Each case gets a new folder within `parent`, and its finding says so.
pub(super) fn save(
    parent: Option<&Path>,
    gpu: &Gpu,
    cases: Vec<(&mut Finding, &MismatchCase)>,
) -> Result<Vec<PendingFile>, String> {
    let parent = parent.unwrap_or("lanescope-mismatch".as_ref());
    let mut files = Vec::new();
    for (finding, case) in cases {
        let folder = unused_path(&parent.join("tile"));
        let command = format!("lanescope run {} --arch {}", folder.join("launch.toml").display(), gpu.arch);
        match fs::create_dir_all(&folder) {
            Ok(()) => files.extend(write(&folder, gpu, case)?),
            // The mismatch is still reported if its tile cannot be saved.
            Err(error) => {
                finding.add_remark(Remark::NotSaved { error: cannot("save that tile in", &folder, error) });
                continue;
            }
        }
        finding.add_remark(Remark::Saved { command });
    }
    Ok(files)
}

fn write(folder: &Path, gpu: &Gpu, case: &MismatchCase) -> Result<[PendingFile; 3], String> {
    // The halves of an f64 lie in different registers.
    let dtype = Some(DType::of(case.ty)).filter(|dtype| dtype.in_ptx() == case.ty && *dtype != DType::F64);
    let dtype = dtype.unwrap_or(DType::U32);
    let contents = [&case.operands, &case.simulated, &case.executed].map(Vec::clone);
    let names = [("operands", DType::U32), ("simulated", dtype), ("hardware", dtype)];
    let buffers = [0, 1, 2].map(|index| {
        let (name, dtype) = names[index];
        let bytes = contents[index].len();
        Buffer::on_host(name, dtype, vec![bytes as u64 / 128, 128 / dtype.bytes() as u64])
    });
    let launch = format!(
        "# {}, where it differs from {}.\n# Each row of a buffer is a register, lane by lane.\n\
         ptx   = \"kernel.ptx\"\ngrid  = 1\nblock = {}\nargs  = [\"operands\", \"results\"]\n\n[buffers]\n\
         operands = {{ file = \"tile.safetensors\" }}\n\
         results  = {{ dtype = \"{dtype}\", shape = {:?}, \
         expect = {{ file = \"tile.safetensors\", key = \"hardware\" }} }}\n",
        format!("{} on the {}", case.instruction, case.device).replace(char::is_control, " "),
        gpu.arch,
        case.threads,
        buffers[2].shape,
    );
    let file = |name: &str| PendingFile::new(&folder.join(name));
    Ok([
        file("kernel.ptx")?.write_text(&case.ptx)?,
        file("launch.toml")?.write_text(&launch)?,
        file("tile.safetensors")?
            .write(|to| write_safetensors(to, &buffers, [].into(), reader_of(&buffers, &contents)))?,
    ])
}
