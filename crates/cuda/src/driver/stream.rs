//! Streams. Nothing here waits for the card without a time limit.

use std::ffi::c_void;
use std::sync::Arc;

use cotenant_core::{Bytes, Nanos, SmCount};

use super::checked::call;
use super::raw::Handle;
use super::{Buffer, Device, DriverError, Function, Geometry, GreenContext, HostBuffer};
use crate::clock::{Clock, Patience};

const NON_BLOCKING: u32 = 1;

/// A queue of work on the whole card or on a partition.
pub struct Stream {
    device: Arc<Device>,
    pub(super) handle: Handle,
    partition: Option<Arc<GreenContext>>,
}

impl Stream {
    /// Level zero is the lowest priority; levels past the card's highest count as that.
    pub fn new(
        device: &Arc<Device>,
        partition: Option<&Arc<GreenContext>>,
        level: u32,
    ) -> Result<Self, DriverError> {
        let (lowest, highest) = device.limits.priorities;
        let priority = lowest.saturating_sub_unsigned(level).max(highest);
        let mut handle = Handle::default();
        match partition {
            Some(context) => handle = context.create_stream(NON_BLOCKING, priority)?,
            // SAFETY: the pointer is to a local.
            None => unsafe {
                call!(device.enter()?, cuStreamCreateWithPriority(&mut handle, NON_BLOCKING, priority))?
            },
        }
        Ok(Self { device: device.clone(), handle, partition: partition.cloned() })
    }

    /// The SMs that its kernels run on.
    pub fn sms(&self) -> SmCount {
        self.partition.as_ref().map_or(self.device.limits.sms, |context| context.sms)
    }

    /// Queues a kernel.
    ///
    /// # Safety
    /// `parameters` must point at values of the types that the kernel declares, and the kernel must
    /// write no host memory that Rust reads as anything but atomics.
    pub unsafe fn launch(
        &self,
        function: &Function,
        geometry: &Geometry,
        parameters: &mut [*mut c_void],
    ) -> Result<(), DriverError> {
        let api = self.device.enter()?;
        geometry.with_config(self.handle, |config| {
            // SAFETY: the caller vouches for the parameters, which the driver copies before it returns.
            unsafe {
                call!(
                    api,
                    cuLaunchKernelEx(config, function.handle, parameters.as_mut_ptr(), std::ptr::null_mut())
                )
            }
        })
    }

    /// A marker that this stream can take.
    pub fn marker(&self) -> Result<Marker, DriverError> {
        const DISABLE_TIMING: u32 = 2;
        let (api, mut handle) = (self.device.enter()?, Handle::default());
        // SAFETY: the pointer is to a local.
        let mut create = || unsafe { call!(api, cuEventCreate(&mut handle, DISABLE_TIMING)) };
        match self.partition.as_ref().filter(|_| !self.device.has_green_streams()) {
            Some(context) => context.within(create)?,
            None => create()?,
        }
        Ok(Marker { device: self.device.clone(), handle, _partition: self.partition.clone() })
    }

    /// Puts `marker` after all that is queued.
    pub fn mark(&self, marker: &Marker) -> Result<(), DriverError> {
        // SAFETY: both are alive.
        unsafe { call!(self.device.enter()?, cuEventRecord(marker.handle, self.handle)) }
    }

    /// Queues setting every byte of `buffer`.
    pub fn set(&self, buffer: &Buffer, byte: u8) -> Result<(), DriverError> {
        let (api, size) = (self.device.enter()?, buffer.size().0 as usize);
        // SAFETY: the range is the buffer's own.
        unsafe { call!(api, cuMemsetD8Async(buffer.address(), byte, size, self.handle)) }
    }

    /// Queues a copy over the host link, of `bytes` or as much as both sides hold.
    pub fn copy(
        &self,
        host: &HostBuffer,
        card: &Buffer,
        bytes: Bytes,
        to_host: bool,
    ) -> Result<(), DriverError> {
        let (api, size) = (self.device.enter()?, bytes.min(host.size).min(card.size()).0 as usize);
        // SAFETY: both sides hold `size` bytes, and the host's is only ever read as atomics.
        unsafe {
            match to_host {
                true => {
                    call!(api, cuMemcpyDtoHAsync_v2(host.host as *mut _, card.address(), size, self.handle))
                }
                false => {
                    call!(api, cuMemcpyHtoDAsync_v2(card.address(), host.host as *const _, size, self.handle))
                }
            }
        }
    }

    /// Whether all its work has ended. A kernel's fault shows here as an error.
    fn is_idle(&self) -> Result<bool, DriverError> {
        // SAFETY: the stream is alive.
        is_ready(unsafe { call!(self.device.enter()?, cuStreamQuery(self.handle)) })
    }

    /// Waits for its work, which should take about `expected`.
    pub fn drain(&self, expected: Nanos) -> Result<(), DriverError> {
        poll(&self.device, expected, || self.is_idle())
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: the stream was created here, and its partition is dropped only after this.
        self.device.release(|api| unsafe { call!(api, cuStreamDestroy_v2(self.handle)) });
    }
}

/// A point in a stream: an event without timing. Between two kernels one costs the card about 0.1 us,
/// where a write to a flag in host memory costs 2.3 us (H200).
pub struct Marker {
    device: Arc<Device>,
    handle: Handle,
    _partition: Option<Arc<GreenContext>>,
}

impl Marker {
    /// Whether all that was before it has ended. A kernel's fault shows here as an error.
    pub fn is_reached(&self) -> Result<bool, DriverError> {
        // SAFETY: the event is alive.
        is_ready(unsafe { call!(self.device.enter()?, cuEventQuery(self.handle)) })
    }

    /// Waits until it is reached, which should take about `expected`.
    pub fn wait(&self, expected: Nanos) -> Result<(), DriverError> {
        poll(&self.device, expected, || self.is_reached())
    }
}

impl Drop for Marker {
    fn drop(&mut self) {
        // SAFETY: the event was created for this marker alone.
        self.device.release(|api| unsafe { call!(api, cuEventDestroy_v2(self.handle)) });
    }
}

fn is_ready(queried: Result<(), DriverError>) -> Result<bool, DriverError> {
    match queried {
        Ok(()) => Ok(true),
        Err(DriverError::Code { code: DriverError::NOT_READY, .. }) => Ok(false),
        Err(error) => Err(error),
    }
}

fn poll(
    device: &Device,
    expected: Nanos,
    is_done: impl Fn() -> Result<bool, DriverError>,
) -> Result<(), DriverError> {
    let (clock, patience) = (Clock::start(), Patience::with(expected));
    loop {
        // Read first, so that a host that was stopped for a while does not blame the card.
        let waited = clock.now();
        if is_done()? {
            return Ok(());
        }
        if !patience.bide(waited) {
            device.give_up();
            return Err(DriverError::Hung(waited));
        }
    }
}

impl Function {
    /// How many such clusters the stream's SMs hold at once.
    pub fn clusters_at_once(&self, geometry: &Geometry, stream: &Stream) -> Result<u32, DriverError> {
        const INVALID_CLUSTER_SIZE: i32 = 912;
        let (api, mut count) = (self.device.enter()?, 0);
        let asked = Geometry { cooperative: false, ..*geometry }.with_config(stream.handle, |config| {
            // SAFETY: the function and the stream are alive, and the pointers are to locals.
            unsafe { call!(api, cuOccupancyMaxActiveClusters(&mut count, self.handle, config)) }
        });
        match asked {
            Err(DriverError::Code { code: INVALID_CLUSTER_SIZE, .. }) => Ok(0),
            other => other.map(|()| count.unsigned_abs()),
        }
    }
}
