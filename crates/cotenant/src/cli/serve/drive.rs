//! The drive loop, with a scheduler for each card, and a new one for each part of its log, so that each part replays
//! by itself.

use cotenant_core::{Ending, Nanos, Scheduler, Step};
use cotenant_live::{Daemon, GovernedCard};

use super::log::Log;
use crate::cli::Failure;

struct Run {
    scheduler: Scheduler,
    step: Step,
    log: Option<Log>,
}

/// Serves until the daemon is closed. There is a log for every card, or for none.
pub fn run(daemon: &mut Daemon, logs: Vec<Log>) -> Result<(), Failure> {
    let (mut logs, mut now) = (logs.into_iter(), Nanos::ZERO);
    let mut runs =
        daemon.cards().iter_mut().map(|card| Run::start(card, logs.next())).collect::<Result<Vec<_>, _>>()?;
    while !daemon.is_closed() {
        now = daemon.wait(runs.iter().map(Run::next_wake).fold(Nanos::MAX, Nanos::min))?;
        let is_closed = daemon.is_closed();
        runs.iter_mut().zip(daemon.cards()).for_each(|(run, card)| run.advance(card, now, is_closed));
    }
    daemon.finish()?;
    let finish = |log: Log| {
        let path = log.path().to_owned();
        log.finish(&Ending { at: now, ..Ending::default() }).map_err(Failure::writing(&path))
    };
    runs.into_iter().filter_map(|run| run.log).map(finish).fold(Ok(()), Result::and)
}

impl Run {
    /// Only now, with the socket taken, is it sure that the log is no running daemon's.
    fn start(card: &mut GovernedCard, mut log: Option<Log>) -> Result<Self, Failure> {
        if let Some(log) = &mut log {
            log.start(card).map_err(Failure::writing(log.path()))?;
        }
        Ok(Self { scheduler: Scheduler::new(card.header().config), step: Step::default(), log })
    }

    fn next_wake(&self) -> Nanos {
        self.scheduler.next_wake().min(self.log.as_ref().map_or(Nanos::MAX, |log| log.next_check))
    }

    fn advance(&mut self, card: &mut GovernedCard, now: Nanos, is_closed: bool) {
        let Self { scheduler, step, log } = self;
        step.at = now;
        card.take_events(&mut step.events);
        if !step.events.is_empty() || now >= scheduler.next_wake() {
            scheduler.step(now, &step.events, &mut step.commands);
            card.submit(&step.commands);
            log.iter_mut().for_each(|log| log.step(step));
            step.events.clear();
            step.commands.clear();
        }
        if !is_closed && log.as_mut().is_some_and(|log| log.tend(card, now)) {
            *scheduler = Scheduler::new(card.header().config);
            card.change_scheduler();
        }
    }
}
