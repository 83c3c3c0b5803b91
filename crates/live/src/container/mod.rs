//! Containers as tenants, with no change to the image.
//!
//! A CDI spec has the runtime mount an empty tmpfs and an `/etc/ld.so.preload` in the container, and call a hook
//! before anything runs there. The hook puts the gate and two sockets in the tmpfs, and leaves a supervisor on the
//! host, which speaks to the daemon for that container alone and ends with it.
#![allow(unsafe_code, reason = "fork, and closing inherited descriptors")]

mod bundle;
mod folder;
mod image;
mod nvidia;
mod services;
mod spec;
mod supervisor;

use std::io::Read;
use std::os::fd::{AsRawFd, RawFd};

use nix::sys::signal::{SigHandler, Signal, signal};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid, fork};

pub use self::bundle::Bundle;
pub use self::nvidia::NvidiaSpec;
pub use self::spec::{Cdi, CdiDevice, PRELOAD_LIST};
pub use self::supervisor::Hook;
use crate::error::{Doing, Error};
use crate::system::process::Stat;

/// Makes a tenant of a container that is being created, and returns the hook's exit code once it is admitted.
///
/// This forks, and returns in both processes. The supervisor returns when the container has ended, or with the error
/// that keeps it out. It must report that as usual and exit, and the hook's result is then its exit code.
pub fn hook(hook: &Hook) -> Result<u8, Error> {
    hook.ask.check()?;
    if Stat::read(Pid::this().as_raw()).is_some_and(|stat| stat.threads > 1) {
        return Err(Error::Invalid("the hook cannot fork in a process that has started threads".into()));
    }
    // SAFETY: no handler is installed. An inherited SIG_IGN would make the child vanish without a status.
    unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }.doing("take SIGCHLD")?;
    let (mut from_supervisor, to_hook) = std::io::pipe().doing("make a pipe")?;
    // SAFETY: the process has one thread, so the child may do anything.
    match unsafe { fork() }.doing("fork")? {
        ForkResult::Parent { child } => {
            drop(to_hook);
            if from_supervisor.read_exact(&mut [0]).is_ok() {
                return Ok(0);
            }
            match waitpid(child, None).doing("wait for the container's supervisor")? {
                WaitStatus::Exited(_, code @ 1..) => Ok(code as u8),
                _ => {
                    Err(Error::Protocol("the container's supervisor was killed before its admission".into()))
                }
            }
        }
        ForkResult::Child => {
            drop(from_supervisor);
            close_inherited(to_hook.as_raw_fd());
            supervisor::run(hook, to_hook).map(|()| 0)
        }
    }
}

/// An engine may wait for the end of a pipe that it has let the hook inherit.
fn close_inherited(own: RawFd) {
    let entries = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let open: Vec<RawFd> = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    for descriptor in open.into_iter().filter(|&it| it > libc::STDERR_FILENO && it != own) {
        // SAFETY: nothing in this process owns it. The listing's own is closed already, which does no harm.
        unsafe { libc::close(descriptor) };
    }
}
