//! What stays open between runs.

use std::sync::Arc;

use cotenant_core::GpuError;

use crate::driver::{Device, Limits, Stream};
use crate::kernels::Kernels;

/// An open card with its kernels.
pub struct Hardware {
    pub device: Arc<Device>,
    pub kernels: Kernels,
    /// On the whole card, for all that is not a tenant's run.
    pub stream: Stream,
}

impl Hardware {
    pub fn open() -> Result<Arc<Self>, GpuError> {
        let device = Device::open()?;
        let stream = Stream::new(&device, None, 0)?;
        Ok(Arc::new(Self { kernels: Kernels::new(&device), stream, device }))
    }

    pub fn limits(&self) -> &Limits {
        &self.device.limits
    }
}
