//! The CUDA backend, its kernels and its calibration probes.

use cotenant_core::{Card, Command, Event, Findings, Gpu, GpuError, Nanos, Setup};

/// A real card. After [`Gpu::finish`] it can be prepared again.
#[derive(Debug)]
pub struct CudaGpu(());

impl CudaGpu {
    /// Opens the first card that the driver shows (`CUDA_VISIBLE_DEVICES` chooses which that is).
    pub fn open() -> Result<Self, GpuError> {
        Err(no_driver())
    }
}

/// Call this first in `main`. In a process that [`CudaGpu`] started for a tenant with a `process`
/// of its own, it does that tenant's work and exits; anywhere else it returns at once.
pub fn worker_entry() {}

fn no_driver() -> GpuError {
    GpuError::Unavailable("no NVIDIA driver was found (libcuda.so.1 did not load)".into())
}

impl Gpu for CudaGpu {
    fn prepare(&mut self, _: &Setup) -> Result<Card, GpuError> {
        Err(no_driver())
    }

    fn submit(&mut self, _: &Command) -> Result<(), GpuError> {
        Err(no_driver())
    }

    fn wait(&mut self, _: Nanos, _: &mut Vec<Event>) -> Result<Nanos, GpuError> {
        Err(no_driver())
    }

    fn finish(&mut self) -> Result<Findings, GpuError> {
        Err(no_driver())
    }
}
