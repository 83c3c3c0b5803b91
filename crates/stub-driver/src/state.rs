//! All that the stub remembers.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};

use crate::card::Card;

/// A driver call's outcome; the error is its code.
pub type Outcome<T = ()> = Result<T, i32>;

pub const INVALID_VALUE: i32 = 1;
pub const OUT_OF_MEMORY: i32 = 2;
pub const INVALID_CONTEXT: i32 = 201;
pub const INVALID_HANDLE: i32 = 400;
pub const NOT_READY: i32 = 600;
pub const ILLEGAL_ADDRESS: i32 = 700;
pub const INVALID_CLUSTER_SIZE: i32 = 912;

pub const PRIMARY: usize = 1;
const CONTEXT_BYTES: u64 = 200 << 20;
pub const PAGE: u64 = 2 << 20;
/// Larger allocations hold no bytes.
const BACKED: u64 = 16 << 20;

thread_local!(pub static CURRENT: RefCell<Vec<usize>> = const { RefCell::new(Vec::new()) });

/// The SMs that a context has.
#[derive(Clone)]
pub struct Place {
    pub sms: Vec<u32>,
    pub largest_cluster: u32,
}

#[derive(Clone)]
pub struct Stream {
    pub place: Place,
    pub context: usize,
    pub busy_until: Instant,
    /// The card's clock as this stream's kernels read it. It stands still while the stream is idle,
    /// so that a slow host does not spoil what is timed by it.
    pub clock: u64,
}

#[derive(Clone)]
pub struct Function {
    pub name: String,
    pub registers: u32,
}

pub enum Object {
    Stream(Stream),
    Event { context: usize, reached: Instant },
    Module(String),
    Function(Function),
    Description(Place),
    Green(Place),
    Host(#[allow(dead_code, reason = "the caller uses it through a pointer")] Vec<u64>),
}

pub struct Allocation {
    pub size: u64,
    pub bytes: Vec<u8>,
    /// How many of its 16-byte words hold the pattern.
    pub patterned: u64,
}

pub struct State {
    pub card: Card,
    pub objects: BTreeMap<usize, Object>,
    pub allocations: BTreeMap<u64, Allocation>,
    /// Once set, every call returns it.
    pub sticky: Option<i32>,
    pub retains: u32,
    pub tenant_kernels: u64,
    next: usize,
    calls: BTreeMap<&'static str, u64>,
}

static STATE: LazyLock<Mutex<State>> = LazyLock::new(|| {
    Mutex::new(State {
        card: Card::from_environment(),
        objects: BTreeMap::new(),
        allocations: BTreeMap::new(),
        sticky: None,
        retains: 0,
        tenant_kernels: 0,
        next: PRIMARY,
        calls: BTreeMap::new(),
    })
});

/// Runs the body of the function `name`, unless it is to fail.
pub fn serve(name: &'static str, body: impl FnOnce(&mut State) -> Outcome) -> i32 {
    static FAIL: LazyLock<String> = LazyLock::new(|| std::env::var("STUB_FAIL").unwrap_or_default());
    let state = &mut *STATE.lock().unwrap();
    if FAIL.starts_with(name)
        && let [_, code, nth] = FAIL.split(':').collect::<Vec<_>>()[..]
    {
        let count = *state.calls.entry(name).and_modify(|count| *count += 1).or_insert(1);
        let first: u64 = nth.trim_end_matches('+').parse().unwrap();
        if count == first || count > first && nth.ends_with('+') {
            return code.parse().unwrap();
        }
    }
    let needs_context =
        !["cuInit", "cuDriver", "cuDevice", "cuCtxSet"].iter().any(|start| name.starts_with(start));
    if needs_context && (current().is_none() || state.retains == 0) {
        return INVALID_CONTEXT;
    }
    state.sticky.or_else(|| body(state).err()).unwrap_or(0)
}

pub fn current() -> Option<usize> {
    CURRENT.with_borrow(|stack| stack.last().copied())
}

pub fn ready(at: Instant) -> Outcome {
    if Instant::now() >= at { Ok(()) } else { Err(NOT_READY) }
}

impl Stream {
    /// Adds work, and returns when it starts by the card's clock.
    pub fn occupy(&mut self, nanoseconds: f64) -> u64 {
        self.busy_until = self.busy_until.max(Instant::now()) + Duration::from_nanos(nanoseconds as u64);
        self.clock += nanoseconds as u64;
        self.clock - nanoseconds as u64
    }
}

impl State {
    pub fn add(&mut self, object: Object) -> usize {
        self.next += 1;
        self.objects.insert(self.next, object);
        self.next
    }

    pub fn remove(&mut self, handle: usize) -> Outcome {
        self.objects.remove(&handle).map(drop).ok_or(INVALID_HANDLE)
    }

    pub fn stream(&mut self, handle: usize) -> Outcome<&mut Stream> {
        match self.objects.get_mut(&handle) {
            Some(Object::Stream(stream)) => Ok(stream),
            _ => Err(INVALID_HANDLE),
        }
    }

    pub fn function(&self, handle: usize) -> Outcome<Function> {
        match self.objects.get(&handle) {
            Some(Object::Function(function)) => Ok(function.clone()),
            _ => Err(INVALID_HANDLE),
        }
    }

    /// A stream on the SMs of `on`, whose events must be made in `context`.
    pub fn add_stream(&mut self, on: usize, context: usize) -> Outcome<usize> {
        let place = match self.objects.get(&on) {
            Some(Object::Green(place)) => place.clone(),
            _ if on == PRIMARY => Place { sms: (0..self.card.sms()).collect(), largest_cluster: 16 },
            _ => return Err(INVALID_CONTEXT),
        };
        Ok(self.add(Object::Stream(Stream { place, context, busy_until: Instant::now(), clock: 1 })))
    }

    pub fn free_memory(&self) -> u64 {
        let used: u64 = self
            .allocations
            .values()
            .map(|held| held.size)
            .filter(|&size| size >= PAGE / 2)
            .map(|size| size.next_multiple_of(PAGE))
            .sum();
        self.card.memory - CONTEXT_BYTES - used
    }

    pub fn allocate(&mut self, size: u64) -> Outcome<u64> {
        if size == 0 {
            return Err(INVALID_VALUE);
        }
        if size.checked_next_multiple_of(PAGE).is_none_or(|size| size > self.free_memory()) {
            return Err(OUT_OF_MEMORY);
        }
        self.next += 1;
        let (address, bytes) =
            ((self.next as u64) << 40, vec![0; if size <= BACKED { size as usize } else { 0 }]);
        self.allocations.insert(address, Allocation { size, bytes, patterned: 0 });
        Ok(address)
    }

    /// The allocation that holds so many bytes from `address`.
    pub fn allocation(&mut self, address: u64, size: u64) -> Outcome<&mut Allocation> {
        let offset = address % (1 << 40);
        self.allocations
            .get_mut(&(address - offset))
            .filter(|held| offset + size <= held.size)
            .ok_or(ILLEGAL_ADDRESS)
    }

    pub fn bytes(&mut self, address: u64, size: usize) -> Outcome<&mut [u8]> {
        let offset = (address % (1 << 40)) as usize;
        self.allocation(address, size as u64)?.bytes.get_mut(offset..offset + size).ok_or(INVALID_VALUE)
    }

    /// Changes the 64-bit field at that index from `address`.
    pub fn update(&mut self, address: u64, index: u64, change: impl FnOnce(u64) -> u64) -> Outcome {
        let bytes = self.bytes(address + 8 * index, 8)?;
        let value = change(u64::from_ne_bytes((*bytes).try_into().unwrap()));
        bytes.copy_from_slice(&value.to_ne_bytes());
        Ok(())
    }
}
