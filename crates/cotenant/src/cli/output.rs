//! Results go to standard output; progress and warnings go to standard error.

use std::ffi::{OsStr, OsString};
use std::fmt::Display;
use std::fs::{File, Metadata};
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use cotenant_report::AtomicFile;
use indicatif::{ProgressBar, ProgressStyle};

use super::Failure;

/// Whether an output file goes to standard output, which must then hold nothing else.
static STDOUT_HOLDS_A_FILE: AtomicBool = AtomicBool::new(false);

/// Prints a result and ends its line. A reader that has closed the pipe is no failure.
pub fn print(result: impl Display) -> Result<(), Failure> {
    if STDOUT_HOLDS_A_FILE.load(Ordering::Relaxed) {
        note(result);
        return Ok(());
    }
    let text = result.to_string();
    let mut stdout = io::stdout().lock();
    match writeln!(stdout, "{}", text.trim_end_matches('\n')).and_then(|()| stdout.flush()) {
        Err(cause) if cause.kind() != ErrorKind::BrokenPipe => {
            Err(Failure::Input(format!("cannot write to standard output: {cause}")))
        }
        _ => Ok(()),
    }
}

/// Prints a result as indented JSON.
pub fn print_json(result: &impl serde::Serialize) -> Result<(), Failure> {
    let json = serde_json::to_string_pretty(result);
    print(json.map_err(|cause| Failure::Backend(format!("cannot write JSON: {cause}")))?)
}

/// Tells the user something that is not a result. Control characters other than line feeds are escaped.
pub fn note(message: impl Display) {
    let text = message.to_string();
    let lines: Vec<_> = text.lines().map(cotenant_report::printable).collect();
    // There is nowhere left to report a failure to write here.
    let _ = writeln!(io::stderr().lock(), "{}", lines.join("\n"));
}

pub fn warn(message: impl Display) {
    note(format_args!("warning: {message}"));
}

/// A bar of `length` steps, which shows only on a terminal and clears itself when dropped.
pub fn progress_bar(length: u64, message: &str) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} [{bar:40}] {percent:>3}%  {eta} left");
    let style = style.unwrap_or_else(|_| ProgressStyle::default_bar()).progress_chars("=> ");
    ProgressBar::new(length).with_style(style).with_message(message.to_owned())
}

/// What tells one file from another, whatever path or link leads to it: its device and inode, or its folder's and
/// its name if it does not exist yet.
type Identity = (u64, u64, Option<OsString>);

fn identity(file: &Metadata, name: Option<&OsStr>) -> Identity {
    (file.dev(), file.ino(), name.map(OsStr::to_owned))
}

fn metadata_of(stream: impl AsFd) -> io::Result<Metadata> {
    File::from(stream.as_fd().try_clone_to_owned()?).metadata()
}

/// Nothing for a device such as `/dev/null`, which any number of outputs may share. Fails if it cannot be written.
fn output_identity(path: &Path) -> io::Result<Option<Identity>> {
    let target = AtomicFile::target(path);
    // A pipe is not tried: opening one only to close it would end its reader.
    if target.is_some() || path.is_dir() || !(path.exists() || AtomicFile::names_stdout(path)) {
        AtomicFile::create(path)?;
    }
    Ok(match (path.metadata(), target) {
        _ if AtomicFile::names_stdout(path) => Some(identity(&metadata_of(io::stdout())?, None)),
        (Ok(file), _) => (!file.file_type().is_char_device()).then(|| identity(&file, None)),
        (Err(_), Some(target)) => Some(identity(&target.with_file_name(".").metadata()?, target.file_name())),
        (Err(cause), None) => return Err(cause),
    })
}

/// Refuses, before any long work, an output that cannot be written or is an input or another output.
/// If one is standard output, results go to standard error from here on.
pub fn check_paths(inputs: &[impl AsRef<Path>], outputs: &[Option<&Path>]) -> Result<(), Failure> {
    let input = |path: &Path| {
        let file = if path == Path::new("-") { metadata_of(io::stdin()) } else { path.metadata() };
        file.ok()
            .filter(Metadata::is_file)
            .map(|file| (identity(&file, None), "reads it as", path.to_owned()))
    };
    let mut taken: Vec<_> = inputs.iter().filter_map(|path| input(path.as_ref())).collect();
    for &path in outputs.iter().flatten() {
        let Some(file) = output_identity(path).map_err(Failure::writing(path))? else { continue };
        if let Some((_, how, other)) = taken.iter().find(|(other, ..)| *other == file) {
            let cause = format!("this command already {how} {}; name another file", other.display());
            return Err(Failure::writing(path)(cause));
        }
        if metadata_of(io::stdout()).is_ok_and(|stdout| identity(&stdout, None) == file) {
            STDOUT_HOLDS_A_FILE.store(true, Ordering::Relaxed);
        }
        taken.push((file, "writes it as", path.to_owned()));
    }
    Ok(())
}

/// The folder that relative paths in a file for `path` must start from: the working directory for a stream.
pub fn folder_for(path: &Path) -> &Path {
    path.parent().filter(|_| AtomicFile::target(path).is_some()).unwrap_or(Path::new(""))
}
