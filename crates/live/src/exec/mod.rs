//! `cotenant exec`, in two processes.
//!
//! The wrapper is the one that the user started: it passes on signals, and ends with the command's exit code
//! as soon as there is one. Its child, the supervisor, speaks to the daemon, starts the command and adopts its
//! orphans. So the reservation lasts exactly as long as the process tree, even if the wrapper is killed.
#![allow(unsafe_code, reason = "fork, and signal dispositions")]

mod channel;
mod preload;
mod request;
mod signals;
mod supervisor;
mod wrapper;

use std::os::unix::net::UnixStream;

use nix::sys::prctl::set_child_subreaper;
use nix::unistd::{ForkResult, Pid, fork};

use self::channel::Channel;
pub use self::preload::install as install_gate;
pub use self::request::Exec;
use self::signals::Inherited;
pub use self::wrapper::Exit;
use crate::error::{Doing, Error};
use crate::system::process::Stat;
use crate::system::socket::SocketPath;

/// Runs the command once it is admitted, and returns how it ended; messages for the user go to `say`.
///
/// This forks, and returns in both processes. Each must report an error as usual and exit; the wrapper's result
/// is the code that the supervisor exits with.
pub fn exec(exec: &Exec, say: fn(&str)) -> Result<Exit, Error> {
    exec.ask.check()?;
    let socket = SocketPath::new(exec.socket.as_deref())?;
    if Stat::read(Pid::this().as_raw()).is_some_and(|stat| stat.threads > 1) {
        return Err(Error::Invalid("exec cannot fork in a process that has started threads".into()));
    }
    let (inherited, signals) = (Inherited::save()?, signals::descriptor(&[])?);
    let (to_supervisor, to_wrapper) = UnixStream::pair().doing("make a socket pair")?;
    // The command becomes the wrapper's child if the supervisor is killed.
    set_child_subreaper(true).doing("adopt orphans")?;
    // SAFETY: the process has one thread, so the child may do anything.
    match unsafe { fork() }.doing("fork")? {
        ForkResult::Parent { child } => {
            drop(to_wrapper);
            Ok(wrapper::run(child, &signals, Channel(Some(to_supervisor))))
        }
        ForkResult::Child => {
            drop((to_supervisor, signals));
            let code = supervisor::run(exec, socket, Channel(Some(to_wrapper)), inherited, say)?;
            Ok(Exit { code, is_interrupted: false })
        }
    }
}
