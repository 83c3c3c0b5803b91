//! The card as several processes share it: the folder that `STUB_FOLDER` names. Further cards are the folders `gpu1`,
//! `gpu2` and so on in it, each with a `capacity`, `held`, `levels` and `unlisted` of its own.
//!
//! | file | holds |
//! | --- | --- |
//! | `capacity` | MiB |
//! | `held/PID-START` | a process's MiB |
//! | `state/PID-START` | its checkpoint state |
//! | `busy/PID-START` | when its work on the card ends, in nanoseconds of `CLOCK_MONOTONIC` |
//! | `clients/PID` | nothing; it is there for a process that holds memory through MPS |
//! | `mps` | a line for each start of the MPS control program's daemon, and for each order to it |
//! | `mps-error` | what the control program says in place of starting |
//! | `levels` | a line for each allocation or restore, with the MiB that the card then held |
//! | `copies` | if present, it gets a line for each asynchronous copy: when it was made, and its bytes |
//! | `faults` | a line for each allocation or restore that ran out of memory |
//! | `suspensions` | a line for each checkpoint |
//! | `unlisted` | MiB that no listed process holds |
//! | `pids` | `none` or `foreign`, to list no processes or list them by other pids |
//! | `order` | the cards as CUDA numbers them by default, as in `2,0,1` |
//! | `unified` | if present, NVML tells nothing of memory |
//! | `linger` | if present, dead processes keep their memory |
//! | `stall` | if present, checkpoints, restores and asynchronous copies to the host wait |
//! | `patience` | the milliseconds that a lock waits, in place of the caller's |
//! | `hang` | the checkpoint call, as in `Lock`, that does not return for as long as this names it |
//! | `fail` | the checkpoint call, `Restore` or `Unlock`, that fails for as long as this names it |
//! | `late` | the milliseconds between the reading of a process's state and the answer |
//! | `error` | the code with which a process's state cannot be read |
//! | `refuse` | if present, checkpoints are not supported |
//!
//! It takes no lock, since any caller may be stopped or killed at any time.

use std::fs::{self, File, OpenOptions};
use std::io::Write;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::Duration;

pub const RUNNING: u64 = 0;
pub const LOCKED: u64 = 1;
pub const CHECKPOINTED: u64 = 2;
pub const FAILED: u64 = 3;

/// The name of this process's files, from when it first holds memory. It then keeps the device open.
static HOLDER: OnceLock<(String, Option<File>)> = OnceLock::new();

pub fn now() -> u64 {
    unsafe extern "C" {
        safe fn clock_gettime(clock: i32, time: &mut [u64; 2]) -> i32;
    }
    let mut time = [0; 2];
    clock_gettime(1, &mut time);
    time[0] * 1_000_000_000 + time[1]
}

pub fn is_named() -> bool {
    std::env::var_os("STUB_FOLDER").is_some()
}

pub fn path(name: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("STUB_FOLDER").expect("STUB_FOLDER")).join(name)
}

/// The name of one of a card's own files.
pub fn of(card: usize, name: &str) -> String {
    if card == 0 { name.into() } else { format!("gpu{card}/{name}") }
}

pub fn cards() -> usize {
    (1..).find(|&card| !is_named() || !path(&of(card, "capacity")).exists()).unwrap()
}

pub fn read(name: &str) -> String {
    fs::read_to_string(path(name)).unwrap_or_default()
}

pub fn number(name: &str) -> u64 {
    read(name).trim().parse().unwrap_or(0)
}

pub fn write(name: &str, number: u64) {
    let draft = path(&format!("draft-{}", name.replace('/', "-")));
    let _ = fs::write(&draft, number.to_string()).and_then(|()| fs::rename(&draft, path(name)));
}

pub fn append(name: &str, line: String) {
    let _ = OpenOptions::new()
        .append(true)
        .create(true)
        .open(path(name))
        .map(|mut file| file.write_all(line.as_bytes()));
}

/// The host's /proc, where the real driver would know a process in a container by the host's number.
fn processes() -> PathBuf {
    std::env::var_os("STUB_PROC").unwrap_or("/proc".into()).into()
}

fn own_pid() -> u32 {
    fs::read_link(processes().join("self")).unwrap().to_str().unwrap().parse().unwrap()
}

/// The name of a live process's files.
pub fn key(pid: u32) -> Option<String> {
    let stat = fs::read_to_string(processes().join(format!("{pid}/stat"))).ok()?;
    let fields: Vec<_> = stat.rsplit_once(')')?.1.split_whitespace().collect();
    (!matches!(fields[0], "Z" | "X")).then(|| format!("{pid}-{}", fields[19]))
}

/// The cards that a process has used.
pub fn cards_of(key: &str) -> Vec<usize> {
    (0..cards()).filter(|&card| path(&of(card, &format!("held/{key}"))).exists()).collect()
}

pub fn state_of(pid: u32) -> Option<u64> {
    let key = key(pid).filter(|key| !cards_of(key).is_empty())?;
    Some(number(&format!("state/{key}")))
}

pub fn is_client(pid: u32) -> bool {
    path(&format!("clients/{pid}")).exists()
}

/// The processes on the card, and their MiB.
pub fn holders(card: usize) -> Vec<(u32, u64)> {
    let mut holders = Vec::new();
    for entry in fs::read_dir(path(&of(card, "held"))).into_iter().flatten().flatten() {
        let name = entry.file_name().into_string().unwrap();
        let pid = name.split('-').next().unwrap().parse().unwrap();
        let (mib, state) = (number(&of(card, &format!("held/{name}"))), number(&format!("state/{name}")));
        if key(pid) != Some(name) && !path("linger").exists() {
            let _ = fs::remove_file(entry.path());
        } else if state <= LOCKED && mib > 0 {
            holders.push((pid, mib));
        }
    }
    holders
}

/// Those found by two scans in a row were all there at one moment.
pub fn used(card: usize) -> u64 {
    let (first, second) = (holders(card), holders(card));
    first.iter().filter(|holder| second.contains(holder)).map(|holder| holder.1).sum::<u64>()
        + number(&of(card, "unlisted"))
}

/// Whether the card has room for what `pid` has just taken.
pub fn has_room(card: usize, pid: u32) -> bool {
    let used = used(card);
    append(&of(card, "levels"), format!("{used}\n"));
    let fits = used <= number(&of(card, "capacity"));
    if !fits {
        append("faults", format!("process {pid} took card {card} to {used} MiB\n"));
    }
    fits
}

/// Makes this process hold `mib` of a card in all, and says whether the card has room.
pub fn hold(card: usize, mib: u64) -> bool {
    if !is_named() {
        return true;
    }
    let pid = own_pid();
    let (key, _) = HOLDER.get_or_init(|| (key(pid).unwrap(), File::open(path("dev/nvidiactl")).ok()));
    if std::env::var_os("CUDA_MPS_PIPE_DIRECTORY")
        .is_some_and(|it| PathBuf::from(it).join("control").exists())
    {
        let _ =
            fs::create_dir_all(path("clients")).and_then(|()| File::create(path(&format!("clients/{pid}"))));
    }
    write(&of(card, &format!("held/{key}")), mib);
    has_room(card, pid)
}

pub fn publish_busy(until: impl FnOnce() -> u64) {
    if let Some((key, _)) = HOLDER.get() {
        // In place: replacing a file at each launch would wait for the disk.
        let file =
            OpenOptions::new().write(true).create(true).truncate(false).open(path(&format!("busy/{key}")));
        let _ = file.and_then(|mut file| file.write_all(format!("{:020}", until()).as_bytes()));
    }
}

pub fn note_copy(bytes: usize) {
    if is_named() && path("copies").exists() {
        append("copies", format!("{} {bytes}\n", now()));
    }
}

pub fn stall() {
    while is_named() && path("stall").exists() {
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// NVIDIA says that any call of any thread may block while its process is locked, so here every one does.
pub fn wait_while_locked() {
    while HOLDER.get().is_some_and(|(key, _)| number(&format!("state/{key}")) != RUNNING) {
        std::thread::sleep(Duration::from_millis(5));
    }
}
