//! Opening files whose paths somebody else chooses, such as those of an image or of a tenant's process.

use std::fs::File;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat, openat2};
use nix::sys::stat::Mode;

const NAME_ONLY: OFlag = OFlag::O_PATH.union(OFlag::O_CLOEXEC);

/// A path to what `file` is, wherever that is mounted.
pub fn path_to(file: &impl AsRawFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// Names a file as a program with that `root` would, so that no link leads to the host's. Nothing is opened for use.
pub fn open(root: &Path, path: &str) -> std::io::Result<File> {
    let resolve = ResolveFlag::RESOLVE_IN_ROOT | ResolveFlag::RESOLVE_NO_MAGICLINKS;
    let (root, how) = (File::open(root)?, OpenHow::new().flags(NAME_ONLY).resolve(resolve));
    // That fails before Linux 5.6, and if anything on the machine is mounted while it follows a `..`.
    Ok(openat2(&root, path, how).or_else(|_| open_without_links(root, path))?.into())
}

fn open_without_links(root: File, path: &str) -> nix::Result<OwnedFd> {
    let mut names = path.split('/').filter(|name| !name.is_empty());
    names.try_fold(root.into(), |folder: OwnedFd, name| {
        openat(&folder, name, NAME_ONLY | OFlag::O_NOFOLLOW, Mode::empty())
    })
}

/// For reading. Nothing unless it is a plain file: a path can lead to pipes and devices.
pub fn plain_file(root: &Path, path: &str) -> Option<File> {
    let found = open(root, path).ok().filter(|file| file.metadata().is_ok_and(|it| it.is_file()))?;
    File::open(path_to(&found)).ok()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    fn read(root: &Path, path: &str) -> Option<Vec<u8>> {
        Some(std::io::read_to_string(plain_file(root, path)?).unwrap().into_bytes())
    }

    #[test]
    fn a_link_in_the_image_stays_in_the_image_and_a_pipe_is_not_read() {
        let host = tempfile::tempdir().unwrap();
        let (root, outside) = (host.path().join("root"), host.path().join("list"));
        std::fs::create_dir(&root).unwrap();
        std::fs::write(&outside, "the host's").unwrap();
        std::fs::write(root.join("list"), "the image's").unwrap();
        symlink(&outside, root.join("absolute")).unwrap();
        symlink("../list", root.join("relative")).unwrap();
        nix::unistd::mkfifo(&root.join("pipe"), Mode::S_IRWXU).unwrap();
        assert_eq!([read(&root, "/absolute"), read(&root, "/pipe")], [None, None]);
        assert_ne!(read(&root, "/relative").as_deref(), Some(&b"the host's"[..]));
        assert_eq!(read(&root, "/list").unwrap(), b"the image's");
        symlink(host.path(), root.join("out")).unwrap();
        let is_found = |path| open_without_links(File::open(&root).unwrap(), path).is_ok();
        assert_eq!([is_found("/list"), is_found("/out/list")], [true, false]);
    }
}
