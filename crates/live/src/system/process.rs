//! A process, named so that a later one with the same pid is never taken for it.
#![allow(unsafe_code, reason = "nix wraps neither pidfds nor the reading of a signal's action")]

use std::fs;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

const PF_KTHREAD: u32 = 0x0020_0000;

/// A pid, and when its process started, in clock ticks since boot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Process {
    pub pid: i32,
    pub started: u64,
}

/// What /proc/PID/stat says of a live process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stat {
    pub process: Process,
    pub parent: i32,
    pub threads: u32,
    pub stopped: bool,
    pub kernel_thread: bool,
}

impl Stat {
    /// Nothing if there is no such process, or only its zombie.
    pub fn read(pid: i32) -> Option<Self> {
        Self::parse(pid, &fs::read(format!("/proc/{pid}/stat")).ok()?)
    }

    fn parse(pid: i32, line: &[u8]) -> Option<Self> {
        // The command's name may hold any bytes, brackets too.
        let after_name = &line[line.iter().rposition(|&byte| byte == b')')? + 1..];
        let mut fields = str::from_utf8(after_name).ok()?.split_ascii_whitespace();
        let state = fields.next()?;
        let parent = fields.next()?.parse().ok()?;
        let flags: u32 = fields.nth(4)?.parse().ok()?;
        let threads = fields.nth(10)?.parse().ok()?;
        let started = fields.nth(1)?.parse().ok()?;
        // A process whose first thread has ended shows as a zombie while the others run.
        let dead = matches!(state, "Z" | "X") && threads <= 1;
        (!dead).then_some(Self {
            process: Process { pid, started },
            parent,
            threads,
            stopped: state == "T",
            kernel_thread: flags & PF_KTHREAD != 0,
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

    /// Whether the process is alive and wholly `user`'s, so that acting on it for that user lends no rights.
    pub fn answers_to(self, user: u32) -> bool {
        let owned = || {
            let status = fs::read(format!("/proc/{}/status", self.pid)).ok()?;
            let status = String::from_utf8_lossy(&status);
            let ids = status.lines().find_map(|line| line.strip_prefix("Uid:"))?;
            Some(ids.split_ascii_whitespace().all(|id| id.parse() == Ok(user)))
        };
        (user == 0 || owned() == Some(true)) && self.is_alive()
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

    fn open(self) -> Result<OwnedFd, Errno> {
        // SAFETY: the call takes only integers.
        let descriptor = Errno::result(unsafe { libc::syscall(libc::SYS_pidfd_open, self.pid, 0) })?;
        // SAFETY: the descriptor is new, so nothing else owns it.
        Ok(unsafe { OwnedFd::from_raw_fd(descriptor as RawFd) })
    }

    /// Whether it has loaded a part of NVIDIA's driver; nothing if that cannot be read.
    pub fn has_driver(self) -> Option<bool> {
        let maps = fs::read(format!("/proc/{}/maps", self.pid)).ok()?;
        let maps = String::from_utf8_lossy(&maps);
        Some(maps.contains("/libcuda.so") || maps.contains("/dev/nvidia"))
    }

    pub fn has_device_open(self) -> bool {
        let descriptors = fs::read_dir(format!("/proc/{}/fd", self.pid)).into_iter().flatten().flatten();
        descriptors
            .filter_map(|entry| entry.path().read_link().ok())
            .any(|file| file.to_string_lossy().contains("/dev/nvidia"))
    }

    /// Whether it started with `entry` (NAME=VALUE) in its environment; nothing if that reads as empty, as it
    /// does for a moment while the process starts another program.
    pub fn started_with(self, entry: &str) -> Option<bool> {
        match fs::read(format!("/proc/{}/environ", self.pid)) {
            Ok(block) if block.is_empty() => None,
            Ok(block) => Some(block.split(|&byte| byte == 0).any(|found| found == entry.as_bytes())),
            Err(_) => Some(false),
        }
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
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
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
    use std::process::Command;

    use nix::unistd::geteuid;

    use super::*;

    #[test]
    fn a_name_cannot_pose_as_other_fields() {
        let line = b"7 (a) Z 1 \xff) S 3 7 7 0 -1 0 0 0 0 0 0 0 0 0 20 0 2 0 555 0";
        let stat = Stat::parse(7, line).unwrap();
        assert_eq!((stat.parent, stat.threads, stat.process.started), (3, 2, 555));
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
