//! What a hook was called with.

use std::sync::Arc;

use cotenant_meter::Key;

use crate::abi::{Handle, LaunchConfig};
use crate::graphs::Graph;
use crate::memory::Memory;

/// Its pointers are the caller's, and last as long as the call.
#[derive(Clone, Copy)]
pub struct Kernel {
    pub function: Handle,
    pub config: LaunchConfig,
    pub parameters: usize,
    pub extra: usize,
    /// Whether it came by the call for such launches. An attribute can say so too.
    pub is_cooperative: bool,
    /// Finds the memory whose door the call is inside.
    pub memory: fn() -> &'static Memory,
}

pub enum Work<'a> {
    Kernel(&'a Kernel),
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

pub struct Launch<'a> {
    pub stream: Handle,
    pub work: Work<'a>,
}
