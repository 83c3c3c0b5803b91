//! A process, named so that a later one with the same pid is never taken for it.
#![allow(unsafe_code, reason = "nix wraps neither pidfds nor the reading of a signal's action")]

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use procfs::process::{FDTarget, MMPermissions, MMapPath, MemoryMap, StatFlags, Status};
use procfs::{FromBufRead, FromRead};
use serde::{Deserialize, Serialize};

const DEVICE: &str = "/dev/nvidia";

/// A pid, and when its process started, in clock ticks since boot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Process {
    pub pid: i32,
    pub started: u64,
}

/// One mapping of a file in a process.
pub struct MappedFile {
    pub path: String,
    pub is_code: bool,
}

/// What /proc/PID/stat says of a live process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stat {
    pub process: Process,
    pub parent: i32,
    pub threads: i64,
    pub stopped: bool,
    pub kernel_thread: bool,
}

impl Stat {
    /// Nothing if there is no such process, or only its zombie.
    pub fn read(pid: i32) -> Option<Self> {
        let stat = procfs::process::Stat::from_file(format!("/proc/{pid}/stat")).ok()?;
        // A process whose first thread has ended shows as a zombie while the others run.
        let dead = matches!(stat.state, 'Z' | 'X') && stat.num_threads <= 1;
        (!dead).then_some(Self {
            process: Process { pid, started: stat.starttime },
            parent: stat.ppid,
            threads: stat.num_threads,
            stopped: stat.state == 'T',
            kernel_thread: stat.flags & StatFlags::PF_KTHREAD.bits() != 0,
        })
    }
}

impl Process {
    pub fn find(pid: i32) -> Option<Self> {
        Stat::read(pid).map(|stat| stat.process)
    }

    pub fn current() -> Option<Self> {
        Self::find(Pid::this().as_raw())
    }

    pub fn stat(self) -> Option<Stat> {
        Stat::read(self.pid).filter(|stat| stat.process == self)
    }

    pub fn is_alive(self) -> bool {
        self.stat().is_some()
    }

    pub fn is_stopped(self) -> bool {
        self.stat().is_some_and(|stat| stat.stopped)
    }

    /// Whether any of its threads is neither stopped, by a signal or a debugger, nor ended.
    pub fn has_running_thread(self) -> bool {
        let threads = self.in_proc().and_then(|process| process.tasks().ok()).into_iter().flatten().flatten();
        threads.filter_map(|thread| thread.stat().ok()).any(|stat| !"TtZX".contains(stat.state))
            && self.is_alive()
    }

    /// Whether the process is alive and wholly `user`'s, so that acting on it for that user lends no rights.
    pub fn answers_to(self, user: u32) -> bool {
        (user == 0 || self.is_owned_by(user) || self.namespace_owner() == Some(user)) && self.is_alive()
    }

    fn is_owned_by(self, user: u32) -> bool {
        self.status().is_some_and(|it| [it.ruid, it.euid, it.suid, it.fuid] == [user; 4])
    }

    /// Who made its user namespace, and so has every right over it: the user of a rootless container.
    fn namespace_owner(self) -> Option<u32> {
        const NS_GET_OWNER_UID: libc::Ioctl = 0xb704;
        let (namespace, mut owner) = (fs::File::open(format!("/proc/{}/ns/user", self.pid)).ok()?, 0_u32);
        // SAFETY: the call writes one user's number through the pointer.
        (unsafe { libc::ioctl(namespace.as_raw_fd(), NS_GET_OWNER_UID, &raw mut owner) } == 0)
            .then_some(owner)
    }

    /// Whether `signal` would end it with no chance to clean up.
    pub fn dies_of(self, signal: Signal) -> bool {
        use Signal::*;
        let ends =
            matches!(signal, SIGHUP | SIGINT | SIGQUIT | SIGKILL | SIGTERM | SIGUSR1 | SIGUSR2 | SIGALRM);
        ends && self
            .status()
            .is_some_and(|it| (it.sigcgt | it.sigign | it.sigblk) >> (signal as u32 - 1) & 1 == 0)
    }

    fn status(self) -> Option<Status> {
        // The kernel cuts a process's name short, even within a character.
        let text = fs::read(format!("/proc/{}/status", self.pid)).unwrap_or_default();
        Status::from_buf_read(String::from_utf8_lossy(&text).as_bytes()).ok()
    }

    /// Sends `signal` on behalf of `user`, if the process [answers to](Self::answers_to) them.
    pub fn signal(self, signal: Signal, user: u32) -> bool {
        // Opened before the check, the descriptor can only name the process that passes it.
        let handle = self.open();
        if !self.answers_to(user) {
            return false;
        }
        match handle {
            Ok(handle) => {
                let no_info = std::ptr::null::<libc::siginfo_t>();
                // SAFETY: the descriptor is open, and the call accepts a null siginfo.
                let code = unsafe {
                    libc::syscall(libc::SYS_pidfd_send_signal, handle.as_raw_fd(), signal as i32, no_info, 0)
                };
                code == 0
            }
            Err(Errno::ESRCH) => false,
            // Kernels before 5.3 and some sandboxes have no pidfds.
            Err(_) => kill(Pid::from_raw(self.pid), signal).is_ok(),
        }
    }

    /// A descriptor that is readable once the process has ended. Check that it is alive after opening this.
    pub fn open(self) -> Result<OwnedFd, Errno> {
        // SAFETY: the call takes only integers.
        let descriptor = Errno::result(unsafe { libc::syscall(libc::SYS_pidfd_open, self.pid, 0) })?;
        // SAFETY: the descriptor is new, so nothing else owns it.
        Ok(unsafe { OwnedFd::from_raw_fd(descriptor as RawFd) })
    }

    pub fn in_proc(self) -> Option<procfs::process::Process> {
        procfs::process::Process::new(self.pid).ok()
    }

    /// The files that it has mapped; nothing if they cannot be read.
    pub fn mapped_files(self) -> Option<Vec<MappedFile>> {
        let file = |map: MemoryMap| {
            let MMapPath::Path(path) = map.pathname else { return None };
            Some(MappedFile {
                path: path.display().to_string(),
                is_code: map.perms.contains(MMPermissions::EXECUTE),
            })
        };
        Some(self.in_proc()?.maps().ok()?.into_iter().filter_map(file).collect())
    }

    /// Whether it has loaded a part of NVIDIA's driver; nothing if that cannot be read.
    pub fn has_driver(self) -> Option<bool> {
        Some(
            self.mapped_files()?.iter().any(|it| it.path.contains("/libcuda.so") || it.path.contains(DEVICE)),
        )
    }

    pub fn has_device_open(self) -> bool {
        let mut open = self.in_proc().and_then(|process| process.fd().ok()).into_iter().flatten().flatten();
        open.any(|it| matches!(it.target, FDTarget::Path(file) if file.to_string_lossy().contains(DEVICE)))
    }

    /// What it started with. For a moment while it starts another program, that reads as empty.
    pub fn environment(self) -> Option<BTreeMap<OsString, OsString>> {
        Some(self.in_proc()?.environ().ok()?.into_iter().collect())
    }
}

/// Whether this process was started with `signal` ignored, as by nohup.
pub fn is_ignored(signal: Signal) -> bool {
    let mut action = std::mem::MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: with no new action the call only fills in the old one, for which zeros are valid too.
    unsafe {
        libc::sigaction(signal as i32, std::ptr::null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}

/// The boot and the PID namespace, outside which a [`Process`] means nothing.
pub fn world() -> String {
    let boot = procfs::sys::kernel::random::boot_id().unwrap_or_default();
    format!("{} {}", boot.trim(), pid_namespace())
}

/// Whether this is the machine's first PID namespace, whose number the kernel fixes.
pub fn sees_every_pid() -> bool {
    pid_namespace() == "pid:[4026531836]"
}

fn pid_namespace() -> String {
    fs::read_link("/proc/self/ns/pid").unwrap_or_default().to_string_lossy().into_owned()
}

/// Whether /proc is mounted and numbers processes as this one's system calls do.
pub fn proc_is_ours() -> bool {
    fs::read_link("/proc/self").is_ok_and(|link| link.to_string_lossy() == Pid::this().to_string())
}

#[cfg(test)]
mod tests {
    use std::ffi::OsStr;
    use std::os::unix::ffi::OsStrExt;
    use std::process::{Command, Stdio};

    use nix::sys::wait::{WaitPidFlag, waitpid};
    use nix::unistd::geteuid;

    use super::*;

    #[test]
    fn a_name_cannot_pose_as_other_fields() {
        let folder = tempfile::tempdir().unwrap();
        let name = folder.path().join(OsStr::from_bytes(b"a) Z 1 \xff"));
        std::os::unix::fs::symlink("/bin/sh", &name).unwrap();
        let mut child = Command::new(name).stdin(Stdio::piped()).spawn().unwrap();
        let stat = Stat::read(child.id() as i32).unwrap();
        assert!(stat.process.is_owned_by(geteuid().as_raw()));
        child.wait().unwrap();
        assert_eq!((stat.parent, stat.threads), (Pid::this().as_raw(), 1));
    }

    #[test]
    fn a_stopped_or_ended_process_has_no_running_thread() {
        let mut child = Command::new("sleep").arg("30").spawn().unwrap();
        let process = Process::find(child.id() as i32).unwrap();
        let while_asleep = process.has_running_thread();
        process.signal(Signal::SIGSTOP, geteuid().as_raw());
        waitpid(Pid::from_raw(process.pid), Some(WaitPidFlag::WUNTRACED)).unwrap();
        let while_stopped = process.has_running_thread();
        let _ = (child.kill(), child.wait());
        assert_eq!([while_asleep, while_stopped, process.has_running_thread()], [true, false, false]);
    }

    #[test]
    fn a_signal_misses_a_process_that_only_shares_the_pid() {
        let mut child = Command::new("sleep").arg("30").spawn().unwrap();
        let process = Process::find(child.id() as i32).unwrap();
        let earlier = Process { started: process.started - 1, ..process };
        let me = geteuid().as_raw();
        assert!(!earlier.signal(Signal::SIGKILL, me));
        assert!(!process.signal(Signal::SIGKILL, me + 1), "it is not that user's");
        assert!(child.try_wait().unwrap().is_none());
        assert!(process.signal(Signal::SIGKILL, me));
        child.wait().unwrap();
        assert!(!process.is_alive());
    }
}
