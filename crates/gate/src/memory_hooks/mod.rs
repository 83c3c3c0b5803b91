//! What stands in for the driver's calls about memory.

mod allocations;
mod contexts;
mod sharing;
mod uses;

use crate::abi::{Code, SUCCESS};
use crate::family::Family;
use crate::memory::Outcome;

pub static FAMILIES: [&[&Family]; 4] =
    [allocations::FAMILIES, contexts::FAMILIES, sharing::FAMILIES, uses::FAMILIES];

/// Hands the program what the gate has made in the driver's place.
///
/// # Safety
/// The driver could write there.
unsafe fn deliver<T>(outcome: Outcome<T>, place: *mut T) -> Code {
    // SAFETY: the caller's promise.
    outcome.map(|value| unsafe { place.write(value) }).err().unwrap_or(SUCCESS)
}
