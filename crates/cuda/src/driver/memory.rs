//! Memory on the card, and pinned memory on the host.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use cotenant_core::Bytes;

use super::checked::call;
use super::{Device, DriverError};

/// Memory on the card. Dropping it waits for every running kernel, so never drop it on the dispatch path.
pub struct Buffer {
    device: Arc<Device>,
    address: u64,
    size: Bytes,
}

impl Buffer {
    pub fn new(device: &Arc<Device>, size: Bytes) -> Result<Self, DriverError> {
        let mut address = 0;
        // SAFETY: the pointer is to a local.
        unsafe { call!(device.enter()?, cuMemAlloc_v2(&mut address, size.0.max(1) as usize))? };
        Ok(Self { device: device.clone(), address, size })
    }

    pub fn address(&self) -> u64 {
        self.address
    }

    pub fn size(&self) -> Bytes {
        self.size
    }

    /// Its first `count` 64-bit words, or as many as it has. Its writers must have been drained.
    pub fn read(&self, count: usize) -> Result<Vec<u64>, DriverError> {
        let mut words = vec![0u64; count.min(self.size.0 as usize / 8)];
        let api = self.device.enter()?;
        // SAFETY: both sides hold that many bytes, and the call returns only when they are copied.
        unsafe { call!(api, cuMemcpyDtoH_v2(words.as_mut_ptr().cast(), self.address, words.len() * 8))? };
        Ok(words)
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: the address came from cuMemAlloc, and the driver waits for kernels that may use it.
        self.device.release(|api| unsafe { call!(api, cuMemFree_v2(self.address)) });
    }
}

/// Pinned host memory that the card can copy to and from, seen as 32-bit words.
pub struct HostBuffer {
    device: Arc<Device>,
    pub(super) host: usize,
    pub(super) size: Bytes,
}

impl HostBuffer {
    /// At least `size` bytes, each word holding `word`.
    pub fn new(device: &Arc<Device>, size: Bytes, word: u32) -> Result<Self, DriverError> {
        let (api, size) = (device.enter()?, Bytes(size.0.max(1).next_multiple_of(8)));
        let mut host = std::ptr::null_mut();
        // SAFETY: the pointer is to a local.
        unsafe { call!(api, cuMemHostAlloc(&mut host, size.0 as usize, 0))? };
        // SAFETY: `host` is a fresh, page-aligned allocation of `size` bytes that nothing else uses yet.
        unsafe { std::slice::from_raw_parts_mut(host.cast::<u32>(), size.0 as usize / 4).fill(word) };
        Ok(Self { device: device.clone(), host: host as usize, size })
    }

    /// A word, as the card last left it.
    pub fn word(&self, index: usize) -> u32 {
        // SAFETY: the memory is aligned, initialised and lives as long as `self`; the card writes whole words.
        let words =
            unsafe { std::slice::from_raw_parts(self.host as *const AtomicU32, self.size.0 as usize / 4) };
        words[index].load(Ordering::Acquire)
    }
}

impl Drop for HostBuffer {
    fn drop(&mut self) {
        // SAFETY: the pointer came from cuMemHostAlloc, and the driver waits for work that may use it.
        self.device.release(|api| unsafe { call!(api, cuMemFreeHost(self.host as *mut _)) });
    }
}
