//! What is known of one tenant's part in sharing by space. [`beside`](crate::beside) has the choice itself.

use cotenant_core::{Nanos, Ratio, Terms};
use cotenant_meter::{Job, Narrowing, Work};

use crate::lateness::Outcome;
use crate::reading::LONGEST;

/// Background may delay a job until this much of its deadline has passed. The rest is for the host's own jitter.
pub const AIM: Ratio = Ratio::percent(87);
/// The work that background may have in flight beside a foreground. Kernels then take longer than their estimates, which
/// makes a sleeper's waking less exact.
pub const BESIDE_DEPTH: Nanos = Nanos::millis(3);
/// A meter takes work to have gone to plan for up to this long before it looks.
const UNCHECKED: Nanos = Nanos::millis(2);
/// A foreground whose kernels run for more of its job than this fills the card.
pub const FULL: Ratio = Ratio::percent(80);
/// A foreground is known once so many of its jobs in a row were on time. A long job counts once more for each
/// `LONG_JOB`, since it says more, and the next is further off.
const STEADY: u64 = 3;
const LONG_JOB: Nanos = Nanos::millis(70);
/// One job in so many may be hindered.
const CLEAN: u64 = 100;
/// The jobs for which a background takes turns after its first failure beside them, and the most after later ones.
const FIRST_PENALTY: u64 = 32;
const LONGEST_PENALTY: u64 = 8192;
/// A background that has had no work for so many of the foreground's jobs is new company.
const FAMILIAR: u64 = 3;
/// Its failures are forgotten once it has run beside so many jobs without another.
const FORGIVEN: u64 = 1000;

/// Beside a foreground, a floor is checked so many times in each window, with a quarter to spare. What a failed check
/// has cost the window is then within the margin that turns give a floor.
const CHECKS: u64 = 16;

/// How a tenant reaches the card.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Access {
    /// The driver runs its kernels or another process's, never both.
    #[default]
    Direct,
    /// Through MPS.
    Mps,
    /// Through MPS, with a fixed limit on its SMs.
    Limited,
}

#[derive(Clone, Debug, Default)]
pub struct Space {
    pub access: Access,
    /// A foreground's: by how much each of its jobs may fall behind while background runs beside it, if any does.
    pub overlap: Option<Nanos>,
    /// One of its longer jobs when that began, and how long the part of the job under way that is done takes alone.
    pub alone: Work,
    pub done: Nanos,
    /// Whether background has had work beside the job under way, and beside the last.
    pub is_disturbed: bool,
    pub was_disturbed: bool,
    /// Whether there are other foregrounds, for which its jobs may have to wait.
    pub has_rivals: bool,
    was_hindered: bool,
    on_time: u64,
    /// The jobs for which another miss would be the second.
    on_notice: u64,
    news: News,
    /// A background's: whether it runs beside the foreground, and by when its launches must then end.
    pub is_beside: bool,
    pub until: Nanos,
    /// What its meters are to do with long kernels, and whether it runs beside the foreground by narrowing them.
    pub narrowing: Narrowing,
    pub is_narrowed: bool,
    /// The foreground jobs that it has yet to sit out, and how many its last failure cost it.
    waits: u64,
    penalty: u64,
    /// The jobs that it has run beside since then.
    served: u64,
    /// For how many more of the foreground's jobs it may rest and still count as the company that they have had.
    familiar: u64,
    /// When its floor was last checked, and the time that it has lost since.
    checked: Option<(Nanos, Nanos)>,
}

/// What has been seen since the last choice: foregrounds' jobs, and whether a deadline or a floor is failing.
#[derive(Clone, Copy, Debug, Default)]
pub struct News {
    pub jobs: u64,
    pub is_harmed: bool,
}

impl Space {
    pub fn add_job(&mut self, job: &Job, deadline: Nanos, aim: Nanos, outcome: Outcome) {
        if job.is_startup {
            return (self.on_time, self.overlap, self.is_disturbed) = (0, None, false);
        }
        let latency = (Nanos(job.ended) - Nanos(job.began)).min(LONGEST);
        self.on_time = if latency > deadline { 0 } else { self.on_time + 1 + latency.0 / LONG_JOB.0 };
        self.news.jobs += 1;
        self.on_notice = self.on_notice.saturating_sub(1);
        // It is the job before that has cost those periods.
        self.news.is_harmed |= self.was_hindered && job.skipped > 0;
        self.was_disturbed = std::mem::take(&mut self.is_disturbed);
        self.was_hindered = self.was_disturbed && outcome == Outcome::Hindered;
        if !self.was_disturbed {
            return;
        }
        if self.was_hindered {
            self.news.is_harmed |= self.on_notice > 0;
            self.on_notice = CLEAN;
        }
        // More overlap delays a job by no more than itself. It grows slowly and shrinks fast, so few jobs pass the aim.
        self.overlap = self.overlap.map(|it| (it + (aim - latency) / 8 - (latency - aim)).min(aim));
    }

    /// Follows the progress of a background with a floor, which has just `lost` so much. Returns when to be called again.
    pub fn watch_floor(&mut self, terms: &Terms, lost: Nanos, now: Nanos) -> Nanos {
        let Some(floor) = terms.floor.filter(|_| self.is_beside) else {
            self.checked = None;
            return Nanos::MAX;
        };
        let (since, lost) = self.checked.map_or((now, Nanos::ZERO), |(since, before)| (since, before + lost));
        let (span, passed) = (terms.window / CHECKS, now - since);
        if passed < span {
            self.checked = Some((since, lost));
            return since + span;
        }
        self.checked = Some((now, Nanos::ZERO));
        self.news.is_harmed |= passed - lost < passed * with_spare(floor);
        if self.news.is_harmed { now } else { now + span }
    }

    /// The job under way has launched that `work`, of which so much is still `queued`. Its time counts delays that the
    /// meter cannot see, and its launches are not equally long, so the lesser of the two is taken to be done.
    pub fn follow_job(&mut self, work: Work, queued: Nanos) {
        let Work { time, launches, .. } = self.alone;
        let by_launches =
            u128::from(time) * u128::from(work.launches.min(launches)) / u128::from(launches.max(1));
        self.done = Nanos(work.time.min(by_launches as u64)).min(LONGEST) - queued - UNCHECKED;
    }

    pub fn is_steady(&self) -> bool {
        self.on_time >= STEADY
    }

    /// How many times in a row it has failed beside the foreground.
    pub fn failures(&self) -> usize {
        (self.penalty / FIRST_PENALTY).checked_ilog2().map_or(0, |doublings| doublings as usize / 2 + 1)
    }

    pub fn forgive(&mut self) {
        (self.waits, self.penalty) = (0, 0);
    }

    pub fn take_news(&mut self) -> News {
        std::mem::take(&mut self.news)
    }

    /// Whether a background has just begun to work, after the foregrounds' `news`.
    pub fn is_new_company(&mut self, has_work: bool, news: News) -> bool {
        let is_new = has_work && self.familiar == 0;
        self.familiar = if has_work { FAMILIAR } else { self.familiar.saturating_sub(news.jobs) };
        is_new
    }

    /// A background hears how the foregrounds fare. Returns whether it is free to run beside them.
    pub fn hear(&mut self, news: News) -> bool {
        self.waits = self.waits.saturating_sub(news.jobs);
        if self.is_beside && news.is_harmed {
            self.penalty = (self.penalty * 4).clamp(FIRST_PENALTY, LONGEST_PENALTY);
            (self.waits, self.served) = (self.penalty, 0);
        } else if self.is_beside {
            self.served += news.jobs;
            self.penalty = if self.served < FORGIVEN { self.penalty } else { 0 };
        }
        self.waits == 0
    }
}

/// The progress that a background with that floor must keep, to run beside a foreground.
pub fn with_spare(floor: Ratio) -> Ratio {
    Ratio(floor.0 + floor.0 / 4)
}

/// The latency that background may push a job to. Its work in flight can take twice as long as it should.
pub fn aim(deadline: Nanos) -> Nanos {
    (deadline * AIM).min(deadline - BESIDE_DEPTH)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_skipped_period_is_the_doing_of_the_job_before() {
        let harms = |outcomes: [Outcome; 2]| {
            let mut space = Space::default();
            for (skipped, outcome) in (0..).zip(outcomes) {
                space.is_disturbed = true;
                space.add_job(&Job { skipped, ..Job::default() }, Nanos::MAX, Nanos::ZERO, outcome);
            }
            space.take_news().is_harmed
        };
        assert!(
            harms([Outcome::Hindered, Outcome::OnTime]) && !harms([Outcome::LateAnyway, Outcome::Hindered])
        );
    }
}
