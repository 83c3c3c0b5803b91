//! Memory on the card, and pinned memory on the host.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use cotenant_core::Bytes;
use cudarc::driver::sys::{CUmemAllocationProp, CUmemAllocationType, CUmemLocationType};

use super::checked::call;
use super::{Device, DriverError};

/// Memory on the card. Making or dropping one holds up every thread's launches, and dropping it
/// also waits for every running kernel.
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

/// Memory on the card that is held but never addressed, as a tenant's footprint is.
pub enum Holding {
    /// Pages with no addresses. Making and releasing them holds up no launch and waits for no kernel.
    Pages(Arc<Device>, u64),
    /// Where the driver or the card lacks virtual memory management.
    Addressed(#[allow(dead_code, reason = "it is only ever dropped")] Buffer),
}

impl Holding {
    pub fn new(device: &Arc<Device>, size: Bytes) -> Result<Self, DriverError> {
        // The driver would call an absurd size invalid.
        if size > device.limits.memory {
            return Err(DriverError::Code { call: "cuMemCreate", code: DriverError::OUT_OF_MEMORY });
        }
        match Self::pages(device, size) {
            Err(error) if error.is_unsupported() => Buffer::new(device, size).map(Self::Addressed),
            made => made,
        }
    }

    fn pages(device: &Arc<Device>, size: Bytes) -> Result<Self, DriverError> {
        let (api, mut page, mut handle) = (device.enter()?, 0, 0);
        api.cuMemRelease.ok_or(DriverError::Missing("cuMemRelease"))?;
        // SAFETY: all zeros is valid for the structure, and the pointers are to locals.
        unsafe {
            let mut kind: CUmemAllocationProp = std::mem::zeroed();
            kind.type_ = CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
            kind.location.type_ = CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE;
            kind.location.id = device.ordinal;
            call!(api, cuMemGetAllocationGranularity(&mut page, &kind, 0))?;
            call!(
                api,
                cuMemCreate(&mut handle, (size.0.max(1) as usize).next_multiple_of(page.max(1)), &kind, 0)
            )?;
        }
        Ok(Self::Pages(device.clone(), handle))
    }
}

impl Drop for Holding {
    fn drop(&mut self) {
        if let Self::Pages(device, handle) = self {
            // SAFETY: the handle came from cuMemCreate, and was never mapped.
            device.release(|api| unsafe { call!(api, cuMemRelease(*handle)) });
        }
    }
}

/// Pinned host memory that the card can copy to and from, seen as 32-bit words.
pub struct HostBuffer {
    device: Arc<Device>,
    pub(super) host: usize,
    pub(super) size: Bytes,
}

impl HostBuffer {
    /// At least `size` bytes, holding whatever the driver left there.
    pub fn new(device: &Arc<Device>, size: Bytes) -> Result<Self, DriverError> {
        let (api, size) = (device.enter()?, Bytes(size.0.max(1).next_multiple_of(8)));
        let mut host = std::ptr::null_mut();
        // SAFETY: the pointer is to a local.
        unsafe { call!(api, cuMemHostAlloc(&mut host, size.0 as usize, 0))? };
        Ok(Self { device: device.clone(), host: host as usize, size })
    }

    /// Takes it out of the CPU's caches, where the processor has an instruction for that.
    pub fn evict(&self) {
        #[cfg(target_arch = "x86_64")]
        for line in (self.host..self.host + self.size.0 as usize).step_by(64) {
            // SAFETY: the line lies in the buffer, and every x86-64 has the instruction.
            unsafe { std::arch::x86_64::_mm_clflush(line as *const u8) };
        }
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
