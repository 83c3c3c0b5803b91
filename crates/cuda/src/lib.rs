//! The CUDA backend, its kernels and its calibration probes.
//!
//! A run is prepared in three steps: `draft` turns work into recipes and refuses what cannot run,
//! `plan` sizes and times them on the card, and each tenant gets a `lane`. An `engine` in each
//! process then feeds the lanes. Nothing here knows the simulator.

mod backend;
mod calibrate;
mod clock;
mod draft;
mod driver;
mod engine;
mod hardware;
mod kernels;
mod lane;
mod latency;
mod link;
mod partitions;
mod plan;
mod recipe;
mod residency;
mod sizing;
mod stopwatch;
mod survey;
mod worker;
mod workspace;

pub use backend::CudaGpu;
pub use calibrate::Calibration;
pub use driver::present_card;
pub use worker::worker_entry;
