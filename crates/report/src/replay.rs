//! Feeds a log's events to the scheduler and checks that it gives the log's commands.

use std::cmp::Ordering;
use std::fmt;

use cotenant_core::{Command, Nanos, REVISION, Scheduler};
use serde::Serialize;

use crate::wording::{count, printable};
use crate::{LogReader, ReadError};

/// The outcome of a replay.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Replay {
    /// The version of this format.
    pub version: u32,
    /// The backend that the log was made on.
    pub backend: String,
    /// Its card.
    pub device: String,
    /// The revision of the scheduler that made the log.
    pub log_revision: u32,
    /// The revision of this one.
    pub scheduler_revision: u32,
    /// Steps that gave the same commands.
    pub steps: u64,
    /// Commands in them.
    pub commands: u64,
    /// Whether the log stops before its run did.
    pub cut_short: bool,
    /// The first command that differs, if one does.
    pub difference: Option<Difference>,
}

/// The place where a replay parts from its log.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Difference {
    /// The line of the log, from one.
    pub line: u64,
    /// The step's time.
    pub at_ns: u64,
    /// The command's place in the step, from one.
    pub command: usize,
    /// What the log has there, as JSON.
    pub logged: Option<String>,
    /// What the scheduler gave instead.
    pub replayed: Option<String>,
}

/// Replays `log` up to the first command that differs.
pub fn replay(mut log: LogReader) -> Result<Replay, ReadError> {
    let header = log.header().clone();
    let mut scheduler = Scheduler::new(header.config);
    let mut outcome = Replay {
        version: 1,
        backend: header.backend,
        device: header.device,
        log_revision: header.scheduler_revision,
        scheduler_revision: REVISION,
        steps: 0,
        commands: 0,
        cut_short: false,
        difference: None,
    };
    let mut commands = Vec::new();
    while let Some(step) = log.next_step()? {
        commands.clear();
        scheduler.step(step.at, &step.events, &mut commands);
        if commands != step.commands {
            let same =
                commands.iter().zip(&step.commands).take_while(|(ours, logged)| ours == logged).count();
            let json =
                |commands: &[Command]| commands.get(same).and_then(|it| serde_json::to_string(it).ok());
            let (logged, replayed) = (json(&step.commands), json(&commands));
            outcome.difference =
                Some(Difference { line: log.line(), at_ns: step.at.0, command: same + 1, logged, replayed });
            return Ok(outcome);
        }
        outcome.steps += 1;
        outcome.commands += commands.len() as u64;
    }
    outcome.cut_short = log.feed(&mut ())?.cut_short;
    Ok(outcome)
}

impl Replay {
    /// Whether the scheduler gave every command of the log.
    pub fn identical(&self) -> bool {
        self.difference.is_none()
    }
}

impl fmt::Display for Replay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (commands, steps) = (count(self.commands, "command"), count(self.steps, "step"));
        let (device, backend) = (printable(&self.device), printable(&self.backend));
        match &self.difference {
            None => {
                writeln!(f, "OK: identical commands: {commands} in {steps}, logged on {device} ({backend}).")?
            }
            Some(Difference { line, at_ns, command, logged, replayed }) => {
                writeln!(
                    f,
                    "NOT OK: command {command} of line {line} differs, at {}, after {commands} that match.",
                    Nanos(*at_ns)
                )?;
                writeln!(f, "  logged:   {}", logged.as_deref().unwrap_or("nothing"))?;
                writeln!(f, "  replayed: {}", replayed.as_deref().unwrap_or("nothing"))?;
            }
        }
        if self.cut_short {
            writeln!(f, "The log is cut short: its run failed, was killed or is still going.")?;
        }
        let age = match self.log_revision.cmp(&self.scheduler_revision) {
            Ordering::Less => "an older",
            Ordering::Greater => "a newer",
            Ordering::Equal => return Ok(()),
        };
        let Self { log_revision, scheduler_revision, .. } = self;
        writeln!(
            f,
            "The log is from {age} scheduler (revision {log_revision}; this is {scheduler_revision}), which may decide otherwise."
        )
    }
}
