//! What a worker is asked, and what it answers.

use cotenant_core::{Command, Event, GpuError, Nanos, Sms, SplitMode, TenantId};
use serde::{Deserialize, Serialize};

use crate::plan::Plan;

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Answered by `Ready`. Every tenant's request for SMs is here, so that all processes cut the card alike.
    Prepare {
        plans: Vec<Plan>,
        requests: Vec<Sms>,
        split: SplitMode,
    },
    Submit(Command),
    /// Answered by `Finished`.
    Finish,
    /// Keeps the card busy for so long, and is answered by `Ready` once that has begun.
    Occupy(Nanos),
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    /// Also sent unasked, once the context is made.
    Ready,
    Event(Event),
    Finished(Vec<(TenantId, Vec<u32>)>),
    Failed(GpuError),
}
