//! Output files that are replaced whole or not at all.

use std::fs::{self, File, OpenOptions};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use tempfile::TempPath;

/// Links followed before giving up, as Linux does.
const MOST_LINKS: usize = 40;

/// A file that takes the place of its target at [`commit`](Self::commit), and vanishes if dropped before.
///
/// A symbolic link stays a link, and a file that is replaced keeps its permissions. What cannot be
/// replaced, such as a pipe or `/dev/stdout`, is written directly.
#[derive(Debug)]
pub struct AtomicFile {
    file: BufWriter<File>,
    /// The temporary file and the place that it will take.
    rename: Option<(TempPath, PathBuf)>,
}

impl AtomicFile {
    /// Starts a file that will be at `path`.
    pub fn create(path: impl AsRef<Path>) -> io::Result<Self> {
        let path = path.as_ref();
        let existing = match fs::metadata(path) {
            Ok(metadata) => Some(metadata),
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            Err(error) => return Err(error),
        };
        let replaceable = existing.as_ref().is_none_or(fs::Metadata::is_file);
        let Some(target) = follow_links(path).filter(|_| replaceable) else {
            let file = OpenOptions::new().append(true).open(path)?;
            return Ok(Self { file: BufWriter::new(file), rename: None });
        };
        if existing.is_some() {
            // Renaming asks only the folder's leave, so it would replace a read-only file.
            OpenOptions::new().write(true).open(path)?;
        }
        let (file, temporary) = temporary_beside(&target)?;
        if let Some(metadata) = existing {
            file.set_permissions(metadata.permissions())?;
        }
        Ok(Self { file: BufWriter::with_capacity(1 << 16, file), rename: Some((temporary, target)) })
    }

    /// Puts the file in its place.
    pub fn commit(mut self) -> io::Result<()> {
        self.file.flush()?;
        if let Some((temporary, target)) = self.rename {
            self.file.get_ref().sync_data()?;
            temporary.persist(target).map_err(|failure| failure.error)?;
        }
        Ok(())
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
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

/// Where `path` leads, whether or not a file is there; nothing if it names an open descriptor,
/// whose holder would go on writing to the file that was replaced.
fn follow_links(path: &Path) -> Option<PathBuf> {
    let mut path = path.to_owned();
    for _ in 0..MOST_LINKS {
        let folder = folder_of(&path);
        if folder.canonicalize().is_ok_and(|real| real.starts_with("/proc") || real == Path::new("/dev/fd")) {
            return None;
        }
        match fs::read_link(&path) {
            Ok(next) => path = folder.join(next),
            Err(_) => break,
        }
    }
    Some(path)
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn temporary_beside(target: &Path) -> io::Result<(File, TempPath)> {
    // Opened by hand, so that the umask decides its permissions and an error does not name it.
    let create = |path: &Path| OpenOptions::new().write(true).create_new(true).open(path);
    Ok(tempfile::Builder::new().prefix(".cotenant-").make_in(folder_of(target), create)?.into_parts())
}

#[cfg(all(test, unix))]
mod tests {
    use std::os::fd::AsRawFd;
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
        drop(file);
        assert_eq!(fs::read_to_string(&path).unwrap(), "old");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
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
