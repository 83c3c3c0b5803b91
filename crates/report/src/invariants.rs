//! Checks the scheduler's and the governor's promises against a log, and against nothing else.
//!
//! It shares no logic with the scheduler, and judges by what was seen to happen, not by the reasons that the
//! scheduler gives. It excuses only what the log itself shows to be outside the scheduler's control: grants that
//! failed or overran, steps that came late, floors that cannot fit, and memory that outsiders hold.

mod books;
mod demand;
mod governor;
mod jobs;
mod memory;
mod room;
mod sharing;
mod tenant;
mod tenants;
#[cfg(test)]
mod tests;
mod victims;
mod violation;

use cotenant_core::{Ending, Event, Header, Observer, Policy, Step};

use books::Books;
use sharing::Sharing;
use violation::Violations;
pub use violation::{Promise, Violation};

/// Earlier schedulers made other promises about time and memory, and are not held to the new ones.
const FIRST_JUDGED_REVISION: u32 = 3;

/// Judges a run, simulated or real, as its steps go by.
#[derive(Debug)]
pub struct Checker {
    books: Books,
    /// The promises about time, if the run's policy makes them.
    sharing: Option<Sharing>,
    violations: Violations,
}

impl Checker {
    /// A checker of the run that `header` describes.
    pub fn new(header: &Header) -> Self {
        let is_promised =
            header.config.policy == Policy::Sliced && header.scheduler_revision >= FIRST_JUDGED_REVISION;
        let (mut books, violations) = (Books::new(header.config.clone()), Violations::default());
        books.by_priority_alone = header.scheduler_revision < FIRST_JUDGED_REVISION;
        Self { books, sharing: is_promised.then(Sharing::default), violations }
    }

    /// What has been broken so far, in order: the first few violations of each promise.
    pub fn violations(&self) -> &[Violation] {
        &self.violations.found
    }

    /// What the whole run broke.
    pub fn finish(self, ending: &Ending) -> Vec<Violation> {
        let Self { mut books, sharing, mut violations } = self;
        books.begin_step(&Step { at: ending.at.max(books.now), ..Step::default() }, &mut violations);
        if let Some(sharing) = sharing {
            sharing.finish(&mut books, &mut violations);
        }
        violations.found
    }
}

impl Observer for Checker {
    fn step(&mut self, step: &Step) {
        let Self { books, sharing, violations } = self;
        let governed = books.config.vram.governed;
        books.begin_step(step, violations);
        if let Some(sharing) = sharing {
            sharing.before_step(books, violations);
        }
        for event in &step.events {
            books.event(event, violations);
            if let (Event::Joined { tenant }, true) = (event, governed) {
                governor::joined(books, *tenant);
            }
        }
        books.tenants.update_touched(|tenant| {
            memory::obey(tenant, books.now);
            demand::queue(tenant, books.now);
        });
        for (index, command) in step.commands.iter().enumerate() {
            if governed {
                governor::before_command(books, command, &step.commands[index..], violations);
            }
            if let Some(sharing) = sharing {
                sharing.before_command(books, &step.commands[index..], violations);
            }
            books.command(command, violations);
        }
        step.events.iter().for_each(|event| _ = books.set_step_deadline(event));
        for tenant in books.tenants.touched() {
            jobs::after_step(tenant, violations);
            let holds_nobody = books.config.policy != Policy::Sliced
                || sharing.is_some() && books.lanes[tenant.lane].promises == 0;
            jobs::check_launched(tenant, holds_nobody, books.now, violations);
        }
        books.tenants.update_touched(|tenant| demand::after_step(tenant, books.now));
        if governed {
            governor::after_step(books, violations);
        }
        books.tenants.forget_touches();
    }
}
