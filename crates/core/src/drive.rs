//! The loop that joins a scheduler, a card and a script of arrivals.

use crate::{Ending, Event, Gpu, GpuError, Nanos, Observer, Scheduler, Step};

/// Runs until `end`, or until the backend closes.
///
/// `script` holds what happens outside the card (tenants joining and leaving, jobs arriving) in order
/// of time. `gpu` must be prepared. Commands reach the card before the observer sees their step.
pub fn drive<G: Gpu + ?Sized>(
    scheduler: &mut Scheduler,
    gpu: &mut G,
    script: impl Iterator<Item = (Nanos, Event)>,
    end: Nanos,
    observer: &mut impl Observer,
) -> Result<Ending, GpuError> {
    let mut script = script.take_while(|&(at, _)| at < end).peekable();
    let mut step = Step::default();
    loop {
        let scripted = script.peek().map_or(Nanos::MAX, |&(at, _)| at);
        let now = gpu.wait(scripted.min(scheduler.next_wake()).min(end), &mut step.events)?;
        if now > end {
            // What the host saw only after the end is not part of the run, but what had arrived by then is.
            step.events.clear();
        }
        step.at = now.min(end);
        while let Some((_, event)) = script.next_if(|&(at, _)| at <= now) {
            gpu.hear(&event);
            step.events.push(event);
        }
        scheduler.step(step.at, &step.events, &mut step.commands);
        for command in &step.commands {
            gpu.submit(command)?;
        }
        observer.step(&step);
        if now >= end || gpu.is_closed() {
            return Ok(Ending { at: step.at, findings: gpu.finish()? });
        }
        step.events.clear();
        step.commands.clear();
    }
}
