//! A daemon, a stub card and real processes, all in a folder of their own.

use std::fs;
use std::io::{PipeReader, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use cotenant::live::Claim;
use cotenant_live::{Status, TenantStatus};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

use crate::stub_driver::STUBS;
use crate::support::{Outcome, Sandbox};

/// Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(30);

#[track_caller]
pub fn eventually<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        match check() {
            Some(found) => return found,
            None if start.elapsed() > PATIENCE => panic!("it never came true that {what}"),
            None => std::thread::sleep(Duration::from_millis(2).max(start.elapsed() / 20)),
        }
    }
}

/// A process's state in /proc; nothing once it has ended.
pub fn process_state(pid: i32) -> Option<char> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    stat.rsplit_once(") ")?.1.chars().next().filter(|state| !"ZX".contains(*state))
}

pub fn signal(pid: i32, signal: Signal) {
    kill(Pid::from_raw(pid), signal).unwrap();
}

/// The name of one of a card's own knobs or records.
pub fn of_card(card: u32, name: &str) -> String {
    if card == 0 { name.into() } else { format!("gpu{card}/{name}") }
}

pub struct Rig {
    daemon: Option<Child>,
    options: Vec<String>,
    pub sandbox: Sandbox,
}

impl Rig {
    /// A card of 10 GiB, and no daemon yet.
    pub fn idle() -> Self {
        let sandbox = Sandbox::new();
        sandbox.write("card/capacity", "10240");
        sandbox.write("card/dev/nvidiactl", "");
        for folder in ["card/held", "card/state", "card/busy"] {
            fs::create_dir(sandbox.path(folder)).unwrap();
        }
        Self { daemon: None, options: Vec::new(), sandbox }
    }

    /// So many cards of 10 GiB, and no daemon yet.
    pub fn with_cards(count: u32) -> Self {
        let rig = Self::idle();
        for card in 1..count {
            rig.set(&format!("gpu{card}/capacity"), "10240");
            fs::create_dir(rig.sandbox.path(&format!("card/gpu{card}/held"))).unwrap();
        }
        rig
    }

    /// A card of 10 GiB under a daemon with `options`.
    pub fn new(options: &str) -> Self {
        let mut rig = Self::idle();
        rig.serve(options);
        rig
    }

    pub fn serve(&mut self, options: &str) {
        let protection = if options.contains("--min-residency") { "" } else { "--min-residency 0s" };
        self.options = shlex::split(&format!("serve {options} {protection}")).unwrap();
        self.restart();
    }

    pub fn restart(&mut self) {
        self.kill_daemon();
        let journal =
            fs::File::options().append(true).create(true).open(self.sandbox.path("journal")).unwrap();
        let mut command = self.cotenant("");
        let daemon = self
            .daemon
            .insert(command.args(&self.options).stdin(Stdio::null()).stderr(journal).spawn().unwrap());
        eventually("the daemon listens", || {
            assert!(daemon.try_wait().unwrap().is_none(), "the daemon has exited");
            UnixStream::connect(self.sandbox.path("socket")).ok()
        });
    }

    pub fn daemon_pid(&self) -> Option<i32> {
        self.daemon.as_ref().map(|daemon| daemon.id() as i32)
    }

    pub fn kill_daemon(&mut self) {
        if let Some(mut daemon) = self.daemon.take() {
            let died = daemon.try_wait().unwrap();
            let _ = (daemon.kill(), daemon.wait());
            assert!(
                died.is_none() || std::thread::panicking(),
                "the daemon had died: {died:?}\n{}",
                self.journal()
            );
        }
    }

    pub fn stop_daemon(&mut self) -> ExitStatus {
        signal(self.daemon_pid().unwrap(), Signal::SIGTERM);
        self.daemon.take().unwrap().wait().unwrap()
    }

    pub fn journal(&self) -> String {
        fs::read_to_string(self.sandbox.path("journal")).unwrap_or_default()
    }

    #[track_caller]
    pub fn await_journal(&self, text: &str) {
        eventually(&format!("the daemon says {text:?}"), || self.journal().contains(text).then_some(()));
    }

    fn equip(&self, mut command: Command) -> Command {
        let path = format!("{}:{}", STUBS.display(), std::env::var("PATH").unwrap());
        command
            .env("PATH", path)
            .env("LD_LIBRARY_PATH", &*STUBS)
            .env("STUB_FOLDER", self.sandbox.path("card"));
        command.env_remove("CUDA_VISIBLE_DEVICES").env_remove("CUDA_DEVICE_ORDER");
        command.env("COTENANT_SOCKET", self.socket()).current_dir(self.sandbox.path(""));
        command
    }

    pub fn cotenant(&self, line: &str) -> Command {
        self.equip(
            self.sandbox.command(&shlex::split(line).unwrap().iter().map(String::as_str).collect::<Vec<_>>()),
        )
    }

    pub fn run(&self, line: &str) -> Outcome {
        Outcome::of(&mut self.cotenant(line))
    }

    pub fn socket(&self) -> PathBuf {
        self.sandbox.path("socket")
    }

    /// Starts `cotenant exec LINE`.
    pub fn exec(&self, line: &str) -> Program {
        Program::start(self.cotenant(&format!("exec {line}")))
    }

    /// Starts a tenant that takes all the `gib` that it reserves.
    pub fn ask(&self, name: &str, gib: u64, options: &str) -> Program {
        self.exec(&format!("--name {name} --vram {gib}GiB {options} -- program {}", gib << 10))
    }

    /// As `ask`, and waits until it has them.
    #[track_caller]
    pub fn tenant(&self, name: &str, gib: u64, options: &str) -> Program {
        let mut program = self.ask(name, gib, options);
        program.await_holding();
        program
    }

    pub fn outsider(&self, gib: u64) -> Program {
        let mut command = self.equip(Command::new(STUBS.join("program")));
        command.arg((gib << 10).to_string());
        let mut program = Program::start(command);
        program.await_holding();
        program
    }

    /// A claim by the test's own process.
    pub fn claim(&self, name: &str, gib: u64) -> Claim {
        Claim::new(name).vram_bytes(gib << 30).socket(self.socket()).patience(PATIENCE)
    }

    pub fn set(&self, knob: &str, value: &str) {
        self.sandbox.write(&format!("card/{knob}"), value);
    }

    pub fn unset(&self, knob: &str) {
        fs::remove_file(self.sandbox.path("card").join(knob)).unwrap();
    }

    pub fn card(&self, record: &str) -> String {
        fs::read_to_string(self.sandbox.path("card").join(record)).unwrap_or_default()
    }

    /// The most MiB that the card ever held.
    pub fn peak(&self) -> u64 {
        self.peak_on(0)
    }

    pub fn peak_on(&self, card: u32) -> u64 {
        self.card(&of_card(card, "levels")).lines().map(|level| level.parse().unwrap()).max().unwrap_or(0)
    }

    pub fn suspensions(&self) -> usize {
        self.card("suspensions").lines().count()
    }

    /// Waits until the driver has begun to suspend a process.
    #[track_caller]
    pub fn await_lock(&self) {
        eventually("a process is locked", || self.sandbox.path("card/state").read_dir().ok()?.next()?.ok());
    }

    pub fn status(&self) -> Status {
        cotenant_live::status(Some(&self.socket())).unwrap()
    }

    #[track_caller]
    pub fn await_status(&self, text: &str) {
        eventually(&format!("status says {text:?}"), || {
            self.status().to_string().contains(text).then_some(())
        });
    }

    pub fn entry(&self, name: &str) -> Option<TenantStatus> {
        self.status().tenants.into_iter().find(|tenant| tenant.name == name)
    }

    /// The tenant's state, or `absent`.
    pub fn state(&self, name: &str) -> String {
        self.entry(name).map_or("absent".into(), |tenant| tenant.state)
    }

    #[track_caller]
    pub fn await_state(&self, name: &str, state: &str) {
        eventually(&format!("{name} is {state}"), || (self.state(name) == state).then_some(()));
    }

    /// Asserts that the tenant keeps a state over many of the daemon's samples, each of which a status forces.
    #[track_caller]
    pub fn stays(&self, name: &str, state: &str) {
        for _ in 0..10 {
            assert_eq!(self.state(name), state, "{name}");
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let journal = self.journal();
            let lines: Vec<_> = journal.lines().collect();
            eprintln!("the daemon said:\n{}", lines[lines.len().saturating_sub(60)..].join("\n"));
            eprintln!("{}", self.run("status").stdout);
        } else {
            assert_eq!(self.card("faults"), "", "the card ran out of memory");
        }
        self.kill_daemon();
    }
}

/// A process group, with its output and its errors on one pipe.
pub struct Program {
    child: Child,
    output: PipeReader,
    pub said: String,
    /// How much of `said` has been waited for.
    heard: usize,
    /// Whether every process has closed the pipe.
    pub is_over: bool,
    /// How long it may take to say what is awaited.
    pub patience: Duration,
}

impl Program {
    pub fn start(mut command: Command) -> Self {
        let (output, writer) = std::io::pipe().unwrap();
        command.process_group(0).stdin(Stdio::piped()).stdout(writer.try_clone().unwrap()).stderr(writer);
        let child = command.spawn().unwrap();
        Self { child, output, said: String::new(), heard: 0, is_over: false, patience: PATIENCE }
    }

    pub fn pid(&self) -> i32 {
        self.child.id() as i32
    }

    /// The process of `exec` that speaks to the daemon.
    pub fn supervisor(&self) -> Option<i32> {
        let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", self.pid())).ok()?;
        children.split_whitespace().next()?.parse().ok()
    }

    /// Kills the supervisor, once it has told the wrapper of the command and so has let go of the input.
    #[track_caller]
    pub fn kill_supervisor(&self) {
        let pid = self.supervisor().unwrap();
        let input = || fs::read_link(format!("/proc/{pid}/fd/0")).ok();
        eventually("the supervisor has started the command", || input().filter(|it| it.ends_with("null")));
        signal(pid, Signal::SIGKILL);
    }

    /// Takes in what comes within `millis`, and says whether anything did.
    pub fn listen(&mut self, millis: u16) -> bool {
        if self.is_over || poll(&mut [PollFd::new(self.output.as_fd(), PollFlags::POLLIN)], millis) != Ok(1) {
            return false;
        }
        let mut chunk = [0; 4096];
        let count = self.output.read(&mut chunk).unwrap();
        self.said += &String::from_utf8_lossy(&chunk[..count]);
        self.is_over = count == 0;
        !self.is_over
    }

    /// Waits for `text`, and returns the rest of its line.
    #[track_caller]
    pub fn await_text(&mut self, text: &str) -> String {
        let start = Instant::now();
        loop {
            let found = self.said[self.heard..].split_once(text).and_then(|(_, rest)| rest.split_once('\n'));
            if let Some((line, later)) = found {
                self.heard = self.said.len() - later.len();
                return line.to_owned();
            }
            assert!(!self.is_over && start.elapsed() < self.patience, "no {text:?} in:\n{}", self.said);
            self.listen(100);
        }
    }

    /// Waits for an allocation, and returns the pid that made it.
    #[track_caller]
    pub fn await_holding(&mut self) -> i32 {
        self.await_text("holding ").rsplit(' ').next().unwrap().parse().unwrap()
    }

    /// The pid that last allocated.
    pub fn worker(&self) -> Option<i32> {
        self.said.rsplit_once("holding ")?.1.split_once('\n')?.0.rsplit(' ').next()?.parse().ok()
    }

    pub fn say(&mut self, line: &str) {
        writeln!(self.child.stdin.as_mut().unwrap(), "{line}").unwrap();
    }

    /// As `say`, to a program that may have ended.
    pub fn offer(&mut self, line: &str) {
        let _ = writeln!(self.child.stdin.as_mut().unwrap(), "{line}");
    }

    #[track_caller]
    pub fn hold(&mut self, mib: u64) {
        self.say(&mib.to_string());
        self.await_holding();
    }

    pub fn end_input(&mut self) {
        self.child.stdin = None;
    }

    /// Waits for the first process alone, and leaves the input open.
    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        eventually("the program exits", || self.child.try_wait().unwrap())
    }

    /// Lets it run to its end, which must be a good one.
    #[track_caller]
    pub fn finish(mut self) {
        self.end_input();
        let status = self.wait();
        while self.listen(0) {}
        assert!(status.success(), "{status}:\n{}", self.said);
    }

    /// The start of each /proc/PID/stat in its group.
    pub fn processes(&self) -> Vec<String> {
        let stats = fs::read_dir("/proc")
            .unwrap()
            .filter_map(|entry| fs::read_to_string(entry.ok()?.path().join("stat")).ok());
        let starts = stats.map(|stat| stat.split(' ').take(5).collect::<Vec<_>>().join(" "));
        starts.filter(|start| start.ends_with(&format!(" {}", self.pid()))).collect()
    }

    pub fn kill_all(&self) {
        let _ = killpg(Pid::from_raw(self.pid()), Signal::SIGKILL);
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // Once the pipe is closed and the leader reaped, the group's number could be another's.
        while self.listen(0) {}
        if !self.is_over || process_state(self.pid()).is_some() {
            self.kill_all();
        }
        let _ = self.child.wait();
    }
}
