//! A process's gates: how they start, and what a fork and an exit do to them.
//!
//! It has one for its tenant's card, and gets one more for each other card that it begins to use.

use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr};
use std::sync::{Mutex, MutexGuard};

use cotenant_meter::MILLISECOND;

use crate::gate::Gate;
use crate::memory::Memory;
use crate::recorder::Recorder;
use crate::state::State;
use crate::{driver, markers, os, watcher};

/// How long the program's exit waits for the lock.
const PATIENCE: u64 = 200 * MILLISECOND;

static PROCESS: AtomicPtr<Process> = AtomicPtr::new(ptr::null_mut());

/// A process's time and memory on one card.
#[derive(Clone, Copy)]
pub struct Instance {
    pub gate: &'static Gate,
    pub memory: &'static Memory,
    /// CUDA's number for the card, unless this is the first instance.
    device: Option<i32>,
}

struct Process {
    first: Instance,
    /// Null for as long as there is only the first. The lists are never freed, since a call may still have one.
    several: AtomicPtr<Vec<Instance>>,
    /// Held while an instance is added.
    adding: Mutex<()>,
}

/// Made at the program's first use of the driver: until then the gate has no thread, file or socket.
#[inline]
fn process() -> &'static Process {
    started().unwrap_or_else(start)
}

#[inline]
fn started() -> Option<&'static Process> {
    // SAFETY: what has been published is never freed.
    unsafe { PROCESS.load(Acquire).as_ref() }
}

impl Process {
    #[inline]
    fn all(&'static self) -> &'static [Instance] {
        // SAFETY: what has been published is never freed or changed.
        unsafe { self.several.load(Acquire).as_ref() }.map_or(std::slice::from_ref(&self.first), |it| it)
    }
}

/// The one for the tenant's own card.
#[inline]
pub fn first() -> Instance {
    process().first
}

/// In the order of their cards' UUIDs, which is the same in every process.
#[inline]
pub fn all() -> &'static [Instance] {
    process().all()
}

/// As `all`, with none being added for as long as the guard lasts.
pub fn all_settled() -> (MutexGuard<'static, ()>, &'static [Instance]) {
    (os::hold(&process().adding), all())
}

#[inline(never)]
pub fn of_device(device: i32) -> Instance {
    all().iter().copied().find(|it| it.device == Some(device)).unwrap_or_else(first)
}

/// That of the current context. A process on one card does not ask the driver.
#[inline(always)]
fn current() -> Instance {
    if let [only] = all() { *only } else { of_device(driver::device()) }
}

/// A recording is one file, so all its launches pass one gate.
#[inline(always)]
pub fn gate() -> &'static Gate {
    if first().gate.records { first().gate } else { current().gate }
}

#[inline]
pub fn memory() -> &'static Memory {
    current().memory
}

/// The one for a `device` that the program is about to use.
pub fn reach(device: i32) -> Instance {
    let first = first();
    let Some(card) = first.memory.other_card(device) else { return first };
    let (_adding, earlier) = all_settled();
    if let Some(&known) = earlier.iter().find(|it| it.device == Some(device)) {
        return known;
    }
    let new = markers::CARDS.set_before(|| Instance::new(first.gate.for_card(card), Some(device)));
    new.memory.inherit(first.memory);
    new.run();
    let mut all = [earlier, &[new]].concat();
    all.sort_by_cached_key(|it| first.memory.card_of(it.device));
    process().several.store(Box::into_raw(Box::new(all)), Release);
    new
}

impl Instance {
    fn new(gate: Gate, device: Option<i32>) -> Self {
        let gate: &'static Gate = Box::leak(Box::new(gate));
        Self { gate, memory: Box::leak(Box::new(Memory::new(&gate.link))), device }
    }

    fn run(self) {
        let Self { gate, memory, .. } = self;
        // Not left to the watcher, which cannot start while this thread is loading a library.
        os::undisturbed(|| gate.find_daemon(os::now()));
        if !os::spawn(|| watcher::watch(gate)) {
            // Nothing would see work end.
            gate.lock().events.is_shut = true;
        }
        if gate.link.has_address() && !os::spawn(|| memory.serve()) {
            memory.fix_all();
        }
    }

    fn shut(self) {
        let Self { gate, memory, .. } = self;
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
}

#[cold]
fn start() -> &'static Process {
    static HANDLES_FORKS: AtomicBool = AtomicBool::new(false);
    let (first, (several, adding)) = (Instance::new(Gate::new(), None), Default::default());
    let new: &'static Process = Box::leak(Box::new(Process { first, several, adding }));
    if PROCESS.compare_exchange(ptr::null_mut(), ptr::from_ref(new).cast_mut(), AcqRel, Acquire).is_err() {
        return started().unwrap_or(new);
    }
    if !HANDLES_FORKS.swap(true, Relaxed) {
        os::pthread_atfork(None, None, Some(start_afresh));
    }
    os::atexit(shut);
    first.run();
    new
}

/// A forked child has neither the watcher nor its parent's contexts, and may have been born with the lock taken.
extern "C" fn start_afresh() {
    if let Some(parents) = started() {
        PROCESS.store(ptr::null_mut(), Release);
        parents.all().iter().for_each(|it| it.gate.link.hang_up());
    }
}

/// Runs before the driver's own exit handlers, after which a query could crash.
extern "C" fn shut() {
    started().into_iter().flat_map(Process::all).for_each(|it| it.shut());
}
