//! Stands in for libcuda.so.1 under the launch gate. A kernel's handle is its length in microseconds; work takes
//! real time, in order on each stream, and nothing slows anything else.
//!
//! Each launch adds a line to the file that STUB_LAUNCHES names: when it was called, starts and ends, in
//! nanoseconds of `CLOCK_MONOTONIC`. What a real driver would refuse or crash on aborts the process.
//!
//! With STUB_HOLD, the process holds so many MiB of the card in ../../stub/driver.rs. Every call of every thread
//! then blocks while the process is locked, as NVIDIA says that any may.
#![allow(non_snake_case)]

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::{CStr, c_char};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{LazyLock, Mutex, MutexGuard};
use std::time::Duration;

const NOT_READY: i32 = 600;
/// A launch call waits while more work than this is ahead of it.
const QUEUE: u64 = 100_000_000;
/// A kernel on the legacy stream that runs until there is a launch on another.
const SPINS: usize = 999_999_999;

struct Card {
    /// When each stream is free, by handle and thread.
    streams: BTreeMap<(usize, usize), u64>,
    events: BTreeMap<usize, u64>,
    /// The capturing stream and its kernels.
    capture: Option<(usize, Vec<usize>)>,
    graphs: Vec<Vec<usize>>,
    handles: usize,
}

static CARD: Mutex<Card> = Mutex::new(Card {
    streams: BTreeMap::new(),
    events: BTreeMap::new(),
    capture: None,
    graphs: Vec::new(),
    handles: 0,
});

thread_local! {
    static CAPTURE_MODE: Cell<i32> = const { Cell::new(0) };
}

unsafe extern "C" {
    safe fn clock_gettime(clock: i32, time: &mut [u64; 2]) -> i32;
    safe fn pthread_self() -> usize;
    safe fn pthread_atfork(before: extern "C" fn(), parent: extern "C" fn(), child: extern "C" fn()) -> i32;
}

fn now() -> u64 {
    let mut time = [0; 2];
    clock_gettime(1, &mut time);
    time[0] * 1_000_000_000 + time[1]
}

fn card() -> MutexGuard<'static, Card> {
    CARD.lock().unwrap()
}

/// The card's folder, and the name of this process's files there.
static HOLDER: LazyLock<Option<(PathBuf, String)>> = LazyLock::new(|| {
    let (mib, folder) = (std::env::var("STUB_HOLD").ok()?, PathBuf::from(std::env::var_os("STUB_CARD")?));
    let stat = std::fs::read_to_string("/proc/self/stat").ok()?;
    let name = format!("{}-{}", std::process::id(), stat.rsplit_once(')')?.1.split_whitespace().nth(19)?);
    std::mem::forget(std::fs::File::open(folder.join("dev/nvidiactl")));
    publish(&folder, "held", &name, mib);
    Some((folder, name))
});

fn publish(folder: &Path, kind: &str, name: &str, text: String) {
    let draft = folder.join(format!("draft-{kind}-{name}"));
    let _ = std::fs::write(&draft, text).and_then(|()| std::fs::rename(&draft, folder.join(kind).join(name)));
}

fn wait_while_locked() {
    let Some((folder, name)) = &*HOLDER else { return };
    while std::fs::read(folder.join("state").join(name)).is_ok_and(|state| state != b"0") {
        std::thread::sleep(Duration::from_millis(2));
    }
}

fn key(stream: usize, per_thread: bool) -> (usize, usize) {
    match stream {
        0 if per_thread => (2, pthread_self()),
        2 => (2, pthread_self()),
        stream => (stream.max(1), 0),
    }
}

fn launch(micros: usize, stream: (usize, usize)) -> i32 {
    let (mut card, now) = (card(), now());
    if let Some((_, kernels)) = card.capture.as_mut().filter(|(capturing, _)| *capturing == stream.0) {
        kernels.push(micros);
        return 0;
    }
    if micros == 0 {
        return 400;
    }
    let Card { streams, events, .. } = &mut *card;
    let spinning = |time: &&mut u64| **time > now + SPINS as u64 * 500 && stream.0 != 1;
    streams.values_mut().chain(events.values_mut()).filter(spinning).for_each(|time| *time = now);
    let free = streams.entry(stream).or_default();
    let start = now.max(*free);
    *free = start + micros as u64 * 1000;
    if let Some(path) = std::env::var_os("STUB_LAUNCHES") {
        let mut file = std::fs::File::options().append(true).create(true).open(path).unwrap();
        file.write_all(format!("{now} {start} {free}\n").as_bytes()).unwrap();
    }
    if let Some((folder, name)) = &*HOLDER {
        publish(folder, "busy", name, streams.values().max().unwrap().to_string());
    }
    drop(card);
    // A real queue is finite too. Behind a kernel that never ends there is room for a few more.
    if start - now < 100 * QUEUE { wait(start - QUEUE) } else { 0 }
}

fn free(stream: usize) -> u64 {
    card().streams.get(&key(stream, false)).map_or(0, |free| *free)
}

fn wait(until: u64) -> i32 {
    std::thread::sleep(Duration::from_nanos(until.saturating_sub(now())));
    0
}

fn event_time(event: usize) -> u64 {
    let card = card();
    assert!(card.capture.is_none() || CAPTURE_MODE.get() == 2, "a query has broken a capture");
    *card.events.get(&event).expect("the event is alive")
}

fn set<T>(place: &mut T, value: T) -> i32 {
    *place = value;
    0
}

static CALLS: AtomicU64 = AtomicU64::new(0);

#[unsafe(no_mangle)]
extern "C" fn stubCalls() -> u64 {
    CALLS.load(Relaxed)
}

macro_rules! functions {
    ($($name:ident($($argument:ident: $type:ty),*) $body:block)*) => {
        $(#[unsafe(no_mangle)] #[allow(unused_variables)] extern "C" fn $name($($argument: $type),*) -> i32 {
            CALLS.fetch_add(1, Relaxed);
            wait_while_locked();
            $body
        })*
    };
}

functions! {
    cuInit(flags: u32) {
        thread_local!(static HELD: Cell<Option<MutexGuard<'static, Card>>> = const { Cell::new(None) });
        extern "C" fn lock() { HELD.set(Some(card())) }
        extern "C" fn unlock() { HELD.set(None) }
        pthread_atfork(lock, unlock, unlock)
    }
    cuLaunchKernel(f: usize, gx: u32, gy: u32, gz: u32, bx: u32, by: u32, bz: u32, shared: u32, stream: usize, p: usize, extra: usize) {
        assert_eq!([gx, gy, gz, bx, by, bz, shared, p as u32, extra as u32], [132, 2, 3, 32, 4, 1, 64, 7, 8]);
        launch(f, key(stream, false))
    }
    cuLaunchKernel_ptsz(f: usize, gx: u32, gy: u32, gz: u32, bx: u32, by: u32, bz: u32, shared: u32, stream: usize, p: usize, extra: usize) {
        launch(f, key(stream, true))
    }
    cuLaunchCooperativeKernel(f: usize, gx: u32, gy: u32, gz: u32, bx: u32, by: u32, bz: u32, shared: u32, stream: usize, p: usize) {
        assert_eq!(p, 7);
        launch(f, key(stream, false))
    }
    cuLaunchKernelEx(config: &[usize; 5], f: usize) { launch(f, key(config[4], false)) }
    cuGraphLaunch(graph: usize, stream: usize) {
        let micros = card().graphs[graph - 1].iter().sum();
        launch(micros, key(stream, false))
    }
    cuStreamBeginCapture_v2(stream: usize, mode: i32) { set(&mut card().capture, Some((stream, Vec::new()))) }
    cuStreamEndCapture(stream: usize, graph: &mut usize) {
        let mut card = card();
        let (_, kernels) = card.capture.take().unwrap();
        card.graphs.push(kernels);
        set(graph, card.graphs.len())
    }
    cuStreamIsCapturing(stream: usize, status: &mut i32) {
        set(status, card().capture.as_ref().is_some_and(|(capturing, _)| *capturing == stream).into())
    }
    cuThreadExchangeStreamCaptureMode(mode: &mut i32) { set(mode, CAPTURE_MODE.replace(*mode)) }
    cuGraphInstantiateWithFlags(executable: &mut usize, graph: usize, flags: u64) { set(executable, graph) }
    cuGraphGetNodes(graph: usize, nodes: *mut usize, count: &mut usize) {
        let kernels = card().graphs[graph - 1].clone();
        if !nodes.is_null() {
            // SAFETY: the caller has room for as many as it said.
            unsafe { nodes.copy_from(kernels.as_ptr(), kernels.len().min(*count)) };
        }
        set(count, kernels.len())
    }
    cuGraphNodeGetType(node: usize, kind: &mut i32) { set(kind, 0) }
    cuGraphKernelNodeGetParams_v2(node: usize, found: &mut [u32; 9]) { set(found, [node as u32, 0, 132, 2, 3, 32, 4, 1, 64]) }
    cuFuncGetName(name: &mut *const c_char, f: usize) { set(name, c"stub \"kernel\"".as_ptr()) }
    cuDeviceGetName(name: &mut [u8; 10], size: i32, device: i32) { set(name, *b"Stub card\0") }
    cuDeviceGetAttribute(value: &mut i32, which: i32, device: i32) { set(value, 132) }
    cuCtxGetCurrent(context: &mut usize) { set(context, 1) }
    cuStreamGetCtx(stream: usize, context: &mut usize) { set(context, 1) }
    cuDevicePrimaryCtxReset_v2(device: i32) { set(&mut card().events, BTreeMap::new()) }
    cuCtxDetach(context: usize) { set(&mut card().events, BTreeMap::new()) }
    cuStreamQuery(stream: usize) { if free(stream) > now() { NOT_READY } else { 0 } }
    cuStreamSynchronize(stream: usize) { wait(free(stream)) }
    cuMemcpyDtoH_v2(to: usize, from: usize, bytes: usize) {
        assert_eq!([to, from, bytes], [7, 8, 9]);
        wait(free(0))
    }
    cuCtxSynchronize() {
        let free = card().streams.values().copied().max();
        wait(free.unwrap_or(0))
    }
    cuEventCreate(event: &mut usize, flags: u32) {
        let mut card = card();
        card.handles += 1;
        *event = card.handles;
        card.events.insert(*event, 0);
        0
    }
    cuEventDestroy_v2(event: usize) { card().events.remove(&event).map(|_| 0).expect("the event is alive") }
    cuEventRecord(event: usize, stream: usize) {
        let mut card = card();
        assert!(card.capture.as_ref().is_none_or(|(capturing, _)| *capturing != stream), "an event went into a graph");
        let at = card.streams.get(&key(stream, false)).map_or(0, |free| *free).max(now());
        set(card.events.get_mut(&event).expect("the event is alive"), at)
    }
    cuEventQuery(event: usize) { if event_time(event) > now() { NOT_READY } else { 0 } }
    cuEventElapsedTime(millis: &mut f32, start: usize, end: usize) {
        set(millis, event_time(end).saturating_sub(event_time(start)) as f32 / 1e6)
    }
    cuGetProcAddress_v2(name: *const c_char, found: &mut usize, version: i32, flags: u64, status: usize) {
        // SAFETY: it is given a string.
        match (unsafe { CStr::from_ptr(name) }.to_bytes(), flags) {
            (b"cuGetProcAddress", _) => set(found, cuGetProcAddress_v2 as *const () as usize),
            (b"cuLaunchKernel", 2) => set(found, cuLaunchKernel_ptsz as *const () as usize),
            (b"cuLaunchKernel", _) => set(found, cuLaunchKernel as *const () as usize),
            _ => 500,
        }
    }
}
