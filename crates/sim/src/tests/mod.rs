//! Tests through the `Gpu` trait, with no scheduler.

mod cards;
mod continuity;
mod faults;
mod rig;
mod sharing;
mod shortcuts;
