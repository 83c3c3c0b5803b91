//! The daemon's own MPS server, which lets its tenants' kernels run side by side.
//!
//! It lives in a folder beside the socket, and lasts as long as anybody holds that folder's lock or is its client.

mod control;
mod ending;
mod folder;
mod membership;
mod server;

pub use self::control::PROGRAM as CONTROL_PROGRAM;
pub use self::ending::signal_with_care;
pub use self::folder::Folder;
pub use self::membership::Membership;
pub use self::server::{keep_mps, start};
