//! The tmpfs that the spec mounts in the container, as the hook reaches it from the host.

use std::fs::{File, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use cotenant_gate::container::FOLDER;
use nix::sys::stat::{Mode, umask};
use nix::sys::statfs::{TMPFS_MAGIC, fstatfs};
use nix::unistd::{Gid, Uid, setfsgid, setfsuid};

use super::bundle::Bundle;
use crate::error::Error;
use crate::system::rooted::path_to;

pub struct Folder {
    handle: File,
    owner: (Uid, Gid),
}

/// The container's root with its own mounts, which its first process has yet to move into.
pub fn root_of(bundle: &Bundle) -> PathBuf {
    let mut path = std::ffi::OsString::from(format!("/proc/{}/root", bundle.pid));
    path.push(&bundle.root);
    path.into()
}

impl Folder {
    pub fn open(bundle: &Bundle) -> Result<Self, Error> {
        let unusable = |why: &dyn std::fmt::Display| {
            Error::Invalid(format!(
                "cannot reach the tmpfs at {FOLDER} in the container: {why}; it needs the spec that `cotenant cdi` \
                 writes, and a runtime that shares the host's kernel, such as runc"
            ))
        };
        // A link in the image would be followed on the host.
        let mut options = OpenOptions::new();
        let options = options.read(true).custom_flags(libc::O_DIRECTORY | libc::O_NOFOLLOW);
        let root = root_of(bundle);
        let handle = options.open(root.join(&FOLDER[1..])).map_err(|error| unusable(&error))?;
        let (found, root) =
            handle.metadata().and_then(|it| Ok((it, root.metadata()?))).map_err(|error| unusable(&error))?;
        if found.dev() == root.dev() || !fstatfs(&handle).is_ok_and(|it| it.filesystem_type() == TMPFS_MAGIC)
        {
            return Err(unusable(&"none is mounted there"));
        }
        Ok(Self { handle, owner: (found.uid().into(), found.gid().into()) })
    }

    /// Makes a file that every user in the container can read.
    pub fn write(&self, path: &str, contents: &[u8]) -> Result<File, Error> {
        self.create(path, |path| {
            let mut file = OpenOptions::new().write(true).create_new(true).mode(0o444).open(path)?;
            file.write_all(contents).map(|()| file)
        })
    }

    /// Makes a socket to which every user in the container can connect.
    pub fn listen(&self, path: &str) -> Result<UnixListener, Error> {
        self.create(path, |path| UnixListener::bind(path))
    }

    /// `path` is the container's name for the file.
    fn create<T>(&self, path: &str, make: impl FnOnce(&Path) -> io::Result<T>) -> Result<T, Error> {
        // In a user namespace of the container's own, the host's root can own no file.
        let (group, user, mask) = (setfsgid(self.owner.1), setfsuid(self.owner.0), umask(Mode::empty()));
        let made = make(&path_to(&self.handle).join(Path::new(path).file_name().unwrap_or_default()));
        let _ = (setfsuid(user), setfsgid(group), umask(mask));
        made.map_err(|source| match source.kind() {
            ErrorKind::AlreadyExists | ErrorKind::AddrInUse => Error::Invalid(
                "the container is given more than one of cotenant's devices; it is one tenant, so give it one".into(),
            ),
            _ => Error::System { action: format!("make {path} in the container"), source },
        })
    }
}
