//! Ending a client. One that dies with work on the card can fault the server's other clients.
//!
//! MPS's `terminate_client` does not help. On an H100 a running client's neighbour was faulted in spite of it, and on an
//! H200 it stalled the whole card for as long as it waited for a stopped client.

use std::time::Duration;

use nix::sys::signal::Signal;

use super::control;
use super::folder::Folder;
use crate::system::process::Process;

/// For the work in flight of a process that has been stopped to end.
const DRAIN: Duration = Duration::from_secs(1);

/// Calls `send`, which sends `signal` on behalf of `user`. A process that will die of it outright is first stopped, so
/// that it dies idle. One that handles the signal keeps the card, since it may have results to save. An error is only a
/// warning.
pub fn signal_with_care(
    folder: &Folder,
    process: Process,
    signal: Signal,
    user: u32,
    send: impl FnOnce(),
) -> Result<(), String> {
    let is_alone = || control::clients(folder).is_ok_and(|clients| clients < 2);
    let needs_care = process.dies_of(signal) && process.has_device_open() && !is_alone();
    let is_stopped = needs_care && process.signal(Signal::SIGSTOP, user);
    let is_unstoppable = needs_care && !is_stopped && process.is_alive();
    if is_stopped {
        std::thread::sleep(DRAIN);
    }
    send();
    if is_stopped {
        process.signal(Signal::SIGCONT, user);
    }
    match is_unstoppable {
        true => {
            Err(format!("process {} cannot be stopped, so it may end with work on the card", process.pid))
        }
        false => Ok(()),
    }
}
