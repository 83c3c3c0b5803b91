//! The ways in which a command fails, and their exit codes.

use std::fmt::Display;
use std::path::Path;

use cotenant_core::GpuError;
use cotenant_report::ReadError;
use cotenant_scenario::{Document, ScenarioError};

use crate::Error;

#[derive(Debug)]
pub enum Failure {
    /// Exit 1: a check, comparison or admission failed.
    Check(String),
    /// Exit 2: bad input.
    Input(String),
    /// Exit 2: a bad scenario, shown with its places.
    Scenario(ScenarioError),
    /// Exit 3: no usable GPU, or the backend failed.
    Backend(String),
    /// This exit code, with nothing more to say.
    Silent(u8),
}

impl Failure {
    /// A check failed, and the results on standard output have said so.
    pub const VERDICT: Self = Self::Silent(1);

    /// For `map_err`: the file at `path` cannot be read or used.
    pub fn reading<E: Display>(path: &Path) -> impl FnOnce(E) -> Self {
        move |cause| Self::Input(format!("cannot read {}: {cause}", path.display()))
    }

    /// For `map_err`: the file at `path` cannot be written.
    pub fn writing<E: Display>(path: &Path) -> impl FnOnce(E) -> Self {
        let path = if path == Path::new("-") { Path::new("to standard output") } else { path };
        move |cause| Self::Input(format!("cannot write {}: {cause}", path.display()))
    }

    /// For `map_err`: a backend's error, with what it cannot run pointed out in `document`.
    pub fn running(document: &Document) -> impl FnOnce(GpuError) -> Self {
        |error| Error::of_backend(error, document).into()
    }

    /// Its exit code, and what to tell the user.
    pub fn parts(self) -> (u8, Option<String>) {
        match self {
            Self::Check(message) => (1, Some(format!("error: {message}"))),
            Self::Input(message) => (2, Some(format!("error: {message}"))),
            Self::Scenario(error) => (2, Some(error.to_string())),
            Self::Backend(message) => (3, Some(format!("error: {message}"))),
            Self::Silent(code) => (code, None),
        }
    }
}

impl From<ScenarioError> for Failure {
    fn from(error: ScenarioError) -> Self {
        Self::Scenario(error)
    }
}

impl From<GpuError> for Failure {
    fn from(error: GpuError) -> Self {
        match error {
            GpuError::Unsupported { reason, .. } => Self::Input(reason),
            GpuError::Unavailable(reason) | GpuError::Failed(reason) => Self::Backend(reason),
        }
    }
}

impl From<ReadError> for Failure {
    fn from(error: ReadError) -> Self {
        Self::Input(error.to_string())
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Scenario(error) => Self::Scenario(error),
            Error::UnknownExample(_) => Self::Input(error.to_string()),
            Error::NoGpu(reason) | Error::Backend(reason) => Self::Backend(reason),
        }
    }
}
