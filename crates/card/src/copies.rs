//! Whose large copies keep to the foregrounds' gaps.
//!
//! Processes take turns of about 1 ms on a copy engine, so a job with many small copies can wait long behind a
//! background's large ones. Holding those costs the background much and most jobs little, so it is done only where
//! deadlines are being missed, and only for as long as that helps.

use cotenant_core::Nanos;

/// So many misses within so many jobs are more than a busy host explains.
const HARM: Tally = Tally { jobs: 64, misses: 3 };
/// A background is copying if it has done so this recently.
const RECENT: Nanos = Nanos::millis(200);
/// The jobs for which its copies are held the first time, and the most. Each time is four times the last.
const FIRST_TERM: u64 = 128;
const LONGEST_TERM: u64 = 8192;
/// If half of so many jobs are late all the same, it is left alone for a term.
const TEST: u64 = 16;
/// It is let go when no job has ended for so long.
const IDLE: Nanos = Nanos::seconds(10);

/// The foregrounds' jobs so far, and the misses that were not their own doing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub jobs: u64,
    pub misses: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Stand {
    #[default]
    Free,
    Held,
    Cleared,
}

/// Where one background stands.
#[derive(Clone, Debug, Default)]
pub struct Copies {
    stand: Stand,
    since: Tally,
    term: u64,
    /// The jobs so far, and since when they have been so many.
    latest: (u64, Nanos),
}

impl Copies {
    pub fn are_held(&self) -> bool {
        self.stand == Stand::Held
    }

    /// Its last large copy ends at `copied`.
    pub fn review(&mut self, tally: Tally, copied: Nanos, now: Nanos) {
        if tally.jobs != self.latest.0 {
            self.latest = (tally.jobs, now);
        }
        // The counts fall when a foreground leaves.
        self.since = if tally.jobs < self.since.jobs { tally } else { self.since };
        let (jobs, misses) = (tally.jobs - self.since.jobs, tally.misses.saturating_sub(self.since.misses));
        self.stand = match self.stand {
            Stand::Free if copied.is_zero() || now > copied + RECENT => Stand::Free,
            Stand::Free if misses >= HARM.misses => {
                self.term = (self.term * 4).clamp(FIRST_TERM, LONGEST_TERM);
                Stand::Held
            }
            Stand::Free if jobs >= HARM.jobs => {
                self.term /= 2;
                Stand::Free
            }
            Stand::Held if now > self.latest.1 + IDLE => Stand::Free,
            Stand::Held if jobs >= TEST && misses > jobs / 2 => Stand::Cleared,
            Stand::Held | Stand::Cleared if jobs >= self.term => Stand::Free,
            _ => return,
        };
        self.since = tally;
    }
}
