//! The two parts of NVIDIA's driver that the daemon uses, loaded at run time.

mod checkpoint;
pub mod devices;
pub mod nvml;
pub mod obstacles;
pub mod suspension;
mod variables;
