//! The process that registers the tenant, and is an ancestor of all its processes for as long as any lives.

use std::ffi::OsString;
use std::fs::File;
use std::io::ErrorKind;
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant, SystemTime};

use cotenant_gate::RECORD_VARIABLE;
use nix::sys::prctl::set_child_subreaper;
use nix::sys::signal::{Signal, kill};
use nix::sys::signalfd::SignalFd;
use nix::unistd::{Pid, dup2_stderr, dup2_stdin, dup2_stdout, geteuid, getppid};

use super::channel::{Channel, Message, Reaped, reap};
use super::preload;
use super::request::Exec;
use super::signals::{self, Inherited};
use crate::ask::Ask;
use crate::client::{AdmissionWait, Residency, Session, TENANT_VARIABLE, wait_for_any};
use crate::error::{Doing, Error};
use crate::mps::{self, Folder, Membership};
use crate::placement::{ANY, VISIBLE_VARIABLE, Visible};
use crate::system::process::{Process, Stat, is_ignored};
use crate::system::socket::{SOCKET_VARIABLE, SocketPath};
use crate::system::{mark, process_tree};
use crate::wire::{Join, Reply, Request, VERSION};

/// How long a daemon that was started at the same time has to begin listening.
const DAEMON_START: Duration = Duration::from_secs(3);
/// Between looks at a wrapper that does not answer.
const STOP_POLL: Duration = Duration::from_millis(50);

struct Supervisor<'a> {
    exec: &'a Exec,
    session: Session,
    /// What it first says to a daemon.
    join: Join,
    signals: SignalFd,
    wrapper: Channel,
    /// Whether Ctrl-Z has been typed since this was last cleared.
    saw_stop: bool,
    inherited: Inherited,
    mark: String,
    say: fn(&str),
    /// What the command alone finds in its environment.
    gate: Vec<(&'static str, OsString)>,
    mps: Option<Membership>,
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
    socket: SocketPath,
    wrapper: Channel,
    inherited: Inherited,
    say: fn(&str),
) -> Result<u8, Error> {
    set_child_subreaper(true).doing("adopt orphans")?;
    // Ctrl-Z stops the command and the wrapper, but the daemon must still be answered.
    let signals = signals::descriptor(&[Signal::SIGTSTP, Signal::SIGTTIN, Signal::SIGTTOU])?;
    let mark = format!("{}.{}", Pid::this(), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos());
    let gate = gate_environment(exec, say)?;
    let visible = Visible::of(std::env::var_os);
    let gpu = exec.ask.gpu.clone().or_else(|| visible.devices.is_none().then(|| ANY.into()));
    let join = Join {
        version: VERSION,
        ask: Ask { gpu, ..exec.ask.clone() },
        visible,
        unloads: exec.unload.is_some(),
        supervisor: true,
        mark: Some(mark.clone()),
        running: false,
        mps: true,
        container: None,
    };
    let session = Session::new(socket, exec.ask.name.clone(), Request::Join(Box::new(join.clone())));
    let (mps, command, helper, saw_stop) = Default::default();
    let mut supervisor = Supervisor {
        exec,
        session,
        join,
        signals,
        wrapper,
        saw_stop,
        inherited,
        mark,
        say,
        gate,
        mps,
        command,
        helper,
    };
    let code = supervisor.await_admission().transpose().unwrap_or_else(|| supervisor.supervise());
    supervisor.session.leave(say);
    code
}

fn may_be_starting(error: &std::io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused)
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

impl Supervisor<'_> {
    /// Nothing once admitted; an exit code if a signal or the wrapper's death ends the wait.
    fn await_admission(&mut self) -> Result<Option<u8>, Error> {
        let (mut patience, began) = (AdmissionWait::new(self.exec.patience), Instant::now());
        let mut has_asked = false;
        loop {
            if let Err(code) = self.hear_wrapper() {
                return Ok(Some(code));
            }
            if !has_asked {
                match self.ask(self.join.clone()) {
                    Err(Error::NoDaemon { .. }) if self.exec.record.is_some() => {
                        (self.say)("no daemon answers, so the command is recorded without one");
                        let _ = self.ask(Join { running: true, mps: false, ..self.join.clone() });
                        return Ok(None);
                    }
                    Err(Error::NoDaemon { source, .. })
                        if may_be_starting(&source) && began.elapsed() < DAEMON_START =>
                    {
                        self.sleep(Some(Instant::now() + STOP_POLL));
                        continue;
                    }
                    asked => has_asked = asked.map(|()| true)?,
                }
            }
            self.session.reconnect();
            let reply = self.session.receive(Some(Instant::now()))?;
            if reply == Some(Reply::Admitted) || std::mem::take(&mut self.saw_stop) {
                match self.wait_out_stop() {
                    Ok(was_stopped) => has_asked = !was_stopped,
                    Err(code) => return Ok(Some(code)),
                }
            }
            match reply {
                _ if !has_asked => {}
                Some(Reply::Admitted) => return Ok(None),
                Some(Reply::Waiting { soon, reason }) => {
                    if soon || !self.exec.patience.is_some_and(|limit| limit.is_zero()) {
                        (self.say)(&format!("{} waits: {reason}", self.exec.ask.name));
                    }
                    patience.hear(soon, reason);
                }
                Some(_) => {}
                None => {
                    patience.check(&self.session)?;
                    self.sleep(patience.deadline(&self.session));
                }
            }
        }
    }

    fn ask(&mut self, join: Join) -> Result<(), Error> {
        self.session =
            Session::new(self.session.socket().clone(), join.ask.name.clone(), Request::Join(Box::new(join)));
        self.session.connect()
    }

    /// Before the command has started: whether the wrapper has answered a ping, or the code to exit with.
    fn hear_wrapper(&mut self) -> Result<bool, u8> {
        let ends_wait =
            |number| Signal::try_from(number).is_ok_and(|it| it != Signal::SIGWINCH && !is_ignored(it));
        let mut has_answered = false;
        while let Some(message) = self.wrapper.receive() {
            match message {
                Message::Pass(number) | Message::Saw(number) if ends_wait(number) => {
                    return Err(128 + number as u8);
                }
                message => has_answered |= matches!(message, Message::Ping),
            }
        }
        self.wrapper.0.as_ref().map(|_| has_answered).ok_or(1)
    }

    /// Returns once the wrapper runs, and says whether it was stopped. A stopped job must not start, nor hold or
    /// claim memory meanwhile, so its request is then withdrawn.
    fn wait_out_stop(&mut self) -> Result<bool, u8> {
        self.wrapper.send(Message::Ping);
        let mut was_stopped = false;
        while !self.hear_wrapper()? {
            if !was_stopped && Stat::read(getppid().as_raw()).is_some_and(|wrapper| wrapper.stopped) {
                was_stopped = true;
                self.session.leave(self.say);
            }
            let wrapper: Vec<_> = self.wrapper.0.iter().map(AsFd::as_fd).collect();
            wait_for_any(&wrapper, (!was_stopped).then(|| Instant::now() + STOP_POLL));
        }
        Ok(was_stopped)
    }

    /// Signals sent to the supervisor itself only wake it: those for the command come through the wrapper.
    fn sleep(&mut self, deadline: Option<Instant>) {
        self.session.wait_with(&self.wrapper.with(&self.signals), deadline);
        while let Ok(Some(info)) = self.signals.read_signal() {
            self.saw_stop |= info.ssi_signo == Signal::SIGTSTP as u32;
        }
    }

    fn supervise(&mut self) -> Result<u8, Error> {
        let mut command = self.command_for(&self.exec.command);
        command.envs(std::mem::take(&mut self.gate));
        self.mps = self.join_mps()?;
        self.mps.iter().for_each(|mps| mps.equip(&mut command));
        let command = self.spawn(command)?;
        self.command = Some(command);
        self.wrapper.send(Message::Started(command.as_raw()));
        // A reader of the command's output must see its end when the command closes it.
        let nowhere = File::options().read(true).write(true).open("/dev/null").ok();
        if let Some(nowhere) = &nowhere {
            let _ = (dup2_stdin(nowhere), dup2_stdout(nowhere));
        }
        let (mut code, mut reported) = (None, false);
        while self.reap_children(&mut code) {
            if let Some(code) = code.filter(|_| !reported && self.helper.is_none()) {
                self.wrapper.send(Message::Ended(code.into()));
                let _ = nowhere.as_ref().map(dup2_stderr);
                reported = true;
            }
            self.pass_on_signals();
            self.serve_daemon();
            self.sleep(None);
        }
        Ok(code.unwrap_or(1))
    }

    fn join_mps(&self) -> Result<Option<Membership>, Error> {
        match self.session.mps {
            None if self.exec.ask.sms.is_some() => Err(Error::Refused(
                "--sms needs a daemon that was started with `cotenant serve --mps`".into(),
            )),
            terms => {
                let folder = |card| Folder::of(&self.session.socket().of_card(card));
                terms.map(|terms| Membership::take(folder(terms.card), terms)).transpose()
            }
        }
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
                        _ = self.session.send(&Request::Unloaded { ok: code == 0 })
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
        while let Some(message @ (Message::Pass(number) | Message::Saw(number))) = self.wrapper.receive() {
            let Ok(signal) = Signal::try_from(number) else { continue };
            if let (Message::Pass(_), Some(command)) = (message, self.command) {
                self.signal(command, signal);
            }
            // Processes that a suspension has stopped could not act on it.
            if matches!(signal, Signal::SIGHUP | Signal::SIGINT | Signal::SIGQUIT | Signal::SIGTERM) {
                for process in process_tree::descendants().into_iter().filter(|process| process.is_stopped())
                {
                    process.signal(Signal::SIGCONT, geteuid().as_raw());
                }
            }
        }
    }

    fn signal(&self, command: Pid, signal: Signal) {
        let send = || _ = kill(command, signal);
        let Some((mps, process)) =
            self.mps.as_ref().and_then(|it| Some((it, Process::find(command.as_raw())?)))
        else {
            return send();
        };
        if let Err(warning) = mps::signal_with_care(&mps.folder, process, signal, geteuid().as_raw(), send) {
            (self.say)(&warning);
        }
    }

    fn serve_daemon(&mut self) {
        if !self.session.reconnect() && self.session.without_daemon() == Residency::Resumed {
            (self.say)(&format!(
                "{} has resumed by itself: there is room, but no daemon",
                self.exec.ask.name
            ));
            self.start_helper(false);
        }
        while let Ok(Some(reply)) = self.session.receive(Some(Instant::now())) {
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
                    self.session.send(&Request::Unloaded { ok: false });
                }
            }
        }
    }

    fn command_for(&self, words: &[OsString]) -> Command {
        let mut command = Command::new(words.first().cloned().unwrap_or_default());
        command.args(words.iter().skip(1));
        command.env(TENANT_VARIABLE, &self.exec.ask.name).env(SOCKET_VARIABLE, self.session.socket().path());
        preload::disinherit(&mut command);
        // The user's own setting stands, unless a flag has asked for other cards.
        if self.join.ask.gpu.is_some() && !self.session.cards.is_empty() {
            command.env(VISIBLE_VARIABLE, self.session.cards.join(","));
        }
        command
    }

    fn spawn(&self, mut command: Command) -> Result<Pid, Error> {
        let inherited = self.inherited;
        // SAFETY: it only sets signals' actions and their mask.
        unsafe { command.pre_exec(move || Ok(inherited.restore()?)) };
        let child = mark::spawn(&mut command, &self.mark)
            .map_err(|source| Error::Command { program: command.get_program().into(), source })?;
        Ok(Pid::from_raw(child.id() as i32))
    }
}
