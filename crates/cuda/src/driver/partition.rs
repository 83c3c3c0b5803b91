//! Splits of the card's SMs, and the green contexts made from them.

use std::sync::Arc;

use cotenant_core::{SmCount, SplitMode};
use cudarc::driver::sys::{CUdevResource, CUdevResourceType};

use super::checked::call;
use super::raw::Handle;
use super::{Device, DriverError};

const SM_RESOURCE: u32 = CUdevResourceType::CU_DEV_RESOURCE_TYPE_SM as u32;

/// SMs cut into equal groups and a remainder. Two splits of the same SMs overlap.
pub struct Split {
    device: Arc<Device>,
    /// The context whose SMs these are, unless they are the whole card's.
    source: Option<Arc<GreenContext>>,
    groups: Vec<CUdevResource>,
    remainder: CUdevResource,
}

fn no_resource() -> CUdevResource {
    // SAFETY: all zeros is the invalid resource, which has no SMs.
    unsafe { std::mem::zeroed() }
}

fn sms_of(resource: &CUdevResource) -> SmCount {
    // SAFETY: every member of the union is plain integers, and all of it is initialised.
    SmCount(unsafe { resource.__bindgen_anon_1.sm.smCount })
}

impl Split {
    /// Up to `count` groups of at least `least` SMs, out of `source` or the whole card.
    pub fn new(
        device: &Arc<Device>,
        source: Option<Arc<GreenContext>>,
        mode: SplitMode,
        least: SmCount,
        mut count: u32,
    ) -> Result<Self, DriverError> {
        let api = device.enter()?;
        let ignore_coscheduling = u32::from(mode == SplitMode::Fine && !device.limits.is_cuda_12_4());
        let (mut whole, mut remainder) = (no_resource(), no_resource());
        let mut groups = vec![no_resource(); count as usize];
        // SAFETY: `source` is alive, `groups` has room for `count` resources, and the other pointers are to locals.
        unsafe {
            match &source {
                Some(source) => call!(api, cuGreenCtxGetDevResource(source.handle, &mut whole, SM_RESOURCE)),
                None => call!(api, cuDeviceGetDevResource(device.ordinal, &mut whole, SM_RESOURCE)),
            }?;
            let into = groups.as_mut_ptr();
            call!(
                api,
                cuDevSmResourceSplitByCount(
                    into,
                    &mut count,
                    &whole,
                    &mut remainder,
                    ignore_coscheduling,
                    least.0
                )
            )?;
        }
        groups.truncate(count as usize);
        Ok(Self { device: device.clone(), source, groups, remainder })
    }

    pub fn groups(&self) -> usize {
        self.groups.len()
    }

    pub fn group_size(&self) -> SmCount {
        self.groups.first().map(sms_of).unwrap_or_default()
    }

    pub fn remainder(&self) -> SmCount {
        sms_of(&self.remainder)
    }

    /// A context on a run of the groups, and perhaps the remainder.
    pub fn context(
        &self,
        groups: std::ops::Range<usize>,
        remainder: bool,
    ) -> Result<Arc<GreenContext>, DriverError> {
        const DEFAULT_STREAM: u32 = 1;
        let too_few =
            DriverError::Code { call: "cuDevSmResourceSplitByCount", code: DriverError::NO_SUCH_SPLIT };
        let mut parts = self.groups.get(groups).ok_or(too_few)?.to_vec();
        parts.extend((remainder && !self.remainder().is_zero()).then_some(self.remainder));
        let (api, mut description, mut handle) = (self.device.enter()?, Handle::default(), Handle::default());
        // SAFETY: `parts` holds that many resources of one split, and the other pointers are to locals.
        unsafe {
            call!(api, cuDevResourceGenerateDesc(&mut description, parts.as_mut_ptr(), parts.len() as u32))?;
            call!(api, cuGreenCtxCreate(&mut handle, description, self.device.ordinal, DEFAULT_STREAM))?;
        }
        let sms = parts.iter().map(sms_of).sum();
        Ok(Arc::new(GreenContext { device: self.device.clone(), handle, sms, _source: self.source.clone() }))
    }
}

/// A context whose streams run on some of the SMs. It shares memory and modules with the primary one.
pub struct GreenContext {
    pub(super) device: Arc<Device>,
    handle: Handle,
    pub sms: SmCount,
    _source: Option<Arc<GreenContext>>,
}

impl GreenContext {
    pub(super) fn create_stream(&self, flags: u32, priority: i32) -> Result<Handle, DriverError> {
        let (api, mut stream) = (self.device.enter()?, Handle::default());
        if self.device.has_green_streams() {
            // SAFETY: the context is alive, and the pointer is to a local.
            unsafe { call!(api, cuGreenCtxStreamCreate(&mut stream, self.handle, flags, priority))? };
        } else {
            // SAFETY: the pointer is to a local.
            self.within(|| unsafe { call!(api, cuStreamCreateWithPriority(&mut stream, flags, priority)) })?;
        }
        Ok(stream)
    }

    /// Calls `make` with this context current. In CUDA 12.4 nothing else ties a stream or an event to it.
    pub(super) fn within(&self, make: impl FnOnce() -> Result<(), DriverError>) -> Result<(), DriverError> {
        let (api, mut context) = (self.device.enter()?, Handle::default());
        // SAFETY: the context is alive, the pointers are to a local, and what is pushed is popped.
        unsafe {
            call!(api, cuCtxFromGreenCtx(&mut context, self.handle))?;
            call!(api, cuCtxPushCurrent_v2(context))?;
            let made = make();
            call!(api, cuCtxPopCurrent_v2(&mut context)).and(made)
        }
    }
}

impl Drop for GreenContext {
    fn drop(&mut self) {
        // SAFETY: each of its streams held an `Arc` of it.
        self.device.release(|api| unsafe { call!(api, cuGreenCtxDestroy(self.handle)) });
    }
}
