//! Starting the server, and stopping it once nobody needs it.

use std::ffi::OsString;
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread;
use std::time::Duration;

use nix::fcntl::FlockArg;

use super::control::{self, ControlError};
use super::folder::{Folder, USERS};
use crate::error::{Doing, Error};
use crate::system::socket::{Lock, SocketPath};

/// Between looks at clients that have outlived their `exec`.
const LOOK: Duration = Duration::from_secs(1);

/// Finds the server of an earlier daemon, or starts one for the `card` with that UUID. It is not stopped while the
/// lock lasts. This program's `keeper` arguments, and then the socket, must lead to [`keep_mps`].
pub fn start(socket: &SocketPath, card: Option<&str>, keeper: &[OsString]) -> Result<Lock, Error> {
    let folder = Folder::of(socket);
    folder.create()?;
    let hold = folder.hold()?;
    // First, so that no server is ever without one.
    start_keeper(socket, keeper)?;
    let started = match control::servers(&folder) {
        Err(ControlError::Failed(_)) => folder.renew().map(|()| control::start(&folder, card))?,
        found => found.map(drop),
    };
    started.map(|()| hold).map_err(|error| {
        let logs = match error {
            ControlError::Missing => String::new(),
            _ => format!("; its logs are in {}", folder.logs().display()),
        };
        Error::Device(format!("cannot start MPS: {error}{logs}; without --mps, tenants share by time alone"))
    })
}

fn start_keeper(socket: &SocketPath, arguments: &[OsString]) -> Result<(), Error> {
    let starting = "start the process that stops MPS";
    let mut command = Command::new(std::env::current_exe().doing(starting)?);
    command
        .args(arguments)
        .arg(socket.path())
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    control::detach(&mut command);
    let mut keeper = command.spawn().doing(starting)?;
    thread::Builder::new().name("mps-keeper".into()).spawn(move || keeper.wait()).doing(starting).map(drop)
}

/// Waits until the MPS server of the daemon at `socket` has no daemon and no client left, and stops it. It takes a
/// process of its own, since any of those may be killed.
pub fn keep_mps(socket: &Path) -> Result<(), Error> {
    let folder = Folder::of(&SocketPath::new(Some(socket))?);
    let Some(keeper) = folder.lock("keeper.lock", FlockArg::LockExclusiveNonblock)? else { return Ok(()) };
    loop {
        let users = folder.lock(USERS, FlockArg::LockExclusive)?;
        if !control::clients(&folder).is_ok_and(|clients| clients > 0) {
            let stopped = control::quit(&folder);
            // In this order, so that the next daemon finds no keeper that is about to end.
            drop((keeper, users));
            return stopped.map_err(|error| Error::Device(error.to_string()));
        }
        drop(users);
        thread::sleep(LOOK);
    }
}
