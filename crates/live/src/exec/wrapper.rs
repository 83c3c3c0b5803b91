//! The process that stands for the command in the user's shell.

use nix::sys::signal::{SigSet, Signal, kill, raise};
use nix::sys::signalfd::{SignalFd, siginfo};
use nix::unistd::{Pid, getsid};

use super::channel::{Channel, Message, Reaped, reap};
use crate::client::wait_for_any;

/// How `exec` is to end.
#[derive(Clone, Copy, Debug)]
pub struct Exit {
    /// The command's exit code.
    pub code: u8,
    pub(super) is_interrupted: bool,
}

impl Exit {
    /// Dies of Ctrl-C if the command did, since only then does a shell leave a loop. Nothing runs after it.
    pub fn pass_on_interrupt(self) {
        if self.is_interrupted {
            let _ = (SigSet::from(Signal::SIGINT).thread_unblock(), raise(Signal::SIGINT));
        }
    }
}

struct Wrapper {
    supervisor: Pid,
    channel: Channel,
    command: Option<Pid>,
    /// The supervisor's exit code, once it has one.
    supervisor_code: Option<u8>,
    /// Whether Ctrl-C was typed.
    interrupted: bool,
}

pub fn run(supervisor: Pid, signals: &SignalFd, channel: Channel) -> Exit {
    let mut wrapper =
        Wrapper { supervisor, channel, command: None, supervisor_code: None, interrupted: false };
    let code = loop {
        wait_for_any(&wrapper.channel.with(signals), None);
        while let Ok(Some(info)) = signals.read_signal() {
            wrapper.pass_on(&info);
        }
        if let Some(code) = wrapper.exit_code() {
            break code;
        }
    };
    Exit { code, is_interrupted: wrapper.interrupted && code == 128 + Signal::SIGINT as u8 }
}

impl Wrapper {
    fn pass_on(&mut self, info: &siginfo) {
        let Ok(signal) = Signal::try_from(info.ssi_signo as i32) else { return };
        // The terminal signals the whole process group, but for a hang-up, which only the session's leader gets.
        let is_own_hangup = signal == Signal::SIGHUP && getsid(None) == Ok(Pid::this());
        let reached_all = info.ssi_code == libc::SI_KERNEL && !is_own_hangup && signal != Signal::SIGALRM;
        self.interrupted |= reached_all && signal == Signal::SIGINT;
        match (self.supervisor_code, self.command) {
            _ if signal == Signal::SIGCHLD => {}
            (None, _) if reached_all => self.channel.send(Message::Saw(signal as i32)),
            (None, _) => self.channel.send(Message::Pass(signal as i32)),
            // The command is now an unreaped child of this process, so its pid cannot be another's.
            (Some(_), Some(command)) if !reached_all => _ = kill(command, signal),
            (Some(_), _) => {}
        }
    }

    fn exit_code(&mut self) -> Option<u8> {
        loop {
            while let Some(message) = self.channel.receive() {
                match message {
                    Message::Started(pid) => self.command = Some(Pid::from_raw(pid)),
                    Message::Ended(code) => return Some(code as u8),
                    Message::Ping => self.channel.send(Message::Ping),
                    Message::Pass(_) | Message::Saw(_) => {}
                }
            }
            match reap() {
                Reaped::Child(pid, code) if pid == self.supervisor.as_raw() => {
                    self.supervisor_code = Some(code)
                }
                Reaped::Child(pid, code) if self.command == Some(Pid::from_raw(pid)) => return Some(code),
                Reaped::Child(..) => {}
                Reaped::NoneLeft => return self.supervisor_code,
                Reaped::NoneEnded => return self.supervisor_code.filter(|_| !self.has_adopted_command()),
            }
        }
    }

    fn has_adopted_command(&self) -> bool {
        use nix::sys::wait::{Id, WaitPidFlag, waitid};
        let peek = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
        self.command.is_some_and(|command| waitid(Id::Pid(command), peek) != Err(nix::errno::Errno::ECHILD))
    }
}
