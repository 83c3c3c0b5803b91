//! The library's errors.

use cotenant_core::GpuError;
use cotenant_scenario::{Document, ScenarioError};

/// Why a scenario cannot be loaded or run.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The scenario is wrong, or asks for what the card cannot do.
    #[error(transparent)]
    Scenario(#[from] ScenarioError),
    /// No built-in example has this name.
    #[error("no example is named {0:?}; `cotenant init --list` lists them")]
    UnknownExample(String),
    /// There is no driver or no usable card.
    #[error("{0}")]
    NoGpu(String),
    /// The backend broke during the run.
    #[error("{0}")]
    Backend(String),
}

impl Error {
    pub(crate) fn of_backend(error: GpuError, document: &Document) -> Self {
        match error {
            GpuError::Unsupported { tenant, reason } => Self::Scenario(document.blame(tenant, &reason)),
            GpuError::Unavailable(reason) => Self::NoGpu(reason),
            GpuError::Failed(reason) => Self::Backend(reason),
        }
    }
}
