//! The `Gpu` trait, the scheduler, the VRAM governor and the drive loop.
//!
//! Nothing here does I/O, reads a clock, draws a random number or knows which backend runs.

pub mod analysis;
mod cutting;
mod drive;
mod governor;
mod gpu;
mod lane;
mod log;
pub mod policy;
mod protocol;
mod ranking;
mod scheduler;
mod terms;
mod units;
mod work;

pub use cutting::{Launch, PieceMap};
pub use drive::drive;
pub use governor::{Governor, Holding, Residency};
pub use gpu::{Allotment, Card, Findings, Gpu, GpuError, Setup, Sms, SplitMode, TenantSetup};
pub use log::{Ending, Header, Observer};
pub use protocol::{
    Command, DropCause, Event, Grant, Ground, Losses, Note, Refusal, ReleaseCause, RequestNews, Step, Wait,
    WaitCause,
};
pub use scheduler::{REVISION, Scheduler};
pub use terms::{Config, PieceRun, Policy, Queue, Rhythm, Terms, Timeouts, Uses, VramConfig, VramTerms};
pub use units::{Bytes, GrantId, JobId, Nanos, Ratio, SmCount, TenantId};
pub use work::{Action, Cut, Demand, Kernel, Math, Op, PeakRates, TileSharing, TracedCard, Workload};
