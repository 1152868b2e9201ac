//! Output files, which appear whole or not at all.
//!
//! The new contents are a [`Temporary`] file beside their target until they are complete.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use same_file::Handle;

use super::cannot;
use super::temporary::{self, Temporary};

/// The most symbolic links that are followed, as in Linux.
const MAX_LINKS: usize = 40;

/// A file's new contents, which replace the old only on [`PendingFile::commit`].
pub struct PendingFile {
    path: PathBuf,
    /// This is `None` for what is written directly, since it cannot be renamed over: a device, a pipe or `/dev/stdout`.
    staged: Option<Staged>,
}

struct Staged {
    file: File,
    name: Temporary,
    /// The output's path, with its symbolic links resolved.
    target: PathBuf,
}

fn folder_of(target: &Path) -> &Path {
    target.parent().unwrap_or(target)
}

/// Follows symbolic links. Unlike `canonicalize`, it also follows a link to a file that does not exist yet.
fn target_of(path: &Path) -> io::Result<PathBuf> {
    let follow = |link: &PathBuf| Some(folder_of(link).join(fs::read_link(link).ok()?));
    let chain = std::iter::successors(Some(std::path::absolute(path)?), follow);
    Ok(chain.take(MAX_LINKS + 1).last().unwrap_or_default())
}

/// Standard output or standard error, if the path leads there. Opening the path again would truncate that file.
#[cfg(unix)]
fn stream_at(path: &Path) -> Option<File> {
    use std::os::fd::AsFd;
    use std::os::unix::fs::MetadataExt;

    let identity = |metadata: io::Result<fs::Metadata>| metadata.ok().map(|found| (found.dev(), found.ino()));
    let wanted = identity(fs::metadata(path))?;
    let streams = [io::stdout().as_fd().try_clone_to_owned(), io::stderr().as_fd().try_clone_to_owned()];
    streams.into_iter().flatten().map(File::from).find(|stream| identity(stream.metadata()) == Some(wanted))
}

#[cfg(not(unix))]
fn stream_at(_: &Path) -> Option<File> {
    None
}

fn is_dash(path: &Path) -> bool {
    path.as_os_str() == "-"
}

impl Staged {
    /// Returns `None` if the path is to be written directly.
    fn at(path: &Path) -> io::Result<Option<Self>> {
        let existing = match fs::metadata(path) {
            _ if is_dash(path) => return Ok(None),
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            other => Some(other?),
        };
        if existing.as_ref().map_or(path.to_string_lossy().ends_with(std::path::is_separator), fs::Metadata::is_dir) {
            return Err(io::Error::other("it is a folder"));
        }
        // The link of a deleted file in `/dev/fd` names no file.
        let target = target_of(path)?;
        if existing.is_some() && (!target.is_file() || stream_at(path).is_some()) {
            return Ok(None);
        }
        fs::metadata(folder_of(&target))?;
        let (file, name) = Temporary::make(folder_of(&target), |path| File::create_new(path))?;
        if let Some(existing) = existing {
            file.set_permissions(existing.permissions())?;
        }
        Ok(Some(Self { file, name, target }))
    }

    /// Syncs the file, and returns its temporary name and its target. A file server may report a full disk only now.
    fn finish(self) -> io::Result<(Temporary, PathBuf)> {
        self.file.sync_data().map(|()| (self.name, self.target))
    }
}

impl PendingFile {
    pub fn new(path: &Path) -> Result<Self, String> {
        Ok(Self { path: path.into(), staged: Staged::at(path).map_err(|error| cannot("write", path, error))? })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether the path is `-`, or leads to the same file as standard output.
    pub(crate) fn is_stdout(path: &Path) -> bool {
        let stream_handle = || stream_at(path).and_then(|stream| Handle::from_file(stream).ok());
        is_dash(path)
            || path != Path::new("/dev/null")
                && stream_handle().is_some_and(|stream| Handle::stdout().is_ok_and(|stdout| stdout == stream))
    }

    /// Checks that the paths can be written, so that a bad one fails before the run. No two may lead to the same file.
    pub fn check_writable<'a>(paths: impl IntoIterator<Item = &'a PathBuf>) -> Result<(), String> {
        let mut targets = Vec::<PathBuf>::new();
        for path in paths {
            let real = |target: PathBuf| Some(folder_of(&target).canonicalize().ok()?.join(target.file_name()?));
            let target = Self::new(path)?.staged.and_then(|staged| real(staged.target));
            let Some(target) = target.or(Self::is_stdout(path).then(|| "-".into())) else { continue };
            if targets.contains(&target) {
                return Err(cannot("write", path, "another output of this run goes there too"));
            }
            targets.push(target);
        }
        Ok(())
    }

    pub fn write(self, contents: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<Self, String> {
        let boxed = |file: File| Box::new(file) as Box<dyn Write>;
        let sink = match &self.staged {
            Some(staged) => staged.file.try_clone().map(boxed),
            None if is_dash(&self.path) => Ok(Box::new(io::stdout()) as Box<dyn Write>),
            None => stream_at(&self.path).map_or_else(|| File::create(&self.path), Ok).map(boxed),
        };
        let written =
            sink.map(BufWriter::new).and_then(|mut writer| contents(&mut writer).and_then(|()| writer.flush()));
        written.map_err(|error| cannot("write", &self.path, error)).map(|()| self)
    }

    pub fn write_text(self, text: &str) -> Result<Self, String> {
        self.write(|to| to.write_all(text.as_bytes()))
    }

    pub fn write_json(self, value: &impl serde::Serialize) -> Result<Self, String> {
        self.write(|writer| {
            serde_json::to_writer_pretty(&mut *writer, value).map_err(Into::into).and_then(|()| writeln!(writer))
        })
    }

    /// Renames the files to their targets. Neither a full disk nor a signal can leave only some of them renamed.
    pub fn commit(files: impl IntoIterator<Item = Self>) -> Result<(), String> {
        let mut finished = Vec::new();
        for Self { path, staged } in files {
            if let Some(staged) = staged {
                let names = staged.finish().map_err(|error| cannot("write", &path, error))?;
                finished.push((path, names));
            }
        }
        let _signals_wait = temporary::lock_paths();
        finished.iter().try_for_each(|(path, (name, target))| {
            fs::rename(name.path(), target).map_err(|error| cannot("write", path, error))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn new_contents_are_a_temporary_file_until_it_is_committed() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("out");
        fs::write(&path, "old").unwrap();
        let pending = || PendingFile::new(&path).unwrap().write_text("new").unwrap();
        let state = || {
            let listed = temporary::lock_paths().iter().filter(|path| path.starts_with(folder.path())).count();
            (fs::read_to_string(&path).unwrap(), fs::read_dir(folder.path()).unwrap().count(), listed)
        };
        let abandoned = pending();
        assert_eq!(state(), ("old".into(), 2, 1));
        drop(abandoned);
        assert_eq!(state(), ("old".into(), 1, 0));
        PendingFile::commit([pending()]).unwrap();
        assert_eq!(state(), ("new".into(), 1, 0));
    }
}
