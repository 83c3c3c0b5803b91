//! What in an image bears on the gate: its C library, and the libraries that it preloads itself.

use std::fs::File;
use std::io::Read;
use std::os::fd::OwnedFd;
use std::path::Path;

use cotenant_gate::LIBRARY;
use cotenant_gate::container::FOLDER;
use elf::ElfBytes;
use elf::endian::AnyEndian;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat, openat2};
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, setns, unshare};
use nix::sys::stat::Mode;

use super::bundle::Bundle;
use super::folder::{Folder, path_to, root_of};
use super::spec::{PRELOAD_LIST, PRELOAD_PATH};
use crate::error::{Doing, Error};

const NAME_ONLY: OFlag = OFlag::O_PATH.union(OFlag::O_CLOEXEC);
/// More than any C library.
const LARGEST_FILE: u64 = 32 << 20;
const LARGEST_LIST: usize = 64 << 10;

/// The loader gives up on every program if a preloaded library needs a later glibc than its own.
pub fn check_glibc(bundle: &Bundle) -> Result<(), Error> {
    let folders = [&format!("lib/{}-linux-gnu", std::env::consts::ARCH), "lib64", "usr/lib64"];
    let libc = folders.iter().find_map(|folder| read(&root_of(bundle), &format!("{folder}/libc.so.6")));
    match libc.and_then(|libc| newest_glibc(&libc)).zip(newest_glibc(LIBRARY)) {
        Some((has, needs)) if has < needs => Err(Error::Invalid(format!(
            "the image has glibc 2.{has}, and this build of cotenant's gate needs 2.{needs}; the release archive's \
             needs 2.28, so install that on the host, or use a newer image"
        ))),
        _ => Ok(()),
    }
}

/// The largest N for which a library names the symbol version `GLIBC_2.N`.
fn newest_glibc(library: &[u8]) -> Option<u32> {
    let minor =
        |text: &[u8]| str::from_utf8(text.strip_prefix(b"GLIBC_2.")?).ok()?.split('.').next()?.parse().ok();
    let file = ElfBytes::<AnyEndian>::minimal_parse(library).ok()?;
    // The gate's own text names versions that it can do without.
    let (names, _) = file.section_data(&file.section_header_by_name(".dynstr").ok()??).ok()?;
    names.split(|&byte| byte == 0).filter_map(minor).max()
}

/// The spec's list hides the image's own, so if it has one, a list of both is mounted over them.
pub fn keep_preloads(bundle: &Bundle, folder: &Folder) -> Result<(), Error> {
    let own = read(&bundle.root, PRELOAD_PATH).filter(|list| !list.trim_ascii().is_empty());
    let Some(own) = own.filter(|list| list.len() <= LARGEST_LIST) else { return Ok(()) };
    // A sanitizer's runtime must stay first.
    let both = [own.trim_ascii_end(), b"\n", PRELOAD_LIST.as_bytes()].concat();
    let source = folder.write(&format!("{FOLDER}/ld.so.preload"), &both)?;
    let cover = || -> std::io::Result<()> {
        let target = open(&root_of(bundle), PRELOAD_PATH)?;
        let namespace = File::open(format!("/proc/{}/ns/mnt", bundle.pid))?;
        // Only a thread that shares its root with no other can change mount namespace.
        unshare(CloneFlags::CLONE_FS).and_then(|()| setns(namespace, CloneFlags::CLONE_NEWNS))?;
        let none = None::<&str>;
        Ok(mount(Some(&path_to(&source)), &path_to(&target), none, MsFlags::MS_BIND, none)?)
    };
    let covered = std::thread::scope(|scope| scope.spawn(cover).join().expect("it does not panic"));
    covered.doing(format_args!("add the gate to the image's own {PRELOAD_PATH}"))
}

/// Names a file as a program with that `root` would, so that no link leads to the host's. Nothing is opened for use.
fn open(root: &Path, path: &str) -> std::io::Result<File> {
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

/// Nothing unless it is a plain file: an image can hold pipes and devices.
fn read(root: &Path, path: &str) -> Option<Vec<u8>> {
    let found = open(root, path).ok().filter(|file| file.metadata().is_ok_and(|it| it.is_file()))?;
    let mut contents = Vec::new();
    File::open(path_to(&found)).ok()?.take(LARGEST_FILE).read_to_end(&mut contents).ok().map(|_| contents)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn only_a_librarys_symbol_versions_count() {
        let needed = newest_glibc(LIBRARY).unwrap();
        assert!(needed > 9, "versions are compared as numbers");
        assert_eq!(newest_glibc(&[LIBRARY, b"\0GLIBC_2.999\0"].concat()), Some(needed));
        assert_eq!(newest_glibc(b"\0GLIBC_2.17\0"), None);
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
