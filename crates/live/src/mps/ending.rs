//! Ending a client. One that dies with work on the card can hang or fail the server's other clients.

use nix::sys::signal::Signal;

use super::control::{self, ControlError};
use super::folder::Folder;
use crate::system::process::Process;

/// Has MPS end the work of a client that `signal`, sent on behalf of `user`, is about to kill outright.
/// One that handles the signal keeps the card, since it may have results to save.
pub fn prepare_for_signal(
    folder: &Folder,
    process: Process,
    signal: Signal,
    user: u32,
) -> Result<(), String> {
    let is_fatal = process.dies_of(signal) && process.answers_to(user) && folder.shares_pids();
    let ended = if is_fatal { end_work(folder, process) } else { Ok(()) };
    ended.map_err(|error| format!("process {} is ended without MPS's help: {error}", process.pid))
}

fn end_work(folder: &Folder, process: Process) -> Result<(), ControlError> {
    let client = control::clients(folder)?.into_iter().find(|it| it.pid == process.pid && process.is_alive());
    client.map_or(Ok(()), |client| control::terminate(folder, client))
}
