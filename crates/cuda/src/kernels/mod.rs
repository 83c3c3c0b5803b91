//! The kernels: loaded when first needed, and launched through functions that know their parameters.

#![allow(unsafe_code, reason = "launching a kernel is unsafe")]

pub mod abi;
mod source;

use std::collections::BTreeMap;
use std::ffi::CString;
use std::sync::{Arc, Mutex, PoisonError};

use cotenant_core::Nanos;
pub use source::{Entry, LEAST_REGISTERS, allotted};

use crate::driver::{Buffer, Device, DriverError, Function, Geometry, Stream};

/// The kernels that have been loaded on a card.
pub struct Kernels {
    device: Arc<Device>,
    loaded: Mutex<BTreeMap<(&'static str, u32), Arc<Function>>>,
}

/// Launches a kernel with the given values as its parameters.
macro_rules! launch {
    ($stream:expr, $function:expr, $geometry:expr, $($value:ident),*) => {
        $stream.launch($function, $geometry, &mut [$((&raw const $value).cast_mut().cast()),*])
    };
}

impl Kernels {
    pub fn new(device: &Arc<Device>) -> Self {
        Self { device: device.clone(), loaded: Mutex::default() }
    }

    pub fn get(&self, entry: Entry, registers: u32) -> Result<Arc<Function>, DriverError> {
        let key = (entry.name, allotted(registers));
        let mut loaded = self.loaded.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(function) = loaded.get(&key) {
            return Ok(function.clone());
        }
        let text = |text: &str| CString::new(text).expect("PTX and its names hold no NUL");
        let function = Arc::new(Function::load(&self.device, &text(&entry.ptx(key.1)), &text(entry.name))?);
        loaded.insert(key, function.clone());
        Ok(function)
    }

    fn probe(&self, entry: Entry) -> Result<Arc<Function>, DriverError> {
        self.get(entry, LEAST_REGISTERS)
    }

    fn sweep(&self) -> Geometry {
        Geometry::plain(self.device.limits.sms.0 * 8, 256)
    }

    /// Writes the pattern over `source`.
    pub fn fill(&self, stream: &Stream, source: &Buffer) -> Result<(), DriverError> {
        let (address, words) = (source.address(), (source.size().0 / abi::WORD) as u32);
        // SAFETY: `fill(uint4*, u32)` writes that many words of the buffer.
        unsafe { launch!(stream, &*self.probe(Entry::FILL)?, &self.sweep(), address, words) }
    }

    /// Counts into `ledger` the words of `target` that hold the pattern, and those that are neither that nor blank.
    pub fn verify(&self, stream: &Stream, target: &Buffer, ledger: &Buffer) -> Result<(), DriverError> {
        let (address, words, ledger) =
            (target.address(), (target.size().0 / abi::WORD) as u32, ledger.address());
        // SAFETY: `verify(const uint4*, u32, Ledger*)` touches only the card's memory.
        unsafe { launch!(stream, &*self.probe(Entry::VERIFY)?, &self.sweep(), address, words, ledger) }
    }

    /// Keeps each block for `duration`. `reports` needs four fields for each block.
    pub fn linger(
        &self,
        stream: &Stream,
        geometry: &Geometry,
        duration: Nanos,
        reports: Option<&Buffer>,
    ) -> Result<(), DriverError> {
        let (address, duration) = (reports.map_or(0, Buffer::address), duration.0);
        // SAFETY: `linger(u64*, u64)` touches only the card's memory.
        unsafe { launch!(stream, &*self.probe(Entry::LINGER)?, geometry, address, duration) }
    }

    /// Watches for `duration` for the times at which another process has the card.
    pub fn absences(&self, stream: &Stream, duration: Nanos, reports: &Buffer) -> Result<(), DriverError> {
        let (address, capacity) = (reports.address(), (reports.size().0 / 16 - 1) as u32);
        let (duration, threshold) = (duration.0, Nanos::micros(50).0);
        let (function, one) = (self.probe(Entry::ABSENCES)?, Geometry::plain(1, 1));
        // SAFETY: `absences(u64*, u32, u64, u64)` writes one field, then two for each of `capacity`.
        unsafe { launch!(stream, &function, &one, address, capacity, duration, threshold) }
    }

    /// Runs Hopper's warpgroup matrix products on every SM of the stream.
    pub fn heavy(&self, stream: &Stream, rounds: u32) -> Result<(), DriverError> {
        let shared_memory = cotenant_core::Bytes::kib(64);
        let (geometry, sink) = (Geometry { shared_memory, ..Geometry::plain(stream.sms().0 * 2, 256) }, 0u64);
        // SAFETY: `heavy(float*, u32)` writes nothing when its pointer is null.
        unsafe { launch!(stream, &*self.probe(Entry::HEAVY)?, &geometry, sink, rounds) }
    }
}

/// Launches a tenant kernel: one of [`Entry::work`] or [`Entry::tiles`].
pub fn launch_tenant(
    stream: &Stream,
    function: &Function,
    geometry: &Geometry,
    arguments: abi::Arguments,
) -> Result<(), DriverError> {
    // SAFETY: these kernels take one `Arguments`, and touch only the card's memory.
    unsafe { launch!(stream, function, geometry, arguments) }
}
