//! The process that registers the tenant, and is an ancestor of all its processes for as long as any lives.

use std::ffi::OsString;
use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Instant, SystemTime};

use cotenant_gate::RECORD_VARIABLE;
use nix::sys::prctl::set_child_subreaper;
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::signalfd::SignalFd;
use nix::unistd::{Pid, dup2_stderr, dup2_stdin, dup2_stdout, geteuid};

use super::{Channel, Exec, Reaped, Word, preload, reap};
use crate::Error;
use crate::client::{Patience, Seat, Standing, TENANT_VARIABLE};
use crate::error::Doing;
use crate::system::census::{self, MARK_VARIABLE};
use crate::system::process::is_ignored;
use crate::system::socket::{Place, SOCKET_VARIABLE};
use crate::wire::{Join, Reply, Request, VERSION};

struct Keeper<'a> {
    exec: &'a Exec,
    seat: Seat,
    signals: &'a SignalFd,
    front: Channel,
    /// The signal mask that children get.
    mask: SigSet,
    mark: String,
    say: fn(&str),
    /// What the command alone finds in its environment.
    gate: Vec<(&'static str, OsString)>,
    /// The command, until it is reaped.
    command: Option<Pid>,
    /// An unload or reload command, until it is reaped.
    helper: Option<Helper>,
}

struct Helper {
    pid: Pid,
    unloads: bool,
}

pub fn run(
    exec: &Exec,
    place: Place,
    signals: &SignalFd,
    front: Channel,
    mask: SigSet,
    say: fn(&str),
) -> Result<u8, Error> {
    set_child_subreaper(true).doing("adopt orphans")?;
    // Ctrl-Z stops the command and the front, but the daemon must still be answered.
    let stops: SigSet = [Signal::SIGTSTP, Signal::SIGTTIN, Signal::SIGTTOU].into_iter().collect();
    stops.thread_block().doing("block signals")?;
    let mark = format!("{}.{}", Pid::this(), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos());
    let gate = gate_environment(exec, say)?;
    let mut join = Join {
        version: VERSION,
        ask: exec.ask.clone(),
        unloads: exec.unload.is_some(),
        supervisor: true,
        mark: Some(mark.clone()),
        running: false,
    };
    let seat = match Seat::take(place.clone(), exec.ask.name.clone(), Request::Join(Box::new(join.clone()))) {
        Err(Error::NoDaemon { .. }) if exec.record.is_some() => {
            say("no daemon answers, so the command is recorded without one");
            join.running = true;
            Seat::unconnected(place, exec.ask.name.clone(), Request::Join(Box::new(join)))
        }
        seat => seat?,
    };
    let mut keeper =
        Keeper { exec, seat, signals, front, mask, mark, say, gate, command: None, helper: None };
    let code = keeper.await_admission().transpose().unwrap_or_else(|| keeper.supervise());
    keeper.seat.leave(say);
    code
}

/// A command that has asked for nothing of the gate can do without it.
fn gate_environment(exec: &Exec, say: fn(&str)) -> Result<Vec<(&'static str, OsString)>, Error> {
    let Some(timing) = exec.ask.timing else { return Ok(Vec::new()) };
    let record = exec.record.clone().map(|folder| (RECORD_VARIABLE, folder.into()));
    match preload::environment(&exec.ask.name) {
        Ok(variables) => Ok(variables.into_iter().chain(record).collect()),
        Err(error) if timing.is_empty() && record.is_none() => {
            say(&format!("the command runs without the launch gate: {error}"));
            Ok(Vec::new())
        }
        Err(error) => Err(Error::Invalid(format!("cannot preload the launch gate: {error}"))),
    }
}

impl Keeper<'_> {
    /// Nothing once admitted; an exit code if a signal or the front's death ends the wait.
    fn await_admission(&mut self) -> Result<Option<u8>, Error> {
        if self.seat.is_running() {
            return Ok(None);
        }
        let mut patience = Patience::new(self.exec.patience);
        loop {
            while let Some(Word::Pass(number) | Word::Saw(number)) = self.front.receive() {
                if Signal::try_from(number)
                    .is_ok_and(|signal| signal != Signal::SIGWINCH && !is_ignored(signal))
                {
                    return Ok(Some(128 + number as u8));
                }
            }
            if self.front.0.is_none() {
                return Ok(Some(1));
            }
            self.seat.reconnect();
            match self.seat.receive(Some(Instant::now()))? {
                Some(Reply::Admitted) => return Ok(None),
                Some(Reply::Waiting { soon, reason }) => {
                    if soon || !self.exec.patience.is_some_and(|limit| limit.is_zero()) {
                        (self.say)(&format!("{} waits: {reason}", self.exec.ask.name));
                    }
                    patience.hear(soon, reason);
                }
                Some(_) => {}
                None => {
                    patience.check(&self.seat)?;
                    self.sleep(patience.deadline(&self.seat));
                }
            }
        }
    }

    /// Signals sent to the keeper itself only wake it: those for the command come through the front.
    fn sleep(&self, deadline: Option<Instant>) {
        self.seat.wait_with(&self.front.with(self.signals), deadline);
        while let Ok(Some(_)) = self.signals.read_signal() {}
    }

    fn supervise(&mut self) -> Result<u8, Error> {
        let mut command = self.command_for(&self.exec.command);
        command.envs(std::mem::take(&mut self.gate));
        let command = self.spawn(command)?;
        self.command = Some(command);
        self.front.send(Word::Started(command.as_raw()));
        // A reader of the command's output must see its end when the command closes it.
        let nowhere = File::options().read(true).write(true).open("/dev/null").ok();
        if let Some(nowhere) = &nowhere {
            let _ = (dup2_stdin(nowhere), dup2_stdout(nowhere));
        }
        let (mut code, mut reported) = (None, false);
        while self.reap_children(&mut code) {
            if let Some(code) = code.filter(|_| !reported && self.helper.is_none()) {
                self.front.send(Word::Ended(code.into()));
                let _ = nowhere.as_ref().map(dup2_stderr);
                reported = true;
            }
            self.pass_on_signals();
            self.serve_daemon();
            self.sleep(None);
        }
        Ok(code.unwrap_or(1))
    }

    /// Says whether any child is left.
    fn reap_children(&mut self, exit_code: &mut Option<u8>) -> bool {
        loop {
            match reap() {
                Reaped::NoneLeft => return false,
                Reaped::NoneEnded => return true,
                Reaped::Child(pid, code) if self.command == Some(Pid::from_raw(pid)) => {
                    (self.command, *exit_code) = (None, Some(code));
                    // It has nobody left to talk to, and must not hold up the exit.
                    if let Some(helper) = &self.helper {
                        let _ = kill(helper.pid, Signal::SIGKILL);
                    }
                }
                Reaped::Child(pid, code) => match self.helper.take_if(|helper| helper.pid.as_raw() == pid) {
                    Some(Helper { unloads: true, .. }) => {
                        _ = self.seat.send(&Request::Unloaded { ok: code == 0 })
                    }
                    Some(_) if code != 0 && self.command.is_some() => {
                        (self.say)(&format!("the reload command exited with {code}"))
                    }
                    _ => {}
                },
            }
        }
    }

    fn pass_on_signals(&mut self) {
        while let Some(word @ (Word::Pass(number) | Word::Saw(number))) = self.front.receive() {
            let Ok(signal) = Signal::try_from(number) else { continue };
            if let (Word::Pass(_), Some(command)) = (word, self.command) {
                let _ = kill(command, signal);
            }
            // Processes that a suspension has stopped could not act on it.
            if matches!(signal, Signal::SIGHUP | Signal::SIGINT | Signal::SIGQUIT | Signal::SIGTERM) {
                for process in census::descendants().into_iter().filter(|process| process.is_stopped()) {
                    process.signal(Signal::SIGCONT, geteuid().as_raw());
                }
            }
        }
    }

    fn serve_daemon(&mut self) {
        if !self.seat.reconnect() && self.seat.stand_alone() == Standing::Rescued {
            (self.say)(&format!(
                "{} has resumed by itself: there is room, but no daemon",
                self.exec.ask.name
            ));
            self.start_helper(false);
        }
        while let Ok(Some(reply)) = self.seat.receive(Some(Instant::now())) {
            match reply {
                Reply::Unload => self.start_helper(true),
                Reply::Reload => self.start_helper(false),
                Reply::Notice { text } => (self.say)(&text),
                _ => {}
            }
        }
    }

    fn start_helper(&mut self, unloads: bool) {
        let Some(words) = (if unloads { &self.exec.unload } else { &self.exec.reload }) else { return };
        if let Some(overtaken) = self.helper.take() {
            let _ = kill(overtaken.pid, Signal::SIGKILL);
        }
        // Standard output is the command's alone.
        let output = std::io::stderr().as_fd().try_clone_to_owned().map_or(Stdio::null(), Stdio::from);
        let mut command = self.command_for(words);
        command.stdin(Stdio::null()).stdout(output);
        match self.spawn(command) {
            Ok(pid) => self.helper = Some(Helper { pid, unloads }),
            Err(error) => {
                (self.say)(&error.to_string());
                if unloads {
                    self.seat.send(&Request::Unloaded { ok: false });
                }
            }
        }
    }

    fn command_for(&self, words: &[OsString]) -> Command {
        let mut command = Command::new(words.first().cloned().unwrap_or_default());
        command.args(words.iter().skip(1)).env(MARK_VARIABLE, &self.mark);
        command.env(TENANT_VARIABLE, &self.exec.ask.name).env(SOCKET_VARIABLE, self.seat.place().socket());
        preload::disinherit(&mut command);
        command
    }

    fn spawn(&self, mut command: Command) -> Result<Pid, Error> {
        let mask = self.mask;
        // SAFETY: setting the signal mask is safe between fork and exec.
        unsafe { command.pre_exec(move || Ok(mask.thread_set_mask()?)) };
        let child = command
            .spawn()
            .map_err(|source| Error::Command { program: command.get_program().into(), source })?;
        Ok(Pid::from_raw(child.id() as i32))
    }
}
