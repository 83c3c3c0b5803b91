//! What the daemon and its clients need of Linux.

pub mod container;
pub mod host_memory;
pub mod mark;
pub mod process;
pub mod process_tree;
pub mod rooted;
pub mod shared_page;
pub mod socket;
