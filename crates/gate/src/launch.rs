//! What a hook was called with.

use std::sync::Arc;

use cotenant_meter::Key;

use crate::abi::{Handle, Shape};
use crate::graphs::Graph;

pub enum Work {
    Kernel(Handle, Shape),
    Graph(Arc<Graph>),
    Part(Key),
    Transfer(Transfer, u64),
}

/// What is done with so many bytes. The last two are seen only in a recording.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transfer {
    ToCard,
    ToHost,
    Within,
    Fill,
}

pub struct Launch {
    pub stream: Handle,
    pub work: Work,
}
