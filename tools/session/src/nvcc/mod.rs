//! Compiles a `.cu` file to PTX, and caches the result.
//!
//! An entry is named after the compiler and its arguments, and ends with a hash of the preprocessed source. So the
//! preprocessor runs each time, and whatever it would find differently makes the entry stale.

mod flags;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use lanescope_sim::{Gpu, Limits};
use sha2::{Digest, Sha256};

pub use self::flags::Flags;
use crate::files::temporary::Temporary;
use crate::files::{Inputs, PendingFile, Ptx, cache_folder, cannot, hex};
use crate::toolkit;

const MISSING: &str = "there is no `nvcc` on the PATH or among Python's packages. It needs no GPU:\n  \
    pip install nvidia-cuda-nvcc nvidia-cuda-runtime nvidia-cuda-crt nvidia-nvvm nvidia-cuda-cccl";

pub fn is_source(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "cu")
}

fn hash(bytes: impl AsRef<[u8]>) -> String {
    hex(&Sha256::digest(bytes)[..16])
}

/// Whether a path in double quotes has no character that is special to a shell.
fn is_shell_safe(path: &Path) -> bool {
    path.to_string_lossy().chars().all(|c| !c.is_ascii() || c.is_ascii_alphanumeric() || "/._-+ ".contains(c))
}

struct Compiler {
    nvcc: PathBuf,
    /// The working directory of `nvcc`.
    folder: PathBuf,
    flags: Vec<OsString>,
    scratch: Temporary,
    /// The source, or a file in the scratch folder that includes it.
    input: PathBuf,
}

impl Compiler {
    /// Runs a phase, and gives the path of its output.
    fn run(&self, phase: &str) -> Result<PathBuf, String> {
        let result = self.scratch.path().join("result");
        let mut nvcc = Command::new(&self.nvcc);
        nvcc.arg(phase).args(&self.flags).arg(&self.input).arg("-o").arg(&result).current_dir(&self.folder);
        // A relative entry would find programs in the source's folder.
        let path = env::var_os("PATH").unwrap_or_default();
        nvcc.env(
            "PATH",
            env::join_paths(env::split_paths(&path).filter(|entry| entry.is_absolute())).unwrap_or_default(),
        );
        let output = nvcc.output().map_err(|error| format!("nvcc does not start: {error}"))?;
        if !output.status.success() {
            return Err(format!("nvcc says\n{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat())));
        }
        Ok(result)
    }

    /// The comment that ends a cache entry, with the hash of the preprocessed source. The included files are added to
    /// `inputs`.
    fn source_hash_comment(&self, inputs: &Inputs) -> Result<String, String> {
        let bytes = fs::read(self.run("-E")?).map_err(|error| error.to_string())?;
        let text = String::from_utf8_lossy(&bytes).replace(&*self.scratch.path().to_string_lossy(), "");
        for marker in text.lines().filter(|line| line.starts_with("# 1 ")) {
            inputs.add(&self.folder.join(marker.split('"').nth(1).unwrap_or_default()));
        }
        Ok(format!("\n// preprocessed source {}\n", hash(text)))
    }
}

/// Compiles a source to PTX. Paths are relative to `folder`, in which `nvcc` runs.
pub fn compile(folder: &Path, source: &Path, flags: &Flags, gpu: &Gpu, inputs: &Inputs) -> Result<Ptx, String> {
    let shown = folder.join(source);
    fs::metadata(&shown).map_err(|error| cannot("read", &shown, error))?;
    let nvcc = toolkit::find("nvcc").ok_or(MISSING)?;
    let folder = std::path::absolute(folder.join(".")).map_err(|error| error.to_string())?;
    let arch = (!flags.has_architecture()).then(|| format!("-arch={}", gpu.target()));
    let user_flags = flags.0.iter().filter(|flag| !matches!(flag.as_str(), "-ptx" | "--ptx")).cloned();
    let flags: Vec<OsString> =
        ["-lineinfo".to_owned()].into_iter().chain(arch).chain(user_flags).map(Into::into).collect();

    let source = folder.join(source);
    let installed = fs::metadata(&nvcc).and_then(|metadata| metadata.modified()).ok();
    let environment = ["NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN"].map(env::var_os);
    let key = hash(format!("{nvcc:?} {installed:?} {folder:?} {flags:?} {source:?} {environment:?}"));
    let entry = cache_folder().map(|cache| cache.join(key).with_extension("ptx"));

    let scratch = Temporary::folder().map_err(|error| cannot("write to", &env::temp_dir(), error))?;
    let input = if is_shell_safe(&source) { source.clone() } else { scratch.path().join("kernel.cu") };
    if input != source {
        let name = source.to_str().filter(|name| !name.contains(['"', '\n', '\r']));
        let name = name.ok_or_else(|| cannot("compile", &shown, "its path has a quote or a line break"))?;
        fs::write(&input, format!("#include \"{name}\"\n")).map_err(|error| cannot("write", &input, error))?;
    }
    let compiler = Compiler { nvcc, folder, flags, scratch, input };
    let failed = |why| cannot("compile", &shown, why);
    let trailer = compiler.source_hash_comment(inputs).map_err(failed)?;
    let cached = entry.as_ref().and_then(|entry| Ptx::read(entry, Limits::HIGHEST).ok());
    if let Some(cached) = cached.filter(|cached| cached.text.ends_with(&trailer)) {
        return Ok(cached);
    }
    let text = format!("{}{trailer}", Ptx::read(&compiler.run("-ptx").map_err(failed)?, Limits::HIGHEST)?.text);
    // A file may have been saved meanwhile. A cache that cannot be written only costs time.
    let store = |entry: &PathBuf| {
        compiler.source_hash_comment(inputs).is_ok_and(|now| now == trailer)
            && fs::create_dir_all(entry.parent().unwrap_or(entry)).is_ok()
            && PendingFile::new(entry).and_then(|file| PendingFile::commit([file.write_text(&text)?])).is_ok()
    };
    let path = entry.filter(store).unwrap_or(shown.with_extension("ptx")).display().to_string();
    Ok(Ptx { path, text: text.into() })
}
