//! The stretches of a foreground's job in which its host sets the pace.
//!
//! Between two waits for the card, an eager program can launch for 10 ms what runs in 2. The driver's turns with
//! another process cost it nothing then: its kernels queue up, and each turn clears them. They cost it only when it
//! waits. So others may have the card until shortly before the wait that is expected.

use crate::costs::Key;
use crate::time::{MICROSECOND, MILLISECOND};

/// A shorter stretch holds no two of the driver's turns.
const SHORTEST: u64 = 4 * MILLISECOND;
/// A stretch should last as long as the shortest of so many, less a 16th and the `LEAD`.
const SEEN: usize = 4;
const LEAD: u64 = 300 * MICROSECOND;
/// A longer pause ends a stretch, since it may be a wait that no hook sees, such as one by polling.
const PAUSE: u64 = MILLISECOND;
/// A stretch that pauses while it is shared is not shared the next so many times: four times as many for each such
/// failure, and half as many for each success.
const RESTS: (u32, u32) = (2, 1024);
const MOST_KNOWN: usize = 32;

/// Stretches are known by their first launch.
#[derive(Clone, Debug, Default)]
struct Known {
    key: Key,
    /// The newest first.
    times: [u64; SEEN],
    /// How long the kernels of the latest ran.
    busy: u64,
    rests: u32,
    penalty: u32,
}

#[derive(Clone, Copy, Debug)]
struct Open {
    key: Key,
    began: u64,
    busy: u64,
    shared_until: Option<u64>,
}

#[derive(Clone, Debug, Default)]
pub struct Stretches {
    known: Vec<Known>,
    open: Option<Open>,
}

impl Stretches {
    /// Until when the stretch under way can share the card. That may have passed.
    pub fn shared_until(&self) -> Option<u64> {
        self.open.and_then(|open| open.shared_until)
    }

    pub fn is_open(&self) -> bool {
        self.open.is_some()
    }

    /// A launch goes after being `held` for so long, behind so much `queued` work.
    pub fn launching(&mut self, key: Key, held: u64, queued: u64, now: u64) {
        let Some(open) = &mut self.open else {
            let known = self.known.iter_mut().find(|it| it.key == key);
            let shared_until = known.and_then(Known::span_to_share).map(|span| now + span);
            return self.open = Some(Open { key, began: now, busy: 0, shared_until });
        };
        open.began += held;
        // By turns it has half of the card, which must clear the queue before the wait.
        open.shared_until = open.shared_until.filter(|&until| now >= until || now + queued * 2 < until);
    }

    pub fn add_busy(&mut self, busy: u64) {
        self.open.iter_mut().for_each(|open| open.busy += busy);
    }

    /// The host has been `quiet` for so long since it last `worked`.
    pub fn pause(&mut self, worked: u64, quiet: u64) {
        if quiet <= PAUSE {
            return;
        }
        let Some(open) = self.open.take_if(|open| open.shared_until > Some(worked)) else {
            return self.end(worked);
        };
        for known in self.known.iter_mut().filter(|it| it.key == open.key) {
            known.penalty = (known.penalty * 4).clamp(RESTS.0, RESTS.1);
            known.rests = known.penalty;
        }
    }

    /// The host waits for the card, or is through with the job.
    pub fn end(&mut self, now: u64) {
        let Some(Open { key, began, busy, shared_until }) = self.open.take() else { return };
        let time = now.saturating_sub(began);
        let mut known = match self.known.iter().position(|it| it.key == key) {
            Some(index) => self.known.remove(index),
            None if time >= SHORTEST => Known { key, ..Known::default() },
            None => return,
        };
        known.times.rotate_right(1);
        (known.times[0], known.busy) = (time, busy);
        known.penalty /= 1 + u32::from(shared_until.is_some());
        self.known.truncate(MOST_KNOWN - 1);
        self.known.insert(0, known);
    }
}

impl Known {
    fn span_to_share(&mut self) -> Option<u64> {
        let is_resting = self.rests > 0;
        self.rests = self.rests.saturating_sub(1);
        let time = self.times.into_iter().min()?;
        (!is_resting && time >= SHORTEST && self.busy * 5 <= time * 2).then(|| time - time / 16 - LEAD)
    }
}
