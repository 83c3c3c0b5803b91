//! Stands in for libnvidia-ml.so.1 and libcuda.so.1. The card is the folder that STUB_CARD names:
//!
//! | file | holds |
//! | --- | --- |
//! | `capacity` | MiB |
//! | `held/PID-START` | a process's MiB |
//! | `state/PID-START` | its checkpoint state |
//! | `busy/PID-START` | when its work on the card ends, in nanoseconds of `CLOCK_MONOTONIC` |
//! | `levels` | a line for each allocation or restore, with the MiB that the card then held |
//! | `faults` | a line for each allocation or restore that ran out of memory |
//! | `suspensions` | a line for each checkpoint |
//! | `unlisted` | MiB that no listed process holds |
//! | `pids` | `none` or `foreign`, to list no processes or list them by other pids |
//! | `linger` | if present, dead processes keep their memory |
//! | `stall` | if present, checkpoints and restores wait |
//! | `patience` | the milliseconds that a lock waits, in place of the caller's |
//! | `refuse` | if present, checkpoints are not supported |
//!
//! It takes no lock, since any caller may be stopped or killed at any time.
#![allow(non_snake_case)]

use std::fs::{self, File, OpenOptions};
use std::io::Write;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

const RUNNING: u64 = 0;
const LOCKED: u64 = 1;
const CHECKPOINTED: u64 = 2;
const FAILED: u64 = 3;

const OUT_OF_MEMORY: i32 = 2;
const NOT_INITIALIZED: i32 = 3;
const ILLEGAL_STATE: i32 = 401;
const NOT_READY: i32 = 600;
const NOT_SUPPORTED: i32 = 801;

fn path(name: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("STUB_CARD").expect("STUB_CARD")).join(name)
}

fn read(name: &str) -> String {
    fs::read_to_string(path(name)).unwrap_or_default()
}

fn number(name: &str) -> u64 {
    read(name).trim().parse().unwrap_or(0)
}

fn write(name: &str, number: u64) {
    let draft = path(&format!("draft-{}", name.replace('/', "-")));
    let _ = fs::write(&draft, number.to_string()).and_then(|()| fs::rename(&draft, path(name)));
}

fn append(name: &str, line: String) {
    let _ = OpenOptions::new()
        .append(true)
        .create(true)
        .open(path(name))
        .map(|mut file| file.write_all(line.as_bytes()));
}

/// The name of a live process's files.
fn key(pid: u32) -> Option<String> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let fields: Vec<_> = stat.rsplit_once(')')?.1.split_whitespace().collect();
    (!matches!(fields[0], "Z" | "X")).then(|| format!("{pid}-{}", fields[19]))
}

fn state_of(pid: u32) -> Option<u64> {
    let key = key(pid).filter(|key| path(&format!("held/{key}")).exists())?;
    Some(number(&format!("state/{key}")))
}

/// The processes on the card, and their MiB.
fn holders() -> Vec<(u32, u64)> {
    let mut holders = Vec::new();
    for entry in fs::read_dir(path("held")).into_iter().flatten().flatten() {
        let name = entry.file_name().into_string().unwrap();
        let pid = name.split('-').next().unwrap().parse().unwrap();
        let (mib, state) = (number(&format!("held/{name}")), number(&format!("state/{name}")));
        if key(pid) != Some(name) && !path("linger").exists() {
            let _ = fs::remove_file(entry.path());
        } else if state <= LOCKED && mib > 0 {
            holders.push((pid, mib));
        }
    }
    holders
}

/// Those found by two scans in a row were all there at one moment.
fn used() -> u64 {
    let (first, second) = (holders(), holders());
    first.iter().filter(|holder| second.contains(holder)).map(|holder| holder.1).sum::<u64>()
        + number("unlisted")
}

fn check_room(pid: u32) -> i32 {
    let used = used();
    append("levels", format!("{used}\n"));
    if used <= number("capacity") {
        return 0;
    }
    append("faults", format!("process {pid} took the card to {used} MiB\n"));
    OUT_OF_MEMORY
}

/// Makes the calling process hold `mib`. Like every call to the real driver, it waits while that is suspended.
#[unsafe(no_mangle)]
extern "C" fn stubHold(mib: u64) -> i32 {
    static DEVICE: OnceLock<Option<File>> = OnceLock::new();
    let pid = std::process::id();
    let held = format!("held/{}", key(pid).unwrap());
    DEVICE.get_or_init(|| {
        write(&held, 0);
        File::open(path("dev/nvidiactl")).ok()
    });
    while state_of(pid).is_some_and(|state| state != RUNNING) {
        std::thread::sleep(Duration::from_millis(10));
    }
    write(&held, mib);
    check_room(pid)
}

fn shift(pid: u32, from: u64, to: u64) -> i32 {
    while from + to == LOCKED + CHECKPOINTED && path("stall").exists() {
        std::thread::sleep(Duration::from_millis(5));
    }
    let (Some(state), Some(key)) = (state_of(pid), key(pid)) else { return NOT_INITIALIZED };
    if state != from {
        return ILLEGAL_STATE;
    }
    write(&format!("state/{key}"), to);
    // The real driver never restores a process after one try has run out of memory.
    if from == CHECKPOINTED && check_room(pid) != 0 {
        write(&format!("state/{key}"), FAILED);
        return OUT_OF_MEMORY;
    }
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuInit(_: u32) -> i32 {
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuCheckpointProcessGetState(pid: u32, state: &mut i32) -> i32 {
    state_of(pid).map(|found| *state = found as i32).map_or(NOT_INITIALIZED, |()| 0)
}

fn is_busy(pid: u32) -> bool {
    unsafe extern "C" {
        safe fn clock_gettime(clock: i32, time: &mut [u64; 2]) -> i32;
    }
    let mut now = [0; 2];
    clock_gettime(1, &mut now);
    key(pid).is_some_and(|key| number(&format!("busy/{key}")) > now[0] * 1_000_000_000 + now[1])
}

/// Calls block from the start, and the work already launched has to end. If time runs out first, the process runs on.
#[unsafe(no_mangle)]
extern "C" fn cuCheckpointProcessLock(pid: u32, arguments: &[u32; 16]) -> i32 {
    let millis = read("patience").parse().unwrap_or(arguments[0]);
    let (code, began) = (shift(pid, RUNNING, LOCKED), Instant::now());
    while code == 0 && is_busy(pid) {
        if millis > 0 && began.elapsed().as_millis() > millis.into() {
            shift(pid, LOCKED, RUNNING);
            return NOT_READY;
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    code
}

#[unsafe(no_mangle)]
extern "C" fn cuCheckpointProcessCheckpoint(pid: u32, _: &[u8; 64]) -> i32 {
    let code = if path("refuse").exists() { NOT_SUPPORTED } else { shift(pid, LOCKED, CHECKPOINTED) };
    if code == 0 {
        append("suspensions", format!("{pid}\n"));
    }
    code
}

#[unsafe(no_mangle)]
extern "C" fn cuCheckpointProcessRestore(pid: u32, _: &[u8; 64]) -> i32 {
    shift(pid, CHECKPOINTED, LOCKED)
}

#[unsafe(no_mangle)]
extern "C" fn cuCheckpointProcessUnlock(pid: u32, _: &[u8; 64]) -> i32 {
    shift(pid, LOCKED, RUNNING)
}

#[unsafe(no_mangle)]
extern "C" fn nvmlInit_v2() -> i32 {
    if path("capacity").exists() { 0 } else { 9 }
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetHandleByIndex_v2(index: u32, handle: &mut usize) -> i32 {
    *handle = 1;
    if index == 0 { 0 } else { 2 }
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetName(_: usize, name: &mut [u8; 10], _: u32) -> i32 {
    *name = *b"Stub card\0";
    0
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetMemoryInfo_v2(_: usize, memory: &mut [u64; 5]) -> i32 {
    const RESERVED: u64 = 300;
    let (capacity, used) = (number("capacity"), used());
    memory[1..].copy_from_slice(
        &[capacity + RESERVED, RESERVED, capacity.saturating_sub(used), used].map(|mib| mib << 20),
    );
    if capacity == 0 { 15 } else { 0 }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvmlDeviceGetComputeRunningProcesses_v3(
    _: usize,
    count: &mut u32,
    infos: *mut [u64; 3],
) -> i32 {
    let pids = read("pids");
    let offset = if pids == "foreign" { 1 << 23 } else { 0 };
    let listed = if pids == "none" { Vec::new() } else { holders() };
    if std::mem::replace(count, listed.len() as u32) < listed.len() as u32 {
        return 7;
    }
    for (index, (pid, mib)) in listed.into_iter().enumerate() {
        // SAFETY: the caller has room for as many entries as it said.
        unsafe { infos.add(index).write([u64::from(pid) + offset, mib << 20, 0]) };
    }
    0
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetGraphicsRunningProcesses_v3(_: usize, count: &mut u32, _: *mut [u64; 3]) -> i32 {
    *count = 0;
    0
}
