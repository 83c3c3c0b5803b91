//! Ends a long command as soon as nobody reads its output.

use std::fs::{File, OpenOptions};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;

use cotenant_report::AtomicFile;
use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

/// What a shell reports for a program that SIGPIPE ended.
const CUT_OFF: i32 = 141;

/// Runs `work`, and exits the process if meanwhile a reader closes a pipe that one of the `outputs` goes down, or
/// standard output if there are none. The exit code is 0 only if no other output is lost, nor a `verdict`.
///
/// Waiting for a write to fail would not do: a run may write nothing until it ends.
pub fn until_closed<T>(outputs: &[&Path], verdict: bool, work: impl FnOnce() -> T) -> T {
    let code = if verdict || outputs.len() > 1 { CUT_OFF } else { 0 };
    let stdout = [Path::new("-")];
    let watched = if outputs.is_empty() { &stdout } else { outputs };
    let pipes: Vec<File> = watched.iter().filter_map(|path| open_stream(path)).collect();
    let working = Arc::new(());
    let still_working = Arc::downgrade(&working);
    std::thread::spawn(move || {
        // With no events asked for, only an error or a hang-up ends the wait.
        let mut polled: Vec<_> =
            pipes.iter().map(|pipe| PollFd::new(pipe.as_fd(), PollFlags::empty())).collect();
        while poll(&mut polled, PollTimeout::NONE) == Err(Errno::EINTR) {}
        if polled.iter().any(|pipe| pipe.any() == Some(true)) && still_working.strong_count() > 0 {
            std::process::exit(code);
        }
    });
    work()
}

fn open_stream(path: &Path) -> Option<File> {
    if AtomicFile::names_stdout(path) {
        return std::io::stdout().as_fd().try_clone_to_owned().ok().map(File::from);
    }
    let open = || OpenOptions::new().append(true).custom_flags(OFlag::O_NONBLOCK.bits()).open(path).ok();
    AtomicFile::target(path).is_none().then(open)?
}
