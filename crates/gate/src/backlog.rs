//! The work that a process has in flight, measured in time.
//!
//! Each stream's work is projected from its launches' estimates. Events recorded now and then show how far
//! the card has really got, and move the projection.

use std::collections::{BTreeMap, VecDeque};

use crate::costs::Key;
use crate::driver::{self, Handle, PER_THREAD_STREAM};
use crate::recorder::Call;
use crate::{MICROSECOND, os};

/// An event follows this much work, or this many launches. Each costs the host and the card about 2 us.
const MARK_AFTER: u64 = 400 * MICROSECOND;
const MARK_AFTER_LAUNCHES: u32 = 96;
/// The same for short kernels while no grant depends on the projection.
const LOOSE_MARK_AFTER: u64 = 2_000 * MICROSECOND;
const LOOSE_MARK_AFTER_LAUNCHES: u32 = 512;
const IDLE_TRACKS: usize = 16;

/// Tells apart the streams that share a handle: the default ones of each context and thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stream {
    pub handle: Handle,
    context: Handle,
    thread: usize,
}

impl Stream {
    pub fn of(handle: Handle) -> Self {
        let context =
            if handle <= PER_THREAD_STREAM { driver::current_context() } else { driver::context_of(handle) };
        Self { handle, context, thread: owner(handle) }
    }

    #[cfg(test)]
    pub fn numbered(handle: Handle) -> Self {
        Self { handle, context: 0, thread: 0 }
    }
}

fn owner(stream: Handle) -> usize {
    if stream == PER_THREAD_STREAM { os::pthread_self() } else { 0 }
}

#[derive(Debug)]
pub struct Event {
    handle: Handle,
    context: Handle,
    timed: bool,
}

/// A launch with an event on each side.
#[derive(Debug)]
pub struct Timing {
    pub start: Event,
    pub key: Key,
    /// Whether its estimate is a guess.
    pub is_first: bool,
    /// From when the stream stands idle until the launch call returns, which may have to load the kernel first.
    pub free: u64,
    pub call: Option<Call>,
}

#[derive(Debug)]
struct Mark {
    event: Event,
    /// When the card should get there.
    due: u64,
    recorded: u64,
    timing: Option<Timing>,
}

#[derive(Debug)]
struct Track {
    stream: Stream,
    marks: VecDeque<Mark>,
    /// When all its work should have ended.
    free: u64,
    /// The work and the launches since the last mark.
    unmarked: (u64, u32),
}

impl Track {
    /// Whether the calling thread could mean it by `stream`. Only the driver knows the context.
    fn may_be(&self, stream: Handle) -> bool {
        self.stream.handle == stream && self.stream.thread == owner(stream)
    }

    fn add(&mut self, cost: u64, now: u64) {
        self.free = self.free.max(now) + cost;
        self.unmarked = (self.unmarked.0 + cost, self.unmarked.1 + 1);
    }

    /// The first mark turns out to be passed at `actual`, and everything behind it moves along.
    fn correct(&mut self, actual: u64) {
        let Some(due) = self.marks.front().map(|mark| mark.due) else { return };
        for time in self.marks.iter_mut().map(|mark| &mut mark.due).chain([&mut self.free]) {
            *time = (*time + actual).saturating_sub(due);
        }
    }
}

#[derive(Debug, Default)]
pub struct Backlog {
    tracks: Vec<Track>,
    /// Events to use again, by context and by whether they tell the time.
    spare: BTreeMap<(Handle, bool), Vec<Handle>>,
    /// Launches in flight whose estimates are guesses.
    pub guesses: u32,
}

impl Backlog {
    /// When all the work should have ended, if its streams have to take turns; `now` if it has.
    pub fn end(&self, now: u64) -> u64 {
        now + self.tracks.iter().map(|track| track.free.saturating_sub(now)).sum::<u64>()
    }

    /// When the last of the work ended, if it has.
    pub fn drained(&self, now: u64) -> Option<u64> {
        let ended = |track: &Track| (track.marks.is_empty() && track.free <= now).then_some(track.free);
        self.tracks.iter().try_fold(0, |last, track| Some(ended(track)?.max(last)))
    }

    /// When `stream` should be free for more work.
    pub fn free(&mut self, stream: Stream, now: u64) -> u64 {
        self.track(stream, now).free.max(now)
    }

    /// Counts a launch, and says whether a [`mark`](Self::mark) should follow it.
    pub fn add(&mut self, stream: Stream, cost: u64, now: u64) -> bool {
        let track = self.track(stream, now);
        track.add(cost, now);
        track.unmarked.0 >= MARK_AFTER || track.unmarked.1 >= MARK_AFTER_LAUNCHES
    }

    /// Counts a short launch without asking the driver anything, unless a mark is overdue; says whether it did.
    #[inline]
    pub fn add_loosely(&mut self, stream: Handle, cost: u64, now: u64) -> bool {
        let has_room = |track: &&mut Track| {
            cost < MARK_AFTER
                && track.unmarked.0 < LOOSE_MARK_AFTER
                && track.unmarked.1 < LOOSE_MARK_AFTER_LAUNCHES
        };
        let track = self.tracks.iter_mut().find(|track| track.may_be(stream)).filter(has_room);
        track.map(|track| track.add(cost, now)).is_some()
    }

    /// The calling thread's `stream`, and how much more work it takes loosely.
    pub fn loose_room(&self, stream: Handle) -> Option<(Stream, u64)> {
        let track = self.tracks.iter().find(|track| track.may_be(stream))?;
        Some((track.stream, LOOSE_MARK_AFTER.saturating_sub(track.unmarked.0)))
    }

    /// The program has seen the work on `stream`, or on all of them, end by `now`.
    pub fn settle(&mut self, stream: Option<Handle>, now: u64) {
        let has_ended =
            |track: &&mut Track| track.marks.is_empty() && stream.is_none_or(|stream| track.may_be(stream));
        for track in self.tracks.iter_mut().filter(has_ended) {
            (track.free, track.unmarked) = (track.free.min(now), (0, 0));
        }
    }

    /// Records an event on a stream that the calling thread is launching on.
    pub fn record(&mut self, stream: Stream, timed: bool) -> Option<Event> {
        let spare = self.spare.get_mut(&(stream.context, timed)).and_then(Vec::pop);
        let handle = spare.or_else(|| driver::create_event(stream.context, timed))?;
        let event = Event { handle, context: stream.context, timed };
        if driver::record(handle, stream.handle) {
            return Some(event);
        }
        self.recycle(event);
        None
    }

    pub fn mark(&mut self, stream: Stream, timing: Option<Timing>, now: u64) {
        let Some(event) = self.record(stream, timing.is_some()) else {
            return timing.into_iter().for_each(|timing| self.recycle(timing.start));
        };
        self.guesses += u32::from(timing.as_ref().is_some_and(|timing| timing.is_first));
        let track = self.track(stream, now);
        (track.free, track.unmarked) = (track.free.max(now), (0, 0));
        track.marks.push_back(Mark { event, due: track.free, recorded: now, timing });
    }

    pub fn recycle(&mut self, event: Event) {
        self.spare.entry((event.context, event.timed)).or_default().push(event.handle);
    }

    /// Asks the card how far it has got, gives `timed` each timed launch that has ended, and says whether any
    /// mark was passed.
    pub fn poll(&mut self, now: u64, mut timed: impl FnMut(Key, Option<Call>, u64)) -> bool {
        let mut moved = false;
        for index in 0..self.tracks.len() {
            while let Some(Mark { event, recorded, timing, .. }) = self.take_passed(index, now) {
                if let Some(Timing { start, key, is_first, free, call }) = timing {
                    if let Some(took) = driver::elapsed(start.handle, event.handle) {
                        timed(key, call, took.saturating_sub(recorded.saturating_sub(free)));
                    }
                    self.guesses -= u32::from(is_first);
                    self.recycle(start);
                }
                self.recycle(event);
                moved = true;
            }
        }
        moved
    }

    fn take_passed(&mut self, index: usize, now: u64) -> Option<Mark> {
        let track = &mut self.tracks[index];
        let first = track.marks.front()?;
        let is_pending = driver::is_pending(first.event.handle);
        if is_pending == (first.due < now) {
            track.correct(now);
        }
        if is_pending { None } else { track.marks.pop_front() }
    }

    /// Destroys every event, since a context is about to take its own with it.
    pub fn clear(&mut self) {
        let Self { tracks, spare, .. } = std::mem::take(self);
        let marks = tracks.into_iter().flat_map(|track| track.marks);
        let events =
            marks.flat_map(|mark| [Some(mark.event), mark.timing.map(|timing| timing.start)]).flatten();
        events.map(|event| event.handle).chain(spare.into_values().flatten()).for_each(driver::destroy_event);
    }

    fn track(&mut self, stream: Stream, now: u64) -> &mut Track {
        let index = self.tracks.iter().position(|track| track.stream == stream).unwrap_or_else(|| {
            if self.tracks.len() >= IDLE_TRACKS {
                self.tracks.retain(|track| !track.marks.is_empty() || track.free > now);
            }
            self.tracks.push(Track { stream, marks: VecDeque::new(), free: now, unmarked: (0, 0) });
            self.tracks.len() - 1
        });
        &mut self.tracks[index]
    }
}
