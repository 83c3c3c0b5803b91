//! What a hook was called with.

use std::sync::Arc;

use cotenant_meter::Key;

use crate::abi::{Handle, Shape};
use crate::graphs::Graph;

pub enum Work {
    Kernel(Handle, Shape),
    Graph(Arc<Graph>),
    Part(Key),
    Copy { bytes: u64, to_host: bool },
}

pub struct Launch {
    pub stream: Handle,
    pub work: Work,
}
