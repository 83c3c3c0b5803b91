//! What a meter and its card tell each other.

use crate::time::NEVER;

/// How closely a program's launches are followed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Metering {
    /// They are only counted.
    #[default]
    Off,
    /// No other tenant uses the card, so jobs are timed only to be reported, as cheaply as can be.
    Alone,
    /// Every one passes the meter.
    On,
}

/// Which of a background's kernels are to leave SMs free.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Narrowing {
    /// The share of the SMs that long kernels are tried on; zero if none are.
    pub percent: u64,
    /// Longer kernels run on that share whatever the time, or else wait.
    pub over: u64,
}

impl Default for Narrowing {
    fn default() -> Self {
        Self { percent: 0, over: NEVER }
    }
}

/// What a meter is told.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Orders {
    /// Whether launches need the meter at all.
    pub metering: Metering,
    /// Work may be launched if it should have ended by then.
    pub until: u64,
    /// When `until` last changed.
    pub granted: u64,
    /// How much work may be in flight ahead of a launch.
    pub depth: u64,
    /// The least time that the program must leave the card alone for its job to be over.
    pub linger: u64,
    /// The time between its jobs; zero if it has none.
    pub period: u64,
    /// Zero for background.
    pub deadline: u64,
    /// Until when another tenant had kernels on the card too.
    pub contended: u64,
    /// What to do with long kernels.
    pub narrowing: Narrowing,
    /// Unless this is never, large copies go in parts, each of which should have ended by then.
    pub copies_until: u64,
}

impl Default for Orders {
    /// Those of a program that nothing holds.
    fn default() -> Self {
        let (metering, until, depth, narrowing) = (Metering::Off, NEVER, NEVER, Narrowing::default());
        Self {
            metering,
            until,
            granted: 0,
            depth,
            linger: 0,
            period: 0,
            deadline: 0,
            contended: 0,
            narrowing,
            copies_until: NEVER,
        }
    }
}

/// What a job consists of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Work {
    /// How long it would take alone.
    pub time: u64,
    /// The part of that in which its kernels run.
    pub busy: u64,
    /// Its kernels, a graph counting as one.
    pub launches: u64,
    /// How often its kernels have to wait for the host or a copy, which in turn waited for kernels.
    pub pauses: u64,
}

/// A job that is over.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Job {
    /// When the program said that it began, or its first launch, or when it was due if the one before kept it waiting.
    pub began: u64,
    /// When its work had ended.
    pub ended: u64,
    /// The part of it in which the program may have been waiting for the card.
    pub waited: u64,
    /// The periods just before it in which no job began, because the last was late.
    pub skipped: u64,
    /// Whether it followed the last so closely that the two could also be parted elsewhere, or be one.
    pub is_unsure: bool,
    /// Whether the program was loading, or running its code for the first time, and did not declare it.
    pub is_startup: bool,
    /// What it consisted of.
    pub work: Work,
}

/// What a meter says of its program at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Report {
    /// When the job under way began.
    pub job: Option<u64>,
    /// What that has consisted of so far.
    pub work: Work,
    /// When the program last launched, waited to, or saw work end.
    pub active: u64,
    /// When the kernels in flight should end.
    pub backlog: Option<u64>,
    /// While the job is off the SMs, when it should want them back. A time in the past means that this is unknown.
    pub resumes: Option<u64>,
    /// Until when its host sets the pace, so that its kernels lose nothing by the driver's turns with others.
    pub host_bound: Option<u64>,
    /// How long the launch that waits for a grant should take; zero if none waits.
    pub need: u64,
    /// From when that launch could run.
    pub ready: u64,
    /// Since when a launch has been held with nothing in flight.
    pub starved: Option<u64>,
    /// How far the program was behind where it would be alone, before that.
    pub lost: u64,
    /// Its longest launch in the last 10 to 20 s of use.
    pub longest: u64,
    /// The same, of those that are not known to be safe on fewer SMs.
    pub longest_whole: u64,
    /// When its last large copy should end, or did; zero if it has made none.
    pub copied: u64,
}

impl Report {
    /// How far the program is behind where it would be alone.
    pub fn lost_by(&self, now: u64) -> u64 {
        self.lost.saturating_add(self.starved.map_or(0, |since| now.saturating_sub(since)))
    }
}
