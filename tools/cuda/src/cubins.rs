//! The PTX of cubins. It is kept in the user's cache as a cubin is compiled, under the cubin's hash, since programs and
//! their own caches load cubins long after that.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use lanescope_session::files::{PendingFile, cache_folder, hex};
use sha2::{Digest, Sha256};

use crate::fatbin::field;

pub(crate) const MAGIC: &[u8] = b"\x7fELF";
pub(crate) const HEADER_BYTES: u64 = 64;
/// Beyond this size the entries that were used longest ago are removed.
const MAX_STORE_BYTES: u64 = 1 << 30;

/// The size of a cubin, from its header. It ends with its table of sections or with that of segments.
pub(crate) fn size(header: &[u8]) -> Option<u64> {
    let table_end = |start, entry_bytes, count| {
        field(header, start, 8)?.checked_add(field(header, entry_bytes, 2)? * field(header, count, 2)?)
    };
    Some(table_end(32, 54, 56)?.max(table_end(40, 58, 60)?))
        .filter(|&bytes| header.starts_with(MAGIC) && bytes < 1 << 32)
}

fn entry(cubin: &[u8]) -> Option<PathBuf> {
    let hash = Sha256::digest(cubin.get(..size(cubin)? as usize)?);
    Some(cache_folder()?.join("cubins").join(hex(&hash)).with_extension("ptx"))
}

/// Keeps the PTX of a cubin. If the cache cannot be written, the cubin is refused when it is loaded.
pub(crate) fn keep(cubin: &[u8], ptx: &str) -> Option<()> {
    let entry = entry(cubin).filter(|entry| !entry.exists())?;
    let folder = entry.parent()?;
    fs::create_dir_all(folder).ok()?;
    // Listing the folder takes a while, so only one new entry in sixteen does that.
    if entry.file_name()?.as_encoded_bytes().starts_with(b"0") {
        remove_oldest(folder);
    }
    PendingFile::commit([PendingFile::new(&entry).ok()?.write_text(ptx).ok()?]).ok()
}

pub(crate) fn keep_files(cubin: &Path, ptx: &Path) -> Option<()> {
    keep(&fs::read(cubin).ok()?, String::from_utf8_lossy(&fs::read(ptx).ok()?).trim_end_matches('\0'))
}

pub(crate) fn ptx_of(cubin: &[u8]) -> Option<String> {
    let entry = entry(cubin)?;
    _ = File::open(&entry).and_then(|file| file.set_modified(SystemTime::now()));
    fs::read_to_string(entry).ok()
}

fn remove_oldest(folder: &Path) {
    let described = |entry: fs::DirEntry| {
        let metadata = entry.metadata().ok()?;
        Some((metadata.modified().ok()?, metadata.len(), entry.path()))
    };
    let mut entries: Vec<_> = fs::read_dir(folder).into_iter().flatten().flatten().filter_map(described).collect();
    entries.sort();
    let mut total = 0;
    for (_, bytes, path) in entries.into_iter().rev() {
        total += bytes;
        if total > MAX_STORE_BYTES {
            _ = fs::remove_file(path);
        }
    }
}
