//! Ending a client. One that dies with work on the card can fault the server's other clients.

use std::time::Duration;

use nix::sys::signal::Signal;

use super::control::{self, ControlError};
use super::folder::Folder;
use crate::system::process::Process;

/// For the work in flight of a process that has been stopped to end.
const DRAIN: Duration = Duration::from_secs(1);

/// Calls `send`, which sends `signal` on behalf of `user`. A process that will die of it outright is first taken off the
/// card. One that handles the signal keeps the card, since it may have results to save. An error is only a warning.
pub fn signal_with_care(
    folder: &Folder,
    process: Process,
    signal: Signal,
    user: u32,
    send: impl FnOnce(),
) -> Result<(), String> {
    if !(process.dies_of(signal) && process.has_device_open() && process.signal(Signal::SIGSTOP, user)) {
        send();
        return Ok(());
    }
    // On an H100, ending a client without this wait faulted its neighbour. `terminate_client` is for work that
    // outlasts it.
    std::thread::sleep(DRAIN);
    let ended = if folder.shares_pids() { terminate(folder, process) } else { Ok(()) };
    send();
    process.signal(Signal::SIGCONT, user);
    ended.map_err(|error| format!("process {} is ended without MPS's help: {error}", process.pid))
}

fn terminate(folder: &Folder, process: Process) -> Result<(), ControlError> {
    let client = control::clients(folder)?.into_iter().find(|it| it.pid == process.pid && process.is_alive());
    client.map_or(Ok(()), |client| control::terminate(folder, client))
}
