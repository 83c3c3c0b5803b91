//! The card and its primary context.

use std::cell::Cell;
use std::ffi::{CStr, c_int};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use cotenant_core::{Bytes, GpuError, SmCount};
use cotenant_scenario::profile::Present;
use cudarc::driver::sys::CUdevice_attribute as Attribute;

use super::DriverError;
use super::checked::call;
use super::raw::{self, Api, Handle};

/// What the driver says of the card.
#[derive(Clone, Debug, Default)]
pub struct Limits {
    pub name: String,
    /// As in "sm86".
    pub architecture: u32,
    /// The newest CUDA release that the driver supports, as in 12040.
    pub cuda_version: u32,
    pub sms: SmCount,
    pub threads_per_sm: u32,
    pub blocks_per_sm: u32,
    pub registers_per_sm: u32,
    pub shared_memory_per_block: Bytes,
    pub shared_memory_per_sm: Bytes,
    pub l2: Bytes,
    pub memory: Bytes,
    pub clusters: bool,
    /// The highest SM clock, in cycles a second.
    pub clock: f64,
    /// What the memory's clock and width allow, in bytes a second.
    pub peak_bandwidth: f64,
    /// Stream priorities, from the lowest to the highest; the numbers fall.
    pub priorities: (i32, i32),
}

impl Limits {
    /// All but the priorities, which need a context.
    fn read(api: &Api, ordinal: c_int) -> Result<Self, DriverError> {
        let (mut name, mut version, mut memory) = ([0u8; 256], 0, 0);
        // SAFETY: the pointers are to locals, and the name's length is given.
        unsafe {
            call!(api, cuDeviceGetName(name.as_mut_ptr().cast(), 255, ordinal))?;
            call!(api, cuDriverGetVersion(&mut version))?;
            call!(api, cuDeviceTotalMem_v2(&mut memory, ordinal))?;
        }
        let get = |attribute: Attribute| {
            let mut value = 0;
            // SAFETY: the pointer is to a local.
            unsafe { call!(api, cuDeviceGetAttribute(&mut value, attribute as c_int, ordinal)) }
                .map(|()| value.unsigned_abs())
        };
        let bytes = |attribute| get(attribute).map(|value| Bytes(value.into()));
        let hint = |attribute| get(attribute).map_or(0.0, f64::from);
        let hertz = |attribute| hint(attribute) * 1e3;
        let bus_bytes = hint(Attribute::CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH) / 8.0;
        Ok(Self {
            name: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned(),
            architecture: get(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)? * 10
                + get(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
            cuda_version: version.unsigned_abs(),
            sms: SmCount(get(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?),
            threads_per_sm: get(Attribute::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR)?,
            blocks_per_sm: get(Attribute::CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR)?,
            registers_per_sm: get(Attribute::CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR)?,
            shared_memory_per_block: bytes(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?,
            shared_memory_per_sm: bytes(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR)?,
            l2: bytes(Attribute::CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)?,
            memory: Bytes(memory as u64),
            clusters: get(Attribute::CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH).is_ok_and(|flag| flag != 0),
            // These two are only first guesses, so a driver that reports nothing does no harm.
            clock: hertz(Attribute::CU_DEVICE_ATTRIBUTE_CLOCK_RATE).max(1e9),
            peak_bandwidth: (2.0 * bus_bytes * hertz(Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE))
                .max(1e11),
            priorities: (0, 0),
        })
    }

    /// The `device` that a scenario would name for this card.
    pub fn device(&self) -> String {
        let Self { ref name, architecture, sms, memory, .. } = *self;
        Present { name, architecture, sms, memory, mhz: self.clock / 1e6, gb_s: self.peak_bandwidth / 1e9 }
            .device()
    }

    /// The first release with green contexts. It joins no groups and has no fine splits.
    pub fn is_cuda_12_4(&self) -> bool {
        self.cuda_version < 12050
    }

    /// Single-precision multiply-adds that an SM starts in a cycle.
    pub fn lanes(&self) -> u32 {
        if self.architecture == 80 { 64 } else { 128 }
    }
}

fn first_card(api: &Api) -> Result<c_int, DriverError> {
    let mut ordinal = 0;
    // SAFETY: the pointer is to a local.
    unsafe {
        call!(api, cuInit(0))?;
        call!(api, cuDeviceGet(&mut ordinal, 0))?;
    }
    Ok(ordinal)
}

/// The name of the first visible card, and the `device` for it. This makes no context, so it takes no VRAM.
pub fn present_card() -> Option<(String, String)> {
    let api = raw::api()?;
    let limits = first_card(api).and_then(|ordinal| Limits::read(api, ordinal)).ok()?;
    Some((limits.name.clone(), limits.device()))
}

/// Whether the card has stopped answering. Every hold in a process is on the same context.
static WEDGED: AtomicBool = AtomicBool::new(false);

/// A hold on the first card's primary context.
pub struct Device {
    pub limits: Limits,
    pub(super) api: &'static Api,
    pub(super) ordinal: c_int,
    context: Handle,
    serial: u64,
    as_12_4: AtomicBool,
}

impl Device {
    pub fn open() -> Result<Arc<Self>, GpuError> {
        let unavailable = |reason: String| GpuError::Unavailable(reason);
        if WEDGED.load(Ordering::Relaxed) {
            return Err(unavailable("the card hung in an earlier run".into()));
        }
        let api = raw::api()
            .ok_or_else(|| unavailable("no NVIDIA driver was found (libcuda.so.1 did not load)".into()))?;
        if let Some(symbol) = api.missing() {
            return Err(unavailable(format!(
                "{}; CUDA 12.4 needs 550 or later",
                DriverError::Missing(symbol)
            )));
        }
        let device =
            Self::retain(api).map_err(|error| unavailable(format!("no usable NVIDIA card: {error}")))?;
        let Limits { name, architecture, cuda_version, .. } = &device.limits;
        if *architecture < 80 {
            return Err(unavailable(format!(
                "the {name} is sm{architecture}, and the kernels need sm80 or later"
            )));
        }
        if *cuda_version < 12040 {
            let (major, minor) = (cuda_version / 1000, cuda_version % 1000 / 10);
            return Err(unavailable(format!(
                "the NVIDIA driver is too old: it supports CUDA {major}.{minor}; CUDA 12.4 needs 550 or later"
            )));
        }
        Ok(Arc::new(device))
    }

    fn retain(api: &'static Api) -> Result<Self, DriverError> {
        static OPENED: AtomicU64 = AtomicU64::new(1);
        let (ordinal, mut context) = (first_card(api)?, Handle::default());
        let limits = Limits::read(api, ordinal)?;
        // SAFETY: the pointer is to a local.
        unsafe { call!(api, cuDevicePrimaryCtxRetain(&mut context, ordinal))? };
        let serial = OPENED.fetch_add(1, Ordering::Relaxed);
        let mut device = Self { limits, api, ordinal, context, serial, as_12_4: false.into() };
        let (api, (lowest, highest)) = (device.enter()?, &mut device.limits.priorities);
        // SAFETY: the pointers are to fields of a local.
        unsafe { call!(api, cuCtxGetStreamPriorityRange(lowest, highest))? };
        Ok(device)
    }

    /// Makes the context current on this thread.
    pub(super) fn enter(&self) -> Result<&'static Api, DriverError> {
        thread_local!(static CURRENT: Cell<u64> = const { Cell::new(0) });
        if CURRENT.get() != self.serial {
            // SAFETY: the context is retained while `self` lives.
            unsafe { call!(self.api, cuCtxSetCurrent(self.context))? };
            CURRENT.set(self.serial);
        }
        Ok(self.api)
    }

    /// Makes partitions' streams as CUDA 12.4 must, whatever the driver has, or stops doing so.
    pub fn act_as_12_4(&self, on: bool) {
        self.as_12_4.store(on, Ordering::Relaxed);
    }

    pub(super) fn has_green_streams(&self) -> bool {
        self.api.cuGreenCtxStreamCreate.is_some() && !self.as_12_4.load(Ordering::Relaxed)
    }

    /// The memory that is free, and all of it.
    pub fn memory(&self) -> Result<(Bytes, Bytes), DriverError> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: the pointers are to locals.
        unsafe { call!(self.enter()?, cuMemGetInfo_v2(&mut free, &mut total))? };
        Ok((Bytes(free as u64), Bytes(total as u64)))
    }

    /// Records that the card has stopped answering. From then on owners leak what they hold, since
    /// freeing it would wait for the card; the driver reclaims it when the process ends.
    pub fn give_up(&self) {
        WEDGED.store(true, Ordering::Relaxed);
    }

    pub fn is_wedged(&self) -> bool {
        WEDGED.load(Ordering::Relaxed)
    }

    /// Frees something from a `Drop`, where an error has nowhere to go.
    pub(super) fn release(&self, free: impl FnOnce(&Api) -> Result<(), DriverError>) {
        if !self.is_wedged() {
            self.enter().and_then(free).ok();
        }
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        // SAFETY: this undoes the one retain, and every child held an `Arc` of the device.
        self.release(|api| unsafe { call!(api, cuDevicePrimaryCtxRelease_v2(self.ordinal)) });
    }
}
