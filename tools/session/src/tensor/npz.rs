//! NumPy's `.npz` files, which are ZIP archives of `.npy` files. PyTorch's `.pt` files are ZIP archives too.

use std::io::{Read, Seek};

use zip::ZipArchive;

use super::{Tensor, choices, npy};

/// Unpickling runs code, so it is left to the user's own PyTorch.
pub(super) fn pickle_advice(path: &str, key: &str) -> String {
    let quoted = |text: &str| shlex::try_quote(text).map_or_else(|_| "FILE".into(), |quoted| quoted.into_owned());
    let program = "import sys, torch, safetensors.torch as st; t = torch.load(sys.argv[1], \"cpu\", weights_only=True); \
                   t = t if isinstance(t, dict) else {sys.argv[3]: t}; \
                   st.save_file({k: v.detach().clone().contiguous() for k, v in t.items()}, sys.argv[2])";
    let converted = std::path::Path::new(path).with_extension("safetensors").display().to_string();
    format!(
        "it is a PyTorch pickle. Convert it with\n  python -c '{program}' {} {} {}",
        quoted(path),
        quoted(&converted),
        quoted(key)
    )
}

/// `None` if the archive is PyTorch's. An array that was saved without a name needs no key if it is the only one.
pub(super) fn read(reader: impl Read + Seek, key: &str, max_bytes: u64) -> Result<Option<Tensor>, String> {
    let mut archive = ZipArchive::new(reader).map_err(|error| format!("its archive is damaged: {error}"))?;
    let names: Vec<String> = archive.file_names().map(String::from).collect();
    if names.iter().any(|name| name.ends_with("data.pkl")) {
        return Ok(None);
    }
    let keys = || names.iter().filter_map(|name| name.strip_suffix(".npy"));
    let Some(key) = keys().find(|stored| *stored == key || names.len() == 1 && *stored == "arr_0") else {
        return Err(format!("there is no array `{key}` in the file{}", choices(keys())));
    };
    let file = archive.by_name(&format!("{key}.npy")).map_err(|error| format!("its archive is damaged: {error}"))?;
    npy::read(file, max_bytes).map(Some)
}
