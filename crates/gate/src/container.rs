//! What the hook puts in a container for its gates, by the paths that they see.

use std::ffi::{CStr, CString, c_char, c_int};
use std::fs::File;
use std::io::Read;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use crate::loader::{self, RTLD_NEXT};
use crate::os;

/// A tmpfs of the container's own. It lies in the root so that no link in the image is on the way to it.
pub const FOLDER: &str = "/.cotenant";
/// This library.
pub const GATE: &str = "/.cotenant/gate-of-container.so";
/// On a host with several cards: the value for `CUDA_VISIBLE_DEVICES`, and on a second line any that it replaces.
pub const CARDS_FILE: &str = "/.cotenant/cards";
/// Whoever connects and sends a card's UUID as 16 bytes, or zeros for its tenant's card, is sent a connection to the
/// daemon on which its page is about to come.
pub const GATES_SOCKET: &str = "/.cotenant/gates";
/// Whoever connects is sent a byte when no other tenant is taking room, and has the turn until it hangs up.
pub const TURNS_SOCKET: &str = "/.cotenant/turns";

/// The runtime has fixed the container's environment before the daemon picks a card, so each program is told as it
/// starts. A value that a program has chosen for its child stands.
#[cfg_attr(preloaded, used, unsafe(link_section = ".init_array"))]
static BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn before_main() {
        show_cards();
    }
    before_main
};

fn show_cards() -> Option<()> {
    const VARIABLE: &CStr = c"CUDA_VISIBLE_DEVICES";
    let text = std::fs::read_to_string(CARDS_FILE).ok()?;
    let (cards, replaced) = text.split_once('\n').map_or((&*text, None), |(cards, old)| (cards, Some(old)));
    let present = std::env::var_os(VARIABLE.to_str().ok()?);
    present.is_none_or(|value| replaced.is_some_and(|old| value == old)).then_some(())?;
    // Bash has a `setenv` of its own, which is not ready before its `main`.
    let (set, cards) = (loader::find(RTLD_NEXT, c"setenv")?, CString::new(cards).ok()?);
    type SetEnv = unsafe extern "C" fn(*const c_char, *const c_char, c_int) -> c_int;
    // SAFETY: that is its type, both strings end in a zero, and the program has yet to start a thread.
    (unsafe { std::mem::transmute::<usize, SetEnv>(set)(VARIABLE.as_ptr(), cards.as_ptr(), 1) } == 0)
        .then_some(())
}

/// Whether this process is in a container that is a tenant.
pub(crate) fn is_inside() -> bool {
    Path::new(GATES_SOCKET).exists()
}

pub(crate) fn connect(patience: Duration, card: u128) -> Option<UnixStream> {
    let supervisor = os::connect_now(GATES_SOCKET.as_ref())?;
    supervisor.set_read_timeout(Some(patience)).ok()?;
    os::offer(supervisor.as_raw_fd(), &card.to_be_bytes()).then_some(())?;
    os::receive_descriptor(supervisor.as_raw_fd()).map(UnixStream::from)
}

/// The turn, unless another keeps it for too long. It is an error if the supervisor has gone.
pub(crate) fn take_turn(patience: Duration) -> std::io::Result<Option<File>> {
    let mut supervisor = UnixStream::connect(TURNS_SOCKET)?;
    supervisor.set_read_timeout(Some(patience))?;
    Ok(supervisor.read_exact(&mut [0]).ok().map(|()| OwnedFd::from(supervisor).into()))
}
