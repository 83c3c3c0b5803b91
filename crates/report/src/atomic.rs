//! Output files that are replaced whole or not at all.

use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, BufWriter, Seek, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, linkat};

/// Links followed before giving up, as Linux does.
const MOST_LINKS: usize = 40;

/// A file that takes the place of its target at [`commit`](Self::commit). Until then it has no name, so nothing is
/// left behind however the process ends.
///
/// A symbolic link stays a link, and a file that is replaced keeps its permissions. What cannot be replaced, such
/// as a pipe or standard output (`-`), is written directly, and a reader that has left is no error.
#[derive(Debug)]
pub struct AtomicFile {
    file: BufWriter<File>,
    /// The place that it will take, and the permissions of the file there.
    target: Option<(PathBuf, Option<Permissions>)>,
}

impl AtomicFile {
    /// Starts a file that will be at `path`.
    pub fn create(path: impl AsRef<Path>) -> io::Result<Self> {
        let path = path.as_ref();
        let Some(target) = Self::target(path) else {
            // Standard output cannot be opened again if it is a socket, or another user's pipe.
            let file = match Self::names_stdout(path) {
                true => io::stdout().as_fd().try_clone_to_owned()?.into(),
                false => OpenOptions::new().append(true).open(path)?,
            };
            return Ok(Self { file: BufWriter::new(file), target: None });
        };
        // Renaming needs only the folder's permission, so it would replace a read-only file.
        let permissions = match OpenOptions::new().write(true).open(path) {
            Ok(existing) => Some(existing.metadata()?.permissions()),
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            Err(error) => return Err(error),
        };
        let file = tempfile::tempfile_in(folder_of(&target))?;
        Ok(Self { file: BufWriter::with_capacity(1 << 16, file), target: Some((target, permissions)) })
    }

    /// Whether `path` is a name for standard output.
    pub fn names_stdout(path: &Path) -> bool {
        ["-", "/dev/stdout", "/dev/fd/1"].map(Path::new).contains(&path)
    }

    /// The place that a file for `path` takes, past any links. Nothing if it is written directly, as an open
    /// descriptor is, whose holder would go on writing to the file that was replaced.
    pub fn target(path: &Path) -> Option<PathBuf> {
        if Self::names_stdout(path) || fs::metadata(path).is_ok_and(|existing| !existing.is_file()) {
            return None;
        }
        let mut path = path.to_owned();
        for _ in 0..MOST_LINKS {
            let folder = folder_of(&path);
            if folder.canonicalize().is_ok_and(|real| real.starts_with("/proc")) {
                return None;
            }
            match fs::read_link(&path) {
                Ok(next) => path = folder.join(next),
                Err(_) => break,
            }
        }
        Some(path)
    }

    /// Puts the file in its place.
    pub fn commit(mut self) -> io::Result<()> {
        self.flush()?;
        let Some((target, permissions)) = self.target else { return Ok(()) };
        let file = self.file.get_ref();
        file.sync_data()?;
        // A link cannot replace a file, so the file has a second name for a moment.
        let mut names = tempfile::Builder::new();
        let named = names.prefix(".cotenant-").make_in(folder_of(&target), |path| link(file, path))?;
        if let Some(permissions) = permissions {
            fs::set_permissions(named.path(), permissions)?;
        }
        named.persist(target).map_err(|failure| failure.error)
    }

    /// Replaces the file at `path` with `contents`.
    pub fn write(path: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> io::Result<()> {
        let mut file = Self::create(path)?;
        file.write_all(contents.as_ref())?;
        file.commit()
    }
}

impl Write for AtomicFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes).or_else(|error| unless_reader_left(error).map(|()| bytes.len()))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush().or_else(unless_reader_left)
    }
}

fn unless_reader_left(error: io::Error) -> io::Result<()> {
    if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Gives a name to a file that has none. A file system without `O_TMPFILE`, such as NFS, needs a copy.
fn link(mut file: &File, path: &Path) -> io::Result<()> {
    let descriptor = format!("/proc/self/fd/{}", file.as_raw_fd());
    if linkat(CWD, descriptor, CWD, path, AtFlags::SYMLINK_FOLLOW).is_ok() {
        return Ok(());
    }
    let mut copy = File::create_new(path)?;
    let copied = file.rewind().and_then(|()| io::copy(&mut file, &mut copy)).and_then(|_| copy.sync_data());
    copied.inspect_err(|_| drop(fs::remove_file(path)))
}

#[cfg(all(test, unix))]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    #[test]
    fn the_old_file_stays_until_commit_and_nothing_is_left_behind() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("out");
        fs::write(&path, "old").unwrap();
        let mut file = AtomicFile::create(&path).unwrap();
        file.write_all(b"new").unwrap();
        file.flush().unwrap();
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
        drop(file);
        assert_eq!(fs::read_to_string(&path).unwrap(), "old");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }

    #[test]
    fn a_file_that_cannot_be_linked_is_copied() {
        let folder = tempfile::tempdir().unwrap();
        let (mut unlinked, path) =
            (tempfile::NamedTempFile::new().unwrap().into_file(), folder.path().join("out"));
        unlinked.write_all(b"new").unwrap();
        link(&unlinked, &path).unwrap();
        assert_eq!(fs::read_to_string(&path).unwrap(), "new");
    }

    #[test]
    fn links_and_permissions_survive() {
        let folder = tempfile::tempdir().unwrap();
        let (real, link) = (folder.path().join("real"), folder.path().join("link"));
        symlink("real", &link).unwrap();
        AtomicFile::write(&link, "through a dangling link").unwrap();
        fs::set_permissions(&real, fs::Permissions::from_mode(0o640)).unwrap();
        AtomicFile::write(&link, "new").unwrap();
        assert!(fs::symlink_metadata(&link).unwrap().is_symlink());
        assert_eq!(fs::read_to_string(&real).unwrap(), "new");
        assert_eq!(fs::metadata(&real).unwrap().permissions().mode() & 0o777, 0o640);
    }

    #[test]
    fn a_redirected_descriptor_is_written_and_not_replaced() {
        let mut held = tempfile::NamedTempFile::new().unwrap();
        held.write_all(b"before ").unwrap();
        AtomicFile::write(format!("/dev/fd/{}", held.as_raw_fd()), "after").unwrap();
        assert_eq!(fs::read_to_string(held.path()).unwrap(), "before after");
    }

    #[test]
    fn a_folder_or_a_missing_one_fails_at_once() {
        let folder = tempfile::tempdir().unwrap();
        assert!(AtomicFile::create(folder.path()).is_err());
        let error = AtomicFile::create(folder.path().join("missing/out")).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::NotFound);
    }
}
