//! Whether a late job could have been on time with the card to itself.
//!
//! A busy host or a pause to collect garbage makes jobs late too, and holding a background back then gains nothing.
//! Others can only lengthen a job's waits for the card, so it is judged as if those had been as short as they are alone.

use cotenant_core::Nanos;
use cotenant_meter::Job;

/// A meter does not see every wait. So nothing is excused while more of the last 64 jobs than this are late.
const MOST_EXCUSED: u32 = 16;

/// What became of a job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Outcome {
    #[default]
    OnTime,
    /// It was late, and others may be why.
    Hindered,
    LateAnyway,
}

/// One foreground's.
#[derive(Clone, Debug, Default)]
pub struct Lateness {
    /// The jobs that were hindered, and the periods that those made it skip.
    pub hindered: u64,
    /// When the last of the backgrounds' large copies ends, or did.
    pub copied: Nanos,
    /// The least that a job with the card to itself has waited, for each of its launches.
    least_wait: Option<u64>,
    /// What became of the last job, when it ended, and when it would have alone.
    latest: (Outcome, Nanos, Nanos),
    /// A bit for each of the latest jobs, set if it was late.
    were_late: u64,
}

impl Lateness {
    /// A job `is_a_sample` if no other tenant's kernels ran meanwhile, and its waits were all watched.
    pub fn judge(&mut self, job: &Job, deadline: Nanos, is_a_sample: bool) -> Outcome {
        if job.is_startup {
            *self = Self { hindered: self.hindered, ..Self::default() };
            return Outcome::OnTime;
        }
        let ((before, freed, freed_alone), began, ended) = (self.latest, Nanos(job.began), Nanos(job.ended));
        let (launches, is_late) = (job.work.launches.max(1), ended - began > deadline);
        // It may have been due while the one before was still under way.
        let host = ended - began.max(freed) - Nanos(job.waited);
        let ended_alone =
            ended.min(began.max(freed_alone) + host + Nanos(self.least_wait.unwrap_or(0)) * launches);
        self.were_late = self.were_late << 1 | u64::from(is_late);
        let outcome = match () {
            () if !is_late => Outcome::OnTime,
            () if ended_alone - began > deadline && self.were_late.count_ones() <= MOST_EXCUSED => {
                Outcome::LateAnyway
            }
            () => Outcome::Hindered,
        };
        if is_a_sample && !is_late && began >= self.copied {
            self.least_wait = Some(self.least_wait.unwrap_or(u64::MAX).min(job.waited / launches));
        }
        let skipped = if before == Outcome::Hindered { job.skipped } else { 0 };
        self.hindered =
            self.hindered.saturating_add(skipped).saturating_add((outcome == Outcome::Hindered).into());
        self.latest = (outcome, ended, ended_alone);
        outcome
    }
}

#[cfg(test)]
mod tests {
    use super::Outcome::{Hindered, LateAnyway, OnTime};
    use super::*;

    /// Of jobs that began, ended and waited at and for these milliseconds, with a deadline of 30.
    fn outcomes(jobs: &[[u64; 3]]) -> Vec<Outcome> {
        judged(Lateness::default(), jobs)
    }

    fn judged(mut lateness: Lateness, jobs: &[[u64; 3]]) -> Vec<Outcome> {
        let judge = |times: &[u64; 3]| {
            let [began, ended, waited] = times.map(|it| Nanos::millis(it).0);
            lateness.judge(&Job { began, ended, waited, ..Job::default() }, Nanos::millis(30), true)
        };
        jobs.iter().map(judge).collect()
    }

    #[test]
    fn a_job_is_judged_by_the_shortest_waits_and_not_by_the_usual_ones() {
        let jobs = [[0, 20, 4], [100, 128, 12], [200, 236, 12], [300, 339, 12]];
        assert_eq!(outcomes(&jobs), [OnTime, OnTime, Hindered, LateAnyway]);
    }

    #[test]
    fn waits_beside_copies_are_not_taken_for_those_alone() {
        let (jobs, copying) =
            ([[0, 27, 12], [100, 132, 12]], Lateness { copied: Nanos::MAX, ..Lateness::default() });
        assert_eq!([outcomes(&jobs)[1], judged(copying, &jobs)[1]], [LateAnyway, Hindered]);
    }

    #[test]
    fn a_pause_excuses_only_the_jobs_that_it_would_have_made_late_alone() {
        let jobs = [[0, 64, 14], [30, 93, 14], [60, 122, 14], [90, 151, 14]];
        assert_eq!(outcomes(&jobs), [LateAnyway, LateAnyway, Hindered, Hindered]);
        assert_eq!(outcomes(&[[0, 50, 34], [30, 70, 4]]), [Hindered; 2]);
    }

    #[test]
    fn lateness_that_goes_on_is_no_longer_excused() {
        let jobs = Vec::from_iter((0..20).map(|it| [it * 100, it * 100 + 40, 0]));
        assert_eq!(outcomes(&jobs), [&[LateAnyway; 16][..], &[Hindered; 4]].concat());
    }
}
