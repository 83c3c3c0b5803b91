//! Where a process's jobs begin and end: where it says, or else where its use of the card does.

use crate::costs::Key;
use crate::messages::{Job, Orders, Work};
use crate::startup::Startup;
use crate::time::{BRIEF_PAUSE, MILLISECOND};

/// A foreground's job outlasts a pause of this long or of an eighth of its age, but of a 32nd to an eighth of its period
/// or deadline. Eager programs pause after each of their many waits for the card.
const PAUSE: u64 = 3 * MILLISECOND;
/// After so many jobs in a row with the same launches, the next is over as soon as it has made them too.
const ALIKE: u32 = 3;
/// With no period to go by, only a pause of so many times that leaves no doubt that a new job follows.
const CLEAR: u64 = 4;

#[derive(Clone, Copy, Debug, Default)]
struct Open {
    job: Job,
    /// When the program began it, and how much time it had lost by then.
    started: u64,
    lost: u64,
    /// Up to when its waits have been counted.
    counted: u64,
    longest_pause: u64,
    first: Key,
    deadline: u64,
    is_declared: bool,
    /// Whether a clear pause came before it.
    is_apart: bool,
    /// Whether it has launched something for the first time, as a program does while it starts up.
    is_cold: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Jobs {
    open: Option<Open>,
    last: Option<Open>,
    /// Those that have not been reported.
    pub ended: Vec<Job>,
    pub startup: Startup,
    /// When the latest job was due.
    due: u64,
    /// The jobs that the program has begun and not yet ended; they count as one.
    declared: u32,
    /// Whether the program has waited for the card, and launched nothing since.
    has_waited: bool,
    /// The launches of the latest jobs that stood apart.
    sizes: [u64; 5],
    /// The last launch and the size of the latest, and how many in a row were so.
    pattern: ((Key, u64), u32),
}

impl Jobs {
    #[inline]
    pub fn began(&self) -> Option<u64> {
        self.open.as_ref().map(|open| open.job.began)
    }

    /// What the job under way has consisted of by `now`, when the program has `lost` so much in all.
    pub fn work(&self, now: u64, lost: u64) -> Work {
        let time = |open: Open| now.saturating_sub(open.started + (lost - open.lost));
        self.open.map_or(Work::default(), |open| Work { time: time(open), ..open.job.work })
    }

    /// Counts kernels that are `busy` for so long in all.
    #[inline]
    pub fn add(&mut self, launches: u64, busy: u64, is_copy: bool, is_first: bool) {
        let Some(Open { job: Job { work, .. }, is_cold, .. }) = &mut self.open else { return };
        work.pauses += u64::from((is_copy || self.has_waited) && work.launches > 0);
        (work.launches, work.busy) = (work.launches + launches, work.busy + busy);
        (*is_cold, self.has_waited) = (*is_cold || is_first, false);
    }

    pub fn add_busy(&mut self, busy: u64) {
        self.open.iter_mut().for_each(|open| open.job.work.busy += busy);
    }

    /// The program may have been waiting for the card `from` one time `to` another. No moment counts twice.
    pub fn add_wait(&mut self, from: u64, to: u64) {
        let Some(open) = &mut self.open else { return };
        open.job.waited += to.saturating_sub(from.max(open.counted));
        open.counted = open.counted.max(to);
    }

    /// The program has waited for the card; says whether it had launched anything since it last did.
    pub fn waited(&mut self) -> bool {
        !std::mem::replace(&mut self.has_waited, true)
    }

    /// Whether a launch now begins the next job, though the last has not been seen to end. A foreground that has
    /// fallen behind leaves no pause between its jobs, but waits for the card, or `has_polled` until its work ended.
    #[inline]
    pub fn is_overtaken(&self, orders: &Orders, has_polled: bool, now: u64) -> bool {
        let Some(open) = self.open.as_ref().filter(|_| self.has_waited || has_polled) else { return false };
        let (age, launches) = (now.saturating_sub(self.due), open.job.work.launches);
        let next = if orders.period > 0 { orders.period / 16 * 15 } else { orders.deadline / 4 * 3 };
        if self.declared > 0 || next == 0 || age < next {
            return false;
        }
        let usual = usual_size(self.sizes);
        // Parting a job that has given no sign of its end must not hide that it is late.
        match (orders.period, usual) {
            (0, 0) => true,
            (0, _) if launches == usual || launches == usual * (open.job.work.pauses + 1) => true,
            (0, _) | (_, 0) => age > orders.deadline + BRIEF_PAUSE,
            _ => launches >= usual,
        }
    }

    /// The job under way began with that launch.
    pub fn begins_with(&mut self, first: Key) {
        self.open.iter_mut().for_each(|open| open.first = first);
    }

    /// The program has paused for so long before its `next` launch. Says whether that begins a request which was already
    /// waiting: the job has its usual size, none of its own pauses came near, and it began with the same launch.
    pub fn pause(&mut self, length: u64, next: Key, orders: &Orders) -> bool {
        let Some(open) = &mut self.open else { return false };
        let stands_out = length > (2 * open.longest_pause).max(MILLISECOND) && open.job.work.pauses > 0;
        open.longest_pause = open.longest_pause.max(length);
        let is_request =
            orders.period == 0 && orders.deadline > 0 && self.declared == 0 && next == open.first;
        stands_out && is_request && self.has_waited && open.job.work.launches == usual_size(self.sizes)
    }

    /// Without one, a job that is overtaken may only have paused, and is taken to have lasted until then.
    pub fn has_usual_size(&self) -> bool {
        self.sizes != [0; 5]
    }

    /// For how long the card must be left alone for the job to be over; nothing while the program says it is not.
    /// Its `last` launch was made at `worked`, and the host has been seen to take a `pause` after that. Its work
    /// `ended` then, or later if it waited in a way that no hook sees.
    pub fn linger(&self, orders: &Orders, last: Key, [worked, ended]: [u64; 2], pause: u64) -> Option<u64> {
        let open = self.open.as_ref().filter(|_| self.declared == 0)?;
        let is_within_job = pause < orders.period / 2 && worked + pause < self.due + orders.period / 4 * 3;
        // What was learned may be the time between two jobs, so it must not reach to the next.
        let awaited =
            (worked + pause + pause / 2).min(self.due + orders.period / 8 * 7).saturating_sub(ended);
        // Requests for so many tokens are alike until one asks for more.
        let may_go_on = orders.period == 0 && open.job.work.pauses > 0;
        let is_complete = self.pattern.0 == (last, open.job.work.launches) && self.pattern.1 >= ALIKE;
        let linger = match () {
            () if open.is_declared => 0,
            () if is_within_job && pause > 0 => open.patience(orders, worked).max(awaited),
            () if is_complete && !may_go_on => BRIEF_PAUSE,
            () => open.patience(orders, worked),
        };
        Some(linger.max(orders.linger))
    }

    /// How long the job under way can go unwatched: the less, the nearer it is to the length of the last.
    pub fn leeway(&self, now: u64) -> u64 {
        let length = self.last.map_or(0, |last| last.job.ended - last.started);
        let expected = self.open.map_or(now, |open| open.started) + length;
        if now < expected { (expected - now) / 2 } else { (now - expected) / 8 }
    }

    /// The program says that it begins a job; returns whether that is outside any other.
    pub fn declare(&mut self) -> bool {
        self.declared += 1;
        self.declared == 1
    }

    pub fn end_declared(&mut self) -> bool {
        self.declared = self.declared.saturating_sub(1);
        self.declared == 0
    }

    pub fn open(&mut self, orders: &Orders, now: u64, lost: u64) {
        let is_apart = |last: Open| now > last.job.ended + last.patience(orders, last.job.ended);
        let (is_declared, is_apart) = (self.declared > 0, self.last.is_none_or(is_apart));
        let (period, mut job) = (orders.period, Job { began: now, ..Job::default() });
        let late = self.last.filter(|last| period > 0 && last.job.ended + period / 16 >= self.due + period);
        if let Some(last) = late {
            let periods = (now.saturating_sub(self.due) + period / 16) / period;
            if !last.is_cold {
                job.skipped = periods.saturating_sub(1).min(last.job.ended.saturating_sub(self.due) / period);
            }
            if !is_apart && !is_declared && !last.is_cold {
                job.began = now.min(self.due + periods * period);
            }
        } else if !is_apart && (period == 0 || now < self.due + period / 16 * 15) {
            self.pattern.1 = 0;
        }
        let is_clear = |last: Open| match period {
            0 => now > last.job.ended + last.patience(orders, last.job.ended) * CLEAR,
            _ => (is_apart || late.is_none()) && now >= self.due + period / 4 * 3,
        };
        job.is_unsure = !is_declared && !self.last.is_none_or(|last| last.is_cold || is_clear(last));
        self.due = job.began;
        self.open = Some(Open {
            job,
            started: now,
            lost,
            counted: now,
            longest_pause: 0,
            first: Key::default(),
            deadline: orders.deadline,
            is_declared,
            is_apart,
            is_cold: false,
        });
    }

    /// Ends the job under way. Its `last` launch is given if a clear pause has followed.
    pub fn close(&mut self, ended: u64, lost: u64, last: Option<Key>) {
        let work = self.work(ended, lost);
        let Some(open) = self.open.take() else { return };
        let ended = ended.max(open.started);
        let is_host_late = work.busy < open.deadline && ended > open.job.began + open.deadline;
        let is_startup = self.startup.close(work.launches, is_host_late) && !open.is_declared;
        let job = Job { ended, is_startup, work, ..open.job };
        // Two parts between clear pauses were one job, which was parted for want of a size to go by.
        let is_unsized = !self.has_usual_size() && last.is_some() && !open.is_apart;
        if let Some(first) = self.last.filter(|it| is_unsized && it.is_apart) {
            self.sizes[0] = first.job.work.launches + work.launches;
        }
        if is_startup {
            self.sizes = [0; 5];
        } else if let Some(last) = last.filter(|_| open.is_apart) {
            self.sizes.rotate_right(1);
            self.sizes[0] = work.launches;
            let pattern = (last, work.launches);
            self.pattern =
                (pattern, if self.pattern.0 == pattern { self.pattern.1.saturating_add(1) } else { 1 });
        }
        self.last = Some(Open { job, ..open });
        self.ended.push(job);
    }
}

/// The median. Sizes that have not been seen yet are zeros.
fn usual_size(mut sizes: [u64; 5]) -> u64 {
    sizes.sort_unstable();
    sizes[(sizes.len() + sizes.iter().filter(|&&it| it == 0).count() - 1) / 2]
}

impl Open {
    /// The longest pause at `now` that is taken to lie within it.
    fn patience(&self, orders: &Orders, now: u64) -> u64 {
        let horizon = if orders.period > 0 { orders.period } else { orders.deadline };
        PAUSE.max(horizon / 32).max(now.saturating_sub(self.started) / 8).min(horizon / 8).max(BRIEF_PAUSE)
    }
}
