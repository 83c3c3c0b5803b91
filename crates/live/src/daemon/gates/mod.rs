//! Time sharing for real processes: carries reports from the gates' pages to the card, and its orders back.

mod alerts;
mod connection;
pub mod memory;
mod pages;

pub use self::pages::{Gates, HANDOVER, SLICE};
