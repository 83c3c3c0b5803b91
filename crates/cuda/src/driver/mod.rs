//! The driver in three layers: `raw` holds the looked-up functions, `checked` turns their codes
//! into errors, and the other modules hold owners that free what they hold and keep the context alive.

#![allow(unsafe_code, reason = "this module calls the driver")]

mod checked;
mod device;
mod memory;
mod meter;
mod module;
mod partition;
mod raw;
mod stream;

pub use checked::DriverError;
pub use device::{Device, Limits, present_card};
pub use memory::{Buffer, Holding, HostBuffer};
pub use meter::Meter;
pub use module::{Function, Geometry};
pub use partition::{GreenContext, Split};
pub use stream::{Marker, Stream};
