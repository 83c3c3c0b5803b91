//! The calls that suspend another process.

use std::time::{Duration, Instant};

use crate::folder::{
    CHECKPOINTED, FAILED, LOCKED, RUNNING, append, cards_of, has_room, is_client, key, now, number, path,
    read, state_of, write,
};
use crate::state::{NOT_READY, OUT_OF_MEMORY};

const NOT_INITIALIZED: i32 = 3;
const OPERATING_SYSTEM: i32 = 304;
const ILLEGAL_STATE: i32 = 401;
const NOT_SUPPORTED: i32 = 801;

fn hang(call: &str) {
    while read("hang") == call {
        std::thread::sleep(Duration::from_millis(5));
    }
}

fn shift(pid: u32, from: u64, to: u64) -> i32 {
    if from + to == LOCKED + CHECKPOINTED {
        crate::folder::stall();
    }
    let (Some(state), Some(key)) = (state_of(pid), key(pid)) else { return NOT_INITIALIZED };
    if state != from {
        return ILLEGAL_STATE;
    }
    write(&format!("state/{key}"), to);
    // The real driver never restores a process after one try has run out of memory.
    if from == CHECKPOINTED && !cards_of(&key).into_iter().all(|card| has_room(card, pid)) {
        write(&format!("state/{key}"), FAILED);
        return OUT_OF_MEMORY;
    }
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuCheckpointProcessGetState(pid: u32, state: &mut i32) -> i32 {
    hang("GetState");
    if let Ok(code) = read("error").parse() {
        return code;
    }
    let found = state_of(pid);
    std::thread::sleep(Duration::from_millis(number("late")));
    found.map(|found| *state = found as i32).map_or(NOT_INITIALIZED, |()| 0)
}

fn is_busy(pid: u32) -> bool {
    key(pid).is_some_and(|key| number(&format!("busy/{key}")) > now())
}

/// Calls block from the start, and the work already launched has to end. If time runs out first, the process runs on.
#[unsafe(no_mangle)]
extern "C" fn cuCheckpointProcessLock(pid: u32, arguments: &[u32; 16]) -> i32 {
    hang("Lock");
    if is_client(pid) {
        return NOT_SUPPORTED;
    }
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
    hang("Checkpoint");
    let code = if path("refuse").exists() { NOT_SUPPORTED } else { shift(pid, LOCKED, CHECKPOINTED) };
    if code == 0 {
        append("suspensions", format!("{pid}\n"));
    }
    code
}

#[unsafe(no_mangle)]
extern "C" fn cuCheckpointProcessRestore(pid: u32, _: &[u8; 64]) -> i32 {
    hang("Restore");
    if read("fail") == "Restore" { OPERATING_SYSTEM } else { shift(pid, CHECKPOINTED, LOCKED) }
}

#[unsafe(no_mangle)]
extern "C" fn cuCheckpointProcessUnlock(pid: u32, _: &[u8; 64]) -> i32 {
    hang("Unlock");
    if read("fail") == "Unlock" { OPERATING_SYSTEM } else { shift(pid, LOCKED, RUNNING) }
}
