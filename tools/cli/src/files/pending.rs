//! Output files, which appear whole or not at all.
//!
//! On Linux the new contents have no name until they are complete, so nothing is left even of a process that is killed.
//! Elsewhere, and on file systems such as NFS, they are [`Litter`] beside their target.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use super::cannot;
use super::litter::{self, Litter};

/// A file's new contents, which replace the old only on [`Pending::commit`].
pub(crate) struct Pending {
    path: PathBuf,
    /// Devices and pipes are written directly.
    staged: Option<Staged>,
}

struct Staged {
    file: File,
    name: Option<Litter>,
    /// The path without links.
    target: PathBuf,
}

#[cfg(target_os = "linux")]
mod nameless {
    use std::os::fd::AsRawFd;

    use rustix::fs::{AtFlags, CWD, OFlags, linkat, open};

    use super::{File, Path, io};

    fn handle(file: &File) -> String {
        format!("/proc/self/fd/{}", file.as_raw_fd())
    }

    pub(super) fn create(folder: &Path) -> Option<File> {
        let file = open(folder, OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC, 0o666.into()).ok()?;
        Some(file.into()).filter(|file| Path::new(&handle(file)).exists())
    }

    pub(super) fn link(file: &File, path: &Path) -> io::Result<()> {
        Ok(linkat(CWD, handle(file), CWD, path, AtFlags::SYMLINK_FOLLOW)?)
    }
}

#[cfg(not(target_os = "linux"))]
mod nameless {
    use super::{File, Path, io};

    pub(super) fn create(_: &Path) -> Option<File> {
        None
    }

    pub(super) fn link(_: &File, _: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

fn folder_of(target: &Path) -> &Path {
    target.parent().unwrap_or(target)
}

impl Staged {
    fn new(target: PathBuf, nameless: Option<File>) -> io::Result<Self> {
        if let Some(file) = nameless {
            return Ok(Self { file, name: None, target });
        }
        fs::metadata(folder_of(&target))?;
        let (file, name) = Litter::make(folder_of(&target), |path| File::create_new(path))?;
        Ok(Self { file, name: Some(name), target })
    }

    /// All that can fail for want of room. It gives the name to rename, and the target.
    fn finish(self) -> io::Result<(Litter, PathBuf)> {
        let name = match self.name {
            // A file server may tell of a full disk only now.
            Some(name) => self.file.sync_data().map(|()| name)?,
            None => Litter::make(folder_of(&self.target), |path| nameless::link(&self.file, path))?.1,
        };
        Ok((name, self.target))
    }
}

impl Pending {
    pub(crate) fn new(path: &Path) -> Result<Self, String> {
        let existing = fs::metadata(path).ok();
        match &existing {
            Some(existing) if existing.is_dir() => return Err(cannot("write", path, "it is a folder")),
            Some(existing) if !existing.is_file() => return Ok(Self { path: path.into(), staged: None }),
            _ => {}
        }
        let create = || {
            let target = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
            let nameless = nameless::create(folder_of(&target));
            let staged = Staged::new(target, nameless)?;
            existing.map_or(Ok(()), |existing| staged.file.set_permissions(existing.permissions()))?;
            io::Result::Ok(Self { path: path.into(), staged: Some(staged) })
        };
        create().map_err(|error| cannot("write", path, error))
    }

    pub(crate) fn write(self, contents: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<Self, String> {
        let file = self.staged.as_ref().map_or_else(|| File::create(&self.path), |staged| staged.file.try_clone());
        let written =
            file.map(BufWriter::new).and_then(|mut writer| contents(&mut writer).and_then(|()| writer.flush()));
        written.map_err(|error| cannot("write", &self.path, error)).map(|()| self)
    }

    pub(crate) fn write_text(self, text: &str) -> Result<Self, String> {
        self.write(|to| to.write_all(text.as_bytes()))
    }

    pub(crate) fn write_json(self, value: &impl serde::Serialize) -> Result<Self, String> {
        self.write(|writer| {
            serde_json::to_writer_pretty(&mut *writer, value).map_err(Into::into).and_then(|()| writeln!(writer))
        })
    }

    /// Puts the files in their places. Neither a full disk nor a signal comes between two of them.
    pub(crate) fn commit(files: impl IntoIterator<Item = Self>) -> Result<(), String> {
        let mut finished = Vec::new();
        for Self { path, staged } in files {
            let names = staged.map(Staged::finish).transpose().map_err(|error| cannot("write", &path, error))?;
            finished.extend(names.map(|names| (path, names)));
        }
        let _signals_wait = litter::hold();
        finished.iter().try_for_each(|(path, (name, target))| {
            fs::rename(name.path(), target).map_err(|error| cannot("write", path, error))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_needs_a_name_is_litter_until_it_is_committed() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("out");
        fs::write(&path, "old").unwrap();
        let staged = || Some(Staged::new(path.clone(), None).unwrap());
        let pending = || Pending { path: path.clone(), staged: staged() }.write_text("new").unwrap();
        let state = || {
            let listed = litter::hold().iter().filter(|it| it.starts_with(folder.path())).count();
            (fs::read_to_string(&path).unwrap(), fs::read_dir(folder.path()).unwrap().count(), listed)
        };
        let abandoned = pending();
        assert_eq!(state(), ("old".into(), 2, 1));
        drop(abandoned);
        assert_eq!(state(), ("old".into(), 1, 0));
        Pending::commit([pending()]).unwrap();
        assert_eq!(state(), ("new".into(), 1, 0));
    }
}
