//! What in an image bears on the gate: its C library, and the libraries that it preloads itself.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use cotenant_gate::LIBRARY;
use cotenant_gate::container::FOLDER;
use elf::ElfBytes;
use elf::endian::AnyEndian;
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, setns, unshare};

use super::bundle::Bundle;
use super::folder::{Folder, root_of};
use super::spec::{PRELOAD_LIST, PRELOAD_PATH};
use crate::error::{Doing, Error};
use crate::system::rooted::{open, path_to, plain_file};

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

fn read(root: &Path, path: &str) -> Option<Vec<u8>> {
    let mut contents = Vec::new();
    plain_file(root, path)?.take(LARGEST_FILE).read_to_end(&mut contents).ok().map(|_| contents)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_librarys_symbol_versions_count() {
        let needed = newest_glibc(LIBRARY).unwrap();
        assert!(needed > 9, "versions are compared as numbers");
        assert_eq!(newest_glibc(&[LIBRARY, b"\0GLIBC_2.999\0"].concat()), Some(needed));
        assert_eq!(newest_glibc(b"\0GLIBC_2.17\0"), None);
    }
}
