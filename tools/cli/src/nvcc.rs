//! Compiles a `.cu` file to PTX, and caches the result.
//!
//! An entry is named after the compiler and its arguments. It is the PTX, followed by a comment for each file that the
//! compiler read, with that file's hash.

use std::env;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::time::SystemTime;

use lanescope_sim::{Gpu, Limits};
use sha2::{Digest, Sha256};

use crate::files::litter::Litter;
use crate::files::{Pending, Ptx, cannot, hex, read_text};

const DEPENDS: &str = "\n// depends on ";
const FIND_IN_PIP: &str =
    "import glob, nvidia\nfor p in nvidia.__path__: print(*glob.glob(glob.escape(p) + '/*/bin/nvcc*'), sep='\\n')";
const MISSING: &str = "there is no `nvcc` on the PATH or among Python's packages. It needs no GPU:\n  \
    pip install nvidia-cuda-nvcc nvidia-cuda-runtime nvidia-cuda-crt nvidia-nvvm nvidia-cuda-cccl";

/// The interpreter whose packages may have `nvcc`, if it is not `python3`.
pub(crate) static PYTHON: OnceLock<PathBuf> = OnceLock::new();

pub(crate) fn is_source(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "cu")
}

fn find() -> Option<PathBuf> {
    let name = format!("nvcc{}", env::consts::EXE_SUFFIX);
    let on_path = env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .map(|folder| folder.join(&name))
        .find(|path| path.is_file());
    let found = on_path.or_else(|| {
        let output = Command::new(PYTHON.get_or_init(|| "python3".into())).args(["-c", FIND_IN_PIP]).output().ok()?;
        String::from_utf8(output.stdout).ok()?.lines().map(PathBuf::from).filter(|path| path.ends_with(&name)).max()
    });
    std::path::absolute(found?).ok()
}

fn hash(bytes: impl AsRef<[u8]>) -> String {
    hex(&Sha256::digest(bytes)[..16])
}

fn cache_folder() -> Option<PathBuf> {
    let given = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    Some(given("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")))?.join("lanescope"))
}

fn is_current(entry: &str, folder: &Path) -> bool {
    let is_unchanged = |line: &str| {
        line.split_once(' ').is_some_and(|(then, path)| fs::read(folder.join(path)).is_ok_and(|now| hash(now) == then))
    };
    entry.contains(DEPENDS) && entry.split(DEPENDS).skip(1).map(str::trim_end).all(is_unchanged)
}

/// The prerequisites of a rule for `make`, in which nvcc gives each a line.
fn prerequisites(rule: &str) -> impl Iterator<Item = String> {
    let list = rule.split_once(" : ").map_or("", |(_, list)| list);
    list.lines().map(|line| line.trim_end_matches('\\').trim().replace("\\ ", " ")).filter(|path| !path.is_empty())
}

/// Paths are relative to `folder`, in which `nvcc` runs.
pub(crate) fn compile(
    folder: &Path,
    source: &Path,
    flags: &[String],
    include: &[PathBuf],
    gpu: &Gpu,
) -> Result<Ptx, String> {
    let shown = folder.join(source);
    fs::metadata(&shown).map_err(|error| cannot("read", &shown, error))?;
    let (nvcc, folder) =
        (find().ok_or(MISSING)?, std::path::absolute(folder.join(".")).map_err(|error| error.to_string())?);
    let mut arguments: Vec<OsString> = ["-ptx", "-lineinfo"].map(Into::into).into();
    if !flags.iter().any(|flag| {
        ["-arch", "--gpu-architecture", "-gencode", "--generate-code"].iter().any(|it| flag.starts_with(it))
    }) {
        // For sm_90, libraries would choose `wgmma`.
        arguments.push(format!("-arch={}", gpu.arch.min("sm_89")).into());
    }
    arguments.extend(include.iter().flat_map(|path| ["-I".into(), path.into()]).chain(flags.iter().map(Into::into)));
    arguments.push(folder.join(source).into());

    let installed = fs::metadata(&nvcc).and_then(|metadata| metadata.modified()).ok();
    let surroundings = ["NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN", "CPATH"].map(env::var_os);
    let key = hash(format!("{nvcc:?} {installed:?} {folder:?} {arguments:?} {surroundings:?}"));
    let path = cache_folder().map(|cache| cache.join(key).with_extension("ptx"));
    let cached = path
        .as_ref()
        .and_then(|path| Ptx::read(path, Limits::HIGHEST).ok())
        .filter(|entry| is_current(&entry.text, &folder));
    cached.map(Ok).unwrap_or_else(|| {
        let text = run(Command::new(&nvcc).args(arguments), &folder).map_err(|why| cannot("compile", &shown, why))?;
        // A cache that cannot be written only costs time.
        let store = |path: &PathBuf| {
            fs::create_dir_all(path.parent().unwrap_or(path)).is_ok()
                && Pending::new(path).and_then(|file| Pending::commit([file.write_text(&text)?])).is_ok()
        };
        Ok(Ptx { path: path.filter(store).unwrap_or(shown.with_extension("ptx")).display().to_string(), text })
    })
}

/// If the file has been saved since `start`, the compiler may have read another text, so no hash will match this.
fn hash_as_of(start: SystemTime, path: &Path) -> String {
    let (bytes, saved) = (fs::read(path).unwrap_or_default(), fs::metadata(path).and_then(|it| it.modified()));
    if saved.is_ok_and(|saved| (start..=SystemTime::now()).contains(&saved)) { "changed".into() } else { hash(bytes) }
}

fn run(nvcc: &mut Command, folder: &Path) -> Result<String, String> {
    let scratch = Litter::folder().map_err(|error| cannot("write to", &env::temp_dir(), error))?;
    let (ptx, rule) = (scratch.path().join("kernel.ptx"), scratch.path().join("kernel.d"));
    let start = SystemTime::now();
    let output = nvcc.arg("-o").arg(&ptx).args(["-MD", "-MF"]).arg(&rule).current_dir(folder).output();
    let output = output.map_err(|error| format!("nvcc does not start: {error}"))?;
    if !output.status.success() {
        return Err(format!("nvcc says\n{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat())));
    }
    let depends = |path: String| format!("{DEPENDS}{} {path}", hash_as_of(start, &folder.join(&path)));
    Ok(Ptx::read(&ptx, Limits::HIGHEST)?.text
        + &prerequisites(&read_text(&rule)?).map(depends).collect::<String>()
        + "\n")
}
