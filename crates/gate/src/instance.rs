//! The process's one gate: how it starts, and what a fork and an exit do to it.

use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr};

use cotenant_meter::MILLISECOND;

use crate::gate::Gate;
use crate::memory::Memory;
use crate::recorder::Recorder;
use crate::state::State;
use crate::{os, watcher};

/// How long the program's first call waits for the daemon's page, and its exit for the lock.
const PATIENCE: u64 = 200 * MILLISECOND;

static INSTANCE: AtomicPtr<Instance> = AtomicPtr::new(ptr::null_mut());

struct Instance {
    gate: &'static Gate,
    memory: Memory,
}

/// Made at the program's first use of the driver: until then the gate has no thread, file or socket.
#[inline]
pub fn gate() -> &'static Gate {
    current().unwrap_or_else(start).gate
}

#[inline]
pub fn memory() -> &'static Memory {
    &current().unwrap_or_else(start).memory
}

#[inline]
fn current() -> Option<&'static Instance> {
    // SAFETY: a gate that has been published is never freed.
    unsafe { INSTANCE.load(Acquire).as_ref() }
}

#[cold]
fn start() -> &'static Instance {
    static HANDLES_FORKS: AtomicBool = AtomicBool::new(false);
    let new: &'static Gate = Box::leak(Box::new(Gate::new()));
    let instance: &'static Instance =
        Box::leak(Box::new(Instance { gate: new, memory: Memory::new(&new.link) }));
    if INSTANCE
        .compare_exchange(ptr::null_mut(), ptr::from_ref(instance).cast_mut(), AcqRel, Acquire)
        .is_err()
    {
        return current().unwrap_or(instance);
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
    if new.link.has_address() && !os::spawn(|| instance.memory.serve()) {
        instance.memory.fix_all();
    }
    instance
}

/// A forked child has neither the watcher nor its parent's contexts, and may have been born with the lock taken.
extern "C" fn start_afresh() {
    if let Some(parents) = current() {
        INSTANCE.store(ptr::null_mut(), Release);
        parents.gate.link.hang_up();
    }
}

/// Runs before the driver's own exit handlers, after which a query could crash.
extern "C" fn shut() {
    let Some(Instance { gate, memory }) = current() else { return };
    // A signal handler may call `exit` on a thread that has the lock.
    let began = os::now();
    while !memory.exit() && os::now() - began < PATIENCE {
        std::thread::yield_now();
    }
    while os::now() - began < 2 * PATIENCE {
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
