//! Results go to standard output; progress and warnings go to standard error.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use cotenant_report::AtomicFile;
use indicatif::{ProgressBar, ProgressStyle};

use super::Failure;

/// Prints a result and ends its line. A reader that has closed the pipe is no failure.
pub fn print(result: impl Display) -> Result<(), Failure> {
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

/// Refuses, before any long work, an output that cannot be written or would replace an input or another output.
pub fn check_paths(inputs: &[&Path], outputs: &[Option<&Path>]) -> Result<(), Failure> {
    let mut taken: Vec<PathBuf> = inputs.iter().filter_map(|path| path.canonicalize().ok()).collect();
    // Pipes and devices are left alone: opening one only to close it would end its reader.
    let is_stream = |path: &Path| path.exists() && !path.is_file() && !path.is_dir();
    for &path in outputs.iter().flatten().filter(|path| !is_stream(path)) {
        if path == Path::new("-") {
            return Err(Failure::writing(path)("name a file, or /dev/stdout for standard output"));
        }
        drop(AtomicFile::create(path).map_err(Failure::writing(path))?);
        let real = real_path(path).map_err(Failure::writing(path))?;
        if taken.contains(&real) {
            return Err(Failure::writing(path)("this command already reads or writes it; name another file"));
        }
        taken.push(real);
    }
    Ok(())
}

fn real_path(path: &Path) -> io::Result<PathBuf> {
    path.canonicalize().or_else(|_| {
        let path = std::path::absolute(path)?;
        Ok(path.parent().unwrap_or(&path).canonicalize()?.join(path.file_name().unwrap_or_default()))
    })
}
