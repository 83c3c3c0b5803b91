//! Putting the gate where the dynamic loader can read it, and nobody else can change it.

use std::ffi::{OsStr, OsString};
use std::fs::{self, DirBuilder, OpenOptions};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, process};

use cotenant_gate::{GREETING_VARIABLE, LAYOUT, LIBRARY};
use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::geteuid;

use crate::error::{Doing, Error};
use crate::system::socket::{check_own, open_own};
use crate::wire::{Request, VERSION};

const PRELOAD_VARIABLE: &str = "LD_PRELOAD";
const SANITIZER_VARIABLE: &str = "ASAN_OPTIONS";
/// Without this, a program built with AddressSanitizer refuses to start behind any preloaded library.
const ANY_LINK_ORDER: &str = "verify_asan_link_order=0";

/// The variables that put the gate in front of a command of the tenant `name`.
pub fn environment(name: &str) -> Result<Vec<(&'static str, OsString)>, Error> {
    // A sanitizer's runtime must stay first.
    let preload = list(other_libraries().into_iter().chain([install()?.into()]));
    let sanitizer = list([ANY_LINK_ORDER.into()].into_iter().chain(env::var_os(SANITIZER_VARIABLE)));
    let greeting =
        Request::Gate { version: VERSION, layout: LAYOUT, name: name.to_owned(), process: None, card: None };
    let greeting = serde_json::to_string(&greeting).expect("messages have only string keys");
    Ok(vec![
        (PRELOAD_VARIABLE, preload),
        (SANITIZER_VARIABLE, sanitizer),
        (GREETING_VARIABLE, greeting.into()),
    ])
}

/// Takes `command` out from behind the gate of a tenant that started this one.
pub fn disinherit(command: &mut Command) {
    if env::var_os(GREETING_VARIABLE).is_some() {
        command.env_remove(GREETING_VARIABLE).env(PRELOAD_VARIABLE, list(other_libraries()));
    }
}

/// What is preloaded already, but for the gate of any release.
fn other_libraries() -> Vec<OsString> {
    let is_gate = |path: &OsStr| {
        let file = Path::new(path).file_name().and_then(OsStr::to_str);
        let hash = file.and_then(|file| file.strip_prefix("gate-")?.strip_suffix(".so"));
        hash.is_some_and(|hash| hash.len() == 16 && hash.bytes().all(|digit| digit.is_ascii_hexdigit()))
    };
    let preload = env::var_os(PRELOAD_VARIABLE).unwrap_or_default();
    let paths = preload.as_bytes().split(|byte| b" :".contains(byte)).map(OsStr::from_bytes);
    paths.filter(|path| !path.is_empty() && !is_gate(path)).map(OsStr::to_owned).collect()
}

fn list(items: impl IntoIterator<Item = OsString>) -> OsString {
    Vec::from_iter(items).join(":".as_ref())
}

/// Puts the gate in the first folder that will do, and gives its path.
pub fn install() -> Result<PathBuf, Error> {
    let mut failure = Error::Invalid("it needs x86-64 or AArch64 Linux with glibc".into());
    let variable =
        |name| env::var_os(name).map(PathBuf::from).filter(|path| path.is_dir() && path.is_absolute());
    let folders = [
        variable("XDG_RUNTIME_DIR").map(|folder| folder.join("cotenant")),
        Some(format!("/tmp/cotenant-{}", geteuid()).into()),
        variable("HOME").map(|folder| folder.join(".cache/cotenant")),
    ];
    for folder in folders.into_iter().flatten().filter(|_| !LIBRARY.is_empty()) {
        match install_in(&folder) {
            Ok(path) => return Ok(path),
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

fn install_in(folder: &Path) -> Result<PathBuf, Error> {
    let unusable = |why| {
        Err(Error::Invalid(format!("{} {why}; set XDG_RUNTIME_DIR to another folder", folder.display())))
    };
    if folder.as_os_str().as_bytes().iter().any(|byte| b" :$".contains(byte)) {
        return unusable("cannot be named in LD_PRELOAD");
    }
    let using = format!("use {}", folder.display());
    DirBuilder::new().recursive(true).mode(0o700).create(folder).doing(&using)?;
    check_own(folder, &fs::symlink_metadata(folder).doing(&using)?)?;
    if statvfs(folder).doing(&using)?.flags().contains(FsFlags::ST_NOEXEC) {
        return unusable("is mounted noexec");
    }
    // Named for its contents, so that programs started by another release keep theirs.
    let mut hasher = DefaultHasher::new();
    LIBRARY.hash(&mut hasher);
    let path = folder.join(format!("gate-{:016x}.so", hasher.finish()));
    let mut found = Vec::new();
    let is_there = open_own(&path, OpenOptions::new().read(true))
        .is_ok_and(|mut file| file.read_to_end(&mut found).is_ok());
    if !is_there || found != LIBRARY {
        let draft = path.with_extension(process::id().to_string());
        let mut file = open_own(&draft, OpenOptions::new().write(true).create(true).truncate(true))?;
        let written = file.write_all(LIBRARY).and_then(|()| fs::rename(&draft, &path));
        written
            .inspect_err(|_| _ = fs::remove_file(&draft))
            .doing(format_args!("write {}", path.display()))?;
    }
    Ok(path)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{MetadataExt, PermissionsExt};

    use super::*;

    #[test]
    fn the_library_is_private_and_is_mended_if_it_differs() {
        let home = tempfile::tempdir().unwrap();
        let folder = home.path().join("cotenant");
        let path = install_in(&folder).unwrap();
        assert_eq!([&folder, &path].map(|it| it.metadata().unwrap().mode() & 0o777), [0o700, 0o600]);
        fs::write(&path, "cut short").unwrap();
        assert!(fs::read(install_in(&folder).unwrap()).unwrap() == LIBRARY);
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o777)).unwrap();
        assert!(install_in(&folder).unwrap_err().to_string().contains("another user can write"));
        assert!(install_in(&home.path().join("a b")).unwrap_err().to_string().contains("LD_PRELOAD"));
    }
}
