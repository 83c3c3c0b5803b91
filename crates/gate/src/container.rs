//! What the hook puts in a container for its gates, by the paths that they see.

use std::fs::File;
use std::io::Read;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use crate::os;

/// A tmpfs of the container's own. It lies in the root so that no link in the image is on the way to it.
pub const FOLDER: &str = "/.cotenant";
/// This library.
pub const GATE: &str = "/.cotenant/gate-of-container.so";
/// Whoever connects is sent a connection to the daemon, on which its page is about to come.
pub const GATES_SOCKET: &str = "/.cotenant/gates";
/// Whoever connects is sent a byte when no other tenant is taking room, and has the turn until it hangs up.
pub const TURNS_SOCKET: &str = "/.cotenant/turns";

/// Whether this process is in a container that is a tenant.
pub(crate) fn is_inside() -> bool {
    Path::new(GATES_SOCKET).exists()
}

pub(crate) fn connect(patience: Duration) -> Option<UnixStream> {
    let supervisor = UnixStream::connect(GATES_SOCKET).ok()?;
    supervisor.set_read_timeout(Some(patience)).ok()?;
    os::receive_descriptor(supervisor.as_raw_fd()).map(UnixStream::from)
}

/// The turn, unless another keeps it for too long. It is an error if the supervisor has gone.
pub(crate) fn take_turn(patience: Duration) -> std::io::Result<Option<File>> {
    let mut supervisor = UnixStream::connect(TURNS_SOCKET)?;
    supervisor.set_read_timeout(Some(patience))?;
    Ok(supervisor.read_exact(&mut [0]).ok().map(|()| OwnedFd::from(supervisor).into()))
}
