//! The simulator against a real card: the cases, the card's results, and the errors.

mod errors;
mod measure;
mod reading;
mod saved;
mod suite;
mod summary;
#[cfg(test)]
mod tests;

use cotenant_scenario::Spec;

pub use errors::{Tolerance, Validation};
pub use measure::Bench;
pub use saved::{Saved, SavedError};
pub use suite::suite;
pub use summary::Validations;

/// A scenario to run on both sides.
#[derive(Clone, Debug)]
pub struct Case {
    /// Unique among the cases of one validation.
    pub name: String,
    /// What kind of case it is; errors are also averaged by kind.
    pub group: String,
    /// What runs.
    pub spec: Spec,
}
