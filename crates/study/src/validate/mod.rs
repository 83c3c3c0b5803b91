//! The simulator against a real card: the cases, the card's results, and the errors.

mod errors;
mod measure;
mod reading;
mod saved;
mod suite;
mod summary;
#[cfg(test)]
mod tests;

pub use errors::{Tolerance, Validation};
pub use measure::Bench;
pub use saved::{Saved, SavedError};
pub use suite::{Case, suite};
pub use summary::Validations;
