//! What `exec` is asked to run.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use crate::ask::Ask;

/// A command to run as a tenant.
#[derive(Clone, Debug)]
pub struct Exec {
    /// The daemon's socket, if not the default.
    pub socket: Option<PathBuf>,
    /// What it asks for; the command gets a launch gate if that includes a timing.
    pub ask: Ask,
    /// How long it waits for room; for ever if absent.
    pub patience: Option<Duration>,
    /// The program and its arguments; never empty.
    pub command: Vec<OsString>,
    /// Run to make it unload.
    pub unload: Option<Vec<OsString>>,
    /// Run when it has room again after an unload.
    pub reload: Option<Vec<OsString>>,
    /// The folder in which its gates record their launches. A recording needs no daemon.
    pub record: Option<PathBuf>,
}
