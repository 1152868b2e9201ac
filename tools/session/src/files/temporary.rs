//! Temporary files and folders, on a list so that they are removed also when the process has to end at once.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{fs, io};

static PATHS: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// A file or a folder that is removed when this value is dropped.
pub struct Temporary(PathBuf);

/// Locks the list of temporary paths. Until it is unlocked, none is created or removed, and a fatal signal is delayed.
pub fn lock_paths() -> MutexGuard<'static, Vec<PathBuf>> {
    PATHS.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn remove(path: &Path) {
    _ = fs::remove_file(path).or_else(|_| fs::remove_dir_all(path));
}

impl Temporary {
    /// Calls `create` with new names in a folder, until one is free.
    pub fn make<T>(folder: &Path, create: impl FnMut(&Path) -> io::Result<T>) -> io::Result<(T, Self)> {
        let mut paths = lock_paths();
        paths.reserve(1);
        let (made, path) = tempfile::Builder::new().prefix(".lanescope").make_in(folder, create)?.keep()?;
        paths.push(path.clone());
        Ok((made, Self(path)))
    }

    /// A folder among the system's temporary files, which only this user can enter.
    pub fn folder() -> io::Result<Self> {
        let mut builder = fs::DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        Self::make(&std::env::temp_dir(), |path| builder.create(path)).map(|((), folder)| folder)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        let mut paths = lock_paths();
        remove(&self.0);
        paths.retain(|path| *path != self.0);
    }
}
