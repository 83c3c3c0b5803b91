//! Predicts how workloads will share one NVIDIA GPU, then makes them share it that way.

mod cli;
mod examples;
pub mod live;

#[doc(hidden)]
pub use cli::main as command_line;
pub use cotenant_cuda::worker_entry;
