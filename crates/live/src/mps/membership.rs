//! Making a command a client of the server.

use std::process::Command;

use super::control::{self, ControlError};
use super::folder::{Folder, PIPE_VARIABLE};
use crate::error::Error;
use crate::placement::VISIBLE_VARIABLE;
use crate::system::socket::Lock;
use crate::wire::MpsTerms;

const LIMIT_VARIABLE: &str = "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE";

/// Keeps the server running for a tenant, which may start CUDA at any time, with or without a daemon.
pub struct Membership {
    pub folder: Folder,
    terms: MpsTerms,
    _hold: Lock,
}

impl Membership {
    /// A program that finds no server silently runs without one, and so without its limit.
    pub fn take(folder: Folder, terms: MpsTerms) -> Result<Self, Error> {
        let hold = folder.hold()?;
        match control::servers(&folder) {
            // A client does not need the program, and a container may lack it.
            Ok(_) | Err(ControlError::Missing) => Ok(Self { folder, terms, _hold: hold }),
            Err(error) => Err(Error::Device(format!(
                "the daemon's MPS server does not answer: {error}; restart `cotenant serve --mps`"
            ))),
        }
    }

    /// The driver reads these when a process starts CUDA.
    pub fn equip(&self, command: &mut Command) {
        command.env(PIPE_VARIABLE, self.folder.pipes());
        command.env("CUDA_MPS_CLIENT_PRIORITY", if self.terms.is_background { "1" } else { "0" });
        match self.terms.share {
            Some(share) => command.env(LIMIT_VARIABLE, ((share.as_f64() * 1e4).round() / 1e2).to_string()),
            None => command.env_remove(LIMIT_VARIABLE),
        };
        // The server has one card, which its clients know as the first.
        let is_placed = command.get_envs().any(|(name, _)| name == VISIBLE_VARIABLE);
        if is_placed || std::env::var_os(VISIBLE_VARIABLE).is_some_and(|it| !it.is_empty() && it != "-1") {
            command.env_remove(VISIBLE_VARIABLE);
        }
    }
}
