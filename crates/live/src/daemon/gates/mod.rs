//! Time sharing for real processes: carries reports from the gates' pages to the card, and its orders back.

mod alerts;
mod connection;
mod pages;

pub use self::pages::{Gates, HANDOVER, SLICE};
