//! Checks the scheduler's and the governor's promises against a log, and against nothing else.
//!
//! It shares no logic with the scheduler. It excuses only what the log itself shows to be outside the
//! scheduler's control: grants that failed or outran their estimates, steps that came late, floors that
//! cannot fit, and memory that outsiders hold.

mod books;
mod floor;
mod governor;
mod lane;
mod roll;
mod slices;
mod tenant;
#[cfg(test)]
mod tests;

use std::fmt;

use cotenant_core::{Command, Ending, Event, Header, Nanos, Observer, Policy, Step};
use serde::Serialize;

use crate::printable;
use books::Books;
use tenant::Tenant;

/// Violations kept of each promise; one fault in a scheduler breaks the same promise again and again.
const MOST_OF_A_PROMISE: usize = 8;

/// Something that a run must never do otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Promise {
    /// Each job ends once, for a true reason; its pieces are granted once, in order, to a resident tenant.
    Bookkeeping,
    /// A tenant gets its floor in every window in which it is resident and has work.
    Floor,
    /// Work goes by priority and then deadline, and background ends before a periodic job needs the card.
    Deadlines,
    /// A foreground job's slack is spent only when a floor needs it.
    Latency,
    /// Background gets all that is left.
    NoWaste,
    /// Reservations never exceed the budget, and count until they are seen free.
    Budget,
    /// A request evicts only lower priorities, lowest first, and only those that it needs.
    Victims,
    /// A request that cannot fit evicts nobody.
    WholePlan,
    /// Pinned tenants stay, a victim finishes its job and starts no other, and every wait has a time-out.
    Eviction,
    /// Duplicate names, oversized tenants and tenants past the limit are refused, and no others.
    Refusals,
    /// Work that can run does, and a request that can be met is.
    Liveness,
}

/// A promise that a run broke.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Violation {
    /// Which.
    pub promise: Promise,
    /// When.
    pub at: Nanos,
    /// The tenant concerned, if one is.
    pub tenant: Option<String>,
    /// What happened, in words that follow the tenant's name.
    pub what: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let who = printable(self.tenant.as_deref().unwrap_or("the log"));
        write!(
            f,
            "{:?} broken at {:.6} s: {who} {}",
            self.promise,
            self.at.as_seconds(),
            printable(&self.what)
        )
    }
}

/// The violations found so far.
#[derive(Debug, Default)]
struct Charges {
    now: Nanos,
    found: Vec<Violation>,
}

impl Charges {
    #[cold]
    fn add(&mut self, promise: Promise, tenant: Option<&Tenant>, what: fmt::Arguments<'_>) {
        if self.found.iter().filter(|it| it.promise == promise).count() < MOST_OF_A_PROMISE {
            let tenant = tenant.map(|tenant| tenant.terms.name.clone());
            self.found.push(Violation { promise, at: self.now, tenant, what: what.to_string() });
        }
    }
}

/// Records that `$promise` is broken unless `$holds`; the words are formatted only then.
macro_rules! require {
    ($charges:expr, $promise:ident, $tenant:expr, $holds:expr, $($words:tt)+) => {
        if !$holds {
            $charges.add($crate::Promise::$promise, Some(&*$tenant), format_args!($($words)+));
        }
    };
}
use require;

/// Judges a run, simulated or real, as its steps go by.
#[derive(Debug)]
pub struct Checker {
    books: Books,
    charges: Charges,
}

impl Checker {
    /// A checker of the run that `header` describes.
    pub fn new(header: &Header) -> Self {
        Self { books: Books::new(header.config.clone()), charges: Charges::default() }
    }

    /// What has been broken so far, in order: the first few violations of each promise.
    pub fn violations(&self) -> &[Violation] {
        &self.charges.found
    }

    /// What the whole run broke.
    pub fn finish(mut self, ending: &Ending) -> Vec<Violation> {
        self.charges.now = ending.at.max(self.books.now);
        self.books.now = self.charges.now;
        if self.books.config.policy == Policy::Sliced {
            floor::at_the_end(&mut self.books, &mut self.charges);
        }
        self.charges.found
    }
}

impl Observer for Checker {
    fn step(&mut self, step: &Step) {
        let Self { books, charges } = self;
        let (sliced, governed) = (books.config.policy == Policy::Sliced, books.config.vram.governed);
        charges.now = step.at;
        books.begin_step(step.at, charges);
        for event in &step.events {
            books.event(event, charges);
            if let (Event::Joined { tenant }, true) = (event, governed) {
                governor::joined(books, *tenant);
            }
        }
        books.begin_commands();
        for (index, command) in step.commands.iter().enumerate() {
            match command {
                Command::Run(grant) => slices::before_grant(books, grant, charges),
                _ if governed => governor::before_command(books, command, &step.commands[index..], charges),
                _ => {}
            }
            if sliced {
                slices::before_completion(books, command, charges);
                slices::before_shedding(books, command, charges);
            }
            books.command(command, charges);
        }
        books.end_step(charges);
        slices::after_step(books, &step.commands, charges);
        if governed {
            governor::after_step(books, charges);
        }
        books.tenants.forget_touches(floor::weigh);
        if sliced {
            floor::after_step(books, charges);
        }
    }
}
