//! The driver's types, as cuda.h declares them.

/// A `CUresult`.
pub type Code = i32;
/// One of the driver's opaque pointers. Those that the gate handles come from the driver, or from a program
/// that is giving them to the driver.
pub type Handle = usize;

pub const SUCCESS: Code = 0;
pub const NOT_FOUND: Code = 500;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[repr(C)]
pub struct Shape {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared: u32,
}

impl Shape {
    pub fn threads(&self) -> u64 {
        // The driver refuses any sides whose product wraps.
        let volume = |sides: [u32; 3]| sides.into_iter().map(u64::from).fold(1, u64::wrapping_mul);
        volume(self.grid).saturating_mul(volume(self.block))
    }
}

/// The start of a `CUlaunchConfig`.
#[repr(C)]
pub struct LaunchConfig {
    pub shape: Shape,
    pub stream: Handle,
}

/// A `CUDA_KERNEL_NODE_PARAMS_v2`.
#[derive(Default)]
#[repr(C)]
pub struct NodeParameters {
    pub function: Handle,
    pub shape: Shape,
    arguments: [usize; 2],
    pub kernel: Handle,
    context: Handle,
}
