//! The process's one gate: how it starts, and what a fork and an exit do to it.

use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr};

use cotenant_meter::MILLISECOND;

use crate::gate::Gate;
use crate::recorder::Recorder;
use crate::state::State;
use crate::{os, watcher};

/// How long the program's first call waits for the daemon's page, and its exit for the lock.
const PATIENCE: u64 = 200 * MILLISECOND;

static GATE: AtomicPtr<Gate> = AtomicPtr::new(ptr::null_mut());

/// Made at the program's first use of the driver: until then the gate has no thread, file or socket.
#[inline]
pub fn gate() -> &'static Gate {
    current().unwrap_or_else(start)
}

#[inline]
fn current() -> Option<&'static Gate> {
    // SAFETY: a gate that has been published is never freed.
    unsafe { GATE.load(Acquire).as_ref() }
}

#[cold]
fn start() -> &'static Gate {
    static HANDLES_FORKS: AtomicBool = AtomicBool::new(false);
    let new: &'static Gate = Box::leak(Box::new(Gate::new()));
    if GATE.compare_exchange(ptr::null_mut(), ptr::from_ref(new).cast_mut(), AcqRel, Acquire).is_err() {
        return gate();
    }
    if !HANDLES_FORKS.swap(true, Relaxed) {
        os::pthread_atfork(None, None, Some(start_afresh));
    }
    os::atexit(shut);
    if os::spawn(|| watcher::watch(new)) {
        os::sleep(&new.dialled, 0, PATIENCE);
    } else {
        // Nothing would see work end.
        new.lock().events.is_shut = true;
    }
    new
}

/// A forked child has neither the watcher nor its parent's contexts, and may have been born with the lock taken.
extern "C" fn start_afresh() {
    if let Some(parents) = current() {
        GATE.store(ptr::null_mut(), Release);
        parents.link.hang_up();
    }
}

/// Runs before the driver's own exit handlers, after which a query could crash.
extern "C" fn shut() {
    let Some(gate) = current() else { return };
    // A signal handler may call `exit` on a thread that has the lock.
    let began = os::now();
    while os::now() - began < PATIENCE {
        if let Ok(mut state) = gate.state.try_lock() {
            let State { meter, events, .. } = &mut *state;
            if meter.times_all {
                meter.poll(os::now(), events);
            }
            events.is_shut = true;
            events.recorder.iter_mut().for_each(Recorder::flush);
            meter.exit();
            return state.write_report(gate.link.page(), os::now());
        }
        std::thread::yield_now();
    }
}
