//! What a process shares with others, and has opened of theirs.

use std::collections::BTreeMap;

use crate::abi::IpcHandle;

#[derive(Default)]
pub struct Shares {
    /// The number in its socket's name, once it listens.
    pub socket: Option<u64>,
    /// The handle of each allocation that it shares, by address.
    pub given: BTreeMap<u64, IpcHandle>,
    /// The address and the number of openings of each handle.
    pub opened: BTreeMap<IpcHandle, (u64, u32)>,
}
