//! The node's side: its daemon and its CDI specs, both reached through its own `cotenant` command.

use std::io;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use serde::Deserialize;
use tokio::process::Command;
use tokio::sync::watch;

use crate::slice::Card;

/// How often the daemon is asked for its cards, and how often while it does not answer.
const POLL: Duration = Duration::from_secs(5);
const POLL_WHILE_AWAY: Duration = Duration::from_secs(1);
/// How long a command may take. The kubelet gives a whole call 45 s.
const PATIENCE: Duration = Duration::from_secs(20);

/// Why the node could not do something.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message says it")]
pub enum Error {
    #[error("cannot run {0}: {1}; install cotenant there on the node, or give its path with --cotenant")]
    Start(PathBuf, io::Error),
    #[error("`cotenant {0}` did not end in {PATIENCE:?}")]
    Hung(&'static str),
    #[error("`cotenant {0}` says: {1}")]
    Failed(&'static str, String),
    #[error(
        "cannot read the cards from `cotenant status --json`: {0}; use the same version as of this driver"
    )]
    Status(#[from] serde_json::Error),
    #[error("{0:?} is not a UID")]
    Uid(String),
    #[error("cannot remove {0}: {1}")]
    Remove(PathBuf, io::Error),
}

/// The daemon's cards, or why they are not known.
pub type Cards = Result<Vec<Card>, String>;

/// Where things are. Specs name these paths to the container runtime, so a pod must see them where the node does.
#[derive(Clone, Debug, clap::Args)]
pub struct Host {
    /// The node's `cotenant` command
    #[arg(long, value_name = "PATH", default_value = "/usr/local/bin/cotenant")]
    cotenant: PathBuf,
    /// The daemon's socket
    #[arg(long, value_name = "PATH", default_value = "/run/cotenant/cotenant.sock")]
    socket: PathBuf,
    /// A folder from which the container runtime reads CDI specs
    #[arg(long, value_name = "DIR", default_value = "/var/run/cdi")]
    cdi_dir: PathBuf,
}

impl Host {
    /// Asks the daemon.
    pub async fn cards(&self) -> Cards {
        #[derive(Deserialize)]
        struct Status {
            cards: Vec<Card>,
        }
        let json = self.run("status", |command| command.arg("--json")).await;
        let status = json.and_then(|json| Ok(serde_json::from_slice::<Status>(&json)?));
        status.map(|status| status.cards).map_err(|error| error.to_string())
    }

    /// Keeps `cards` as the daemon has them.
    pub async fn follow(&self, cards: watch::Sender<Cards>) -> ! {
        loop {
            let pause = if cards.borrow().is_ok() { POLL } else { POLL_WHILE_AWAY };
            tokio::time::sleep(pause).await;
            let now = self.cards().await;
            if now != *cards.borrow() {
                let _ = cards.send_replace(now);
            }
        }
    }

    /// Writes the spec that makes a container the claim's tenant, and returns the name of its CDI device.
    pub async fn write_spec(&self, uid: &str, card: &Card, options: &[String]) -> Result<String, Error> {
        let file = self.spec_file(uid)?;
        self.run("cdi", |command| {
            command.args(["--claim", uid, "--gpu", &card.uuid]).args(options).arg("--output").arg(file)
        })
        .await?;
        Ok(format!("cotenant.dev/claim={uid}"))
    }

    /// Removes that spec, if there is one.
    pub fn remove_spec(&self, uid: &str) -> Result<(), Error> {
        let file = self.spec_file(uid)?;
        match std::fs::remove_file(&file) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(Error::Remove(file, error)),
            _ => Ok(()),
        }
    }

    fn spec_file(&self, uid: &str) -> Result<PathBuf, Error> {
        if uid.is_empty() || !uid.chars().all(|c| c.is_ascii_hexdigit() || c == '-') {
            return Err(Error::Uid(uid.into()));
        }
        Ok(self.cdi_dir.join(format!("cotenant.dev-claim-{uid}.json")))
    }

    async fn run(
        &self,
        verb: &'static str,
        arguments: impl FnOnce(&mut Command) -> &mut Command,
    ) -> Result<Vec<u8>, Error> {
        let mut command = Command::new(&self.cotenant);
        command.arg(verb).arg("--socket").arg(&self.socket).stdin(Stdio::null()).kill_on_drop(true);
        let output = tokio::time::timeout(PATIENCE, arguments(&mut command).output()).await;
        let output = output
            .map_err(|_| Error::Hung(verb))?
            .map_err(|error| Error::Start(self.cotenant.clone(), error))?;
        if output.status.success() {
            return Ok(output.stdout);
        }
        // What follows an empty line is advice on the command's usage, which a claim's author never typed.
        let said = String::from_utf8_lossy(&output.stderr);
        let lines: Vec<_> = said.lines().map(str::trim).take_while(|line| !line.is_empty()).collect();
        let reason = if lines.is_empty() { output.status.to_string() } else { lines.join(" ") };
        Err(Error::Failed(verb, reason.trim_start_matches("error: ").into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_claim_that_was_never_prepared_can_be_released_and_no_uid_leaves_the_folder() {
        let host = Host { cotenant: "absent".into(), socket: "absent".into(), cdi_dir: "absent".into() };
        host.remove_spec("0a-1").unwrap();
        assert!(matches!(host.remove_spec("a/../b"), Err(Error::Uid(_))));
    }
}
