//! Predicts how workloads will share one NVIDIA GPU, then makes them share it that way.
//!
//! A [`Scenario`] describes the tenants of a card. One scheduler runs it on a deterministic simulator or on
//! a real card, and both give the same kind of [`Results`].
//!
//! ```
//! use cotenant::{Backend, Scenario};
//!
//! let scenario = Scenario::example("detector")?; // or Scenario::load("scenario.ron")?
//! let sliced = scenario.run(Backend::Sim)?;
//! let native = scenario.with(&["policy=Native"])?.run(Backend::Sim)?;
//!
//! assert_eq!(sliced.tenant("detector").unwrap().deadline_misses, 0);
//! assert!(native.deadline_misses() > 0);
//! println!("{sliced}"); // the table that `cotenant run` prints
//! # Ok::<(), cotenant::Error>(())
//! ```
//!
//! To run tenants that have a `process` name on [`Backend::Cuda`], call [`worker_entry`] first in `main`.

mod backend;
mod cli;
mod error;
mod examples;
pub mod live;
mod scenario;

pub use backend::Backend;
#[doc(hidden)]
pub use cli::main as command_line;
pub use cotenant_cuda::worker_entry;
pub use cotenant_report::{
    Cause, Comparison, Decision, Delay, Drops, Explanation, LateJob, Latency, Metric, ReadError, Results,
    TenantResults, Verdict, VramAction, VramResults, compare,
};
pub use cotenant_scenario::{Problem, ScenarioError};
pub use error::Error;
pub use scenario::Scenario;
