//! The work that a process has in flight, measured in time.
//!
//! Each stream's work is projected from its launches' estimates. Events recorded now and then show how far
//! the card has really got, and move the projection.

use std::collections::VecDeque;

use crate::costs::Key;
use crate::device::{Device, Event, Kind, Stream, StreamName};
use crate::time::MICROSECOND;

/// An event follows this much work, or this many launches. Each costs the host and the card about 2 us.
const MARK_AFTER: (u64, u32) = (400 * MICROSECOND, 96);
/// The same for short kernels while no grant depends on the projection.
const LOOSE_MARK_AFTER: (u64, u32) = (2_000 * MICROSECOND, 512);
const IDLE_TRACKS: usize = 16;

/// A launch with an event on each side.
#[derive(Clone, Debug)]
pub struct Timing {
    pub start: Event,
    pub key: Key,
    pub kind: Kind,
    /// Whether its estimate is a guess.
    pub is_first: bool,
    /// From when the stream stands idle until the launch call returns, which may have to load the kernel first.
    pub free: u64,
}

/// The `idle` time until a launch call was seen to return is taken off its kernel's. But a thread that lost its core
/// after the call may have missed the kernel itself, and one that seems to take no time is then queued without bound.
fn is_credible(took: u64, idle: u64) -> bool {
    const LONGEST_CALL: u64 = 300 * MICROSECOND;
    idle <= LONGEST_CALL.max(took / 4)
}

#[derive(Clone, Debug)]
struct Mark {
    event: Event,
    /// When the card should get there.
    due: u64,
    recorded: u64,
    timing: Option<Timing>,
}

impl Mark {
    fn ends_copy(&self) -> bool {
        self.timing.as_ref().is_some_and(|timing| timing.kind == Kind::Copy)
    }
}

#[derive(Clone, Debug, Default)]
struct Track {
    stream: Stream,
    marks: VecDeque<Mark>,
    /// When all its work should have ended, and how much of the end of that is copies.
    free: u64,
    copies: u64,
    /// The work and the launches since the last mark.
    unmarked: (u64, u32),
}

impl Track {
    #[inline]
    fn add(&mut self, cost: u64, now: u64) {
        (self.free, self.copies) = (self.free.max(now) + cost, 0);
        self.unmarked = (self.unmarked.0 + cost, self.unmarked.1 + 1);
    }

    #[inline]
    fn is_within(&self, (work, launches): (u64, u32)) -> bool {
        self.unmarked.0 < work && self.unmarked.1 < launches
    }

    fn is_drained(&self, now: u64) -> bool {
        self.marks.is_empty() && self.free <= now
    }

    /// The first mark, which was `due`, turns out to be passed at `actual`, and everything behind it moves along.
    fn correct(&mut self, due: u64, actual: u64) {
        for time in self.marks.iter_mut().map(|mark| &mut mark.due).chain([&mut self.free]) {
            *time = (*time + actual).saturating_sub(due);
        }
    }
}

/// What a look at the card showed.
#[derive(Debug, Default)]
pub struct Sighting {
    pub has_moved: bool,
    /// How far the work is ahead of its projection, and how far behind it beside another tenant's.
    pub early: u64,
    pub late: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Backlog {
    tracks: Vec<Track>,
    /// Launches in flight whose estimates are guesses.
    pub guesses: u32,
}

impl Backlog {
    /// When the kernels should have ended, if their streams have to take turns; `now` if they have.
    pub fn end(&self, now: u64) -> u64 {
        now + self.tracks.iter().map(|track| track.free.saturating_sub(track.copies + now)).sum::<u64>()
    }

    /// When the last stream should be free, or was.
    pub fn free(&self) -> u64 {
        self.tracks.iter().map(|track| track.free).max().unwrap_or(0)
    }

    /// When the last of the work ended, if it has.
    pub fn drained(&self, now: u64) -> Option<u64> {
        self.tracks.iter().all(|track| track.is_drained(now)).then(|| self.free())
    }

    pub fn has_kernels(&self, now: u64) -> bool {
        let has_kernels = |it: &Track| it.free > it.copies + now || !it.marks.iter().all(Mark::ends_copy);
        self.tracks.iter().any(has_kernels)
    }

    /// If only copies are running, when the first stream will be through with its.
    pub fn copying_until(&self, now: u64) -> Option<u64> {
        let until =
            |track: &Track| track.marks.iter().take_while(|it| it.ends_copy()).last().map(|it| it.due);
        self.tracks.iter().filter(|track| !track.is_drained(now)).map(until).min()?
    }

    /// When the next copy should begin or end.
    pub fn next_copy(&self) -> Option<u64> {
        let copying = self.tracks.iter().filter(|track| track.marks.iter().any(Mark::ends_copy));
        copying.map(|track| track.marks[0].due).min()
    }

    /// When `stream` should be free for more work, or was.
    pub fn free_on(&self, stream: Stream) -> u64 {
        self.tracks.iter().find(|track| track.stream == stream).map_or(0, |track| track.free)
    }

    /// Counts a launch, and says whether a [`mark`](Self::mark) should follow it.
    pub fn add(&mut self, stream: Stream, kind: Kind, cost: u64, now: u64) -> bool {
        let track = self.track(stream, now);
        let copies = if kind == Kind::Copy { track.copies + cost } else { 0 };
        track.add(cost, now);
        track.copies = copies;
        !track.is_within(MARK_AFTER)
    }

    /// Counts a short kernel unless a mark should follow it, and says whether it did.
    #[inline]
    pub fn add_unmarked(&mut self, name: StreamName, cost: u64, is_loose: bool, now: u64) -> bool {
        let (work, launches) = if is_loose { LOOSE_MARK_AFTER } else { MARK_AFTER };
        let track = self.tracks.iter_mut().find(|track| track.stream.name == name);
        let track = track.filter(|track| cost < MARK_AFTER.0 && track.is_within((work - cost, launches - 1)));
        track.map(|track| track.add(cost, now)).is_some()
    }

    /// The stream of that name, and how much more work it takes loosely.
    pub fn loose_room(&self, name: StreamName) -> Option<(Stream, u64)> {
        let track = self.tracks.iter().find(|track| track.stream.name == name)?;
        Some((track.stream, LOOSE_MARK_AFTER.0.saturating_sub(track.unmarked.0)))
    }

    /// The program has seen the work on one stream, or on all of them, end by `now`.
    pub fn settle(&mut self, name: Option<StreamName>, now: u64) {
        let has_ended =
            |it: &&mut Track| it.marks.is_empty() && name.is_none_or(|name| it.stream.name == name);
        for track in self.tracks.iter_mut().filter(has_ended) {
            (track.free, track.unmarked) = (track.free.min(now), (0, 0));
        }
    }

    pub fn mark(&mut self, stream: Stream, timing: Option<Timing>, now: u64, device: &mut impl Device) {
        let Some(event) = device.record(stream, timing.is_some()) else {
            return timing.into_iter().for_each(|timing| device.release(timing.start));
        };
        self.guesses += u32::from(timing.as_ref().is_some_and(|timing| timing.is_first));
        let track = self.track(stream, now);
        (track.free, track.unmarked) = (track.free.max(now), (0, 0));
        track.marks.push_back(Mark { event, due: track.free, recorded: now, timing });
    }

    /// Marks the end of a stream's work in flight, unless it has been.
    pub fn mark_end(&mut self, stream: Stream, now: u64, device: &mut impl Device) {
        if self.tracks.iter().any(|it| it.stream == stream && it.unmarked.1 > 0 && it.free > now) {
            self.mark(stream, None, now, device);
        }
    }

    /// Asks the card how far it has got. `timed` is given each timed launch that has ended, its length, whether
    /// it was in flight before the time until which the card was `contended`, and whether its estimate was a guess.
    pub fn poll(
        &mut self,
        now: u64,
        contended: u64,
        device: &mut impl Device,
        mut timed: impl FnMut(Key, u64, bool, bool),
    ) -> Sighting {
        let mut seen = Sighting::default();
        for track in &mut self.tracks {
            while let Some(first) = track.marks.front() {
                let (is_pending, due) = (device.is_pending(&first.event), first.due);
                let is_contended = first.recorded < contended;
                if is_pending == (due < now) {
                    track.correct(due, now);
                    seen.early = seen.early.max(due.saturating_sub(now));
                    if is_contended && self.guesses == 0 {
                        seen.late = seen.late.max(now.saturating_sub(due));
                    }
                }
                let Some(mark) = (!is_pending).then(|| track.marks.pop_front()).flatten() else { break };
                if let Some(Timing { start, key, kind, is_first, free }) = mark.timing {
                    let idle = mark.recorded.saturating_sub(free);
                    let length = device.length(&start, &mark.event, idle);
                    if let Some(took) = length.filter(|&took| kind != Kind::Kernel || is_credible(took, idle))
                    {
                        timed(key, took, is_contended, is_first && kind != Kind::Copy);
                    }
                    self.guesses -= u32::from(is_first);
                    device.release(start);
                }
                device.release(mark.event);
                seen.has_moved = true;
            }
        }
        seen
    }

    pub fn clear(&mut self, device: &mut impl Device) {
        for mark in std::mem::take(self).tracks.into_iter().flat_map(|track| track.marks) {
            mark.timing.into_iter().map(|it| it.start).chain([mark.event]).for_each(|it| device.release(it));
        }
    }

    fn track(&mut self, stream: Stream, now: u64) -> &mut Track {
        let index = self.tracks.iter().position(|track| track.stream == stream).unwrap_or_else(|| {
            if self.tracks.len() >= IDLE_TRACKS {
                self.tracks.retain(|track| !track.is_drained(now));
            }
            self.tracks.push(Track { stream, free: now, ..Track::default() });
            self.tracks.len() - 1
        });
        &mut self.tracks[index]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Its events lie so far apart.
    struct Card(u64);

    impl Device for Card {
        fn record(&mut self, _: Stream, _: bool) -> Option<Event> {
            Some(Event { handle: 0, context: 0, timed: Some(0) })
        }

        fn is_pending(&mut self, _: &Event) -> bool {
            false
        }

        fn length(&mut self, _: &Event, _: &Event, idle: u64) -> Option<u64> {
            Some(self.0.saturating_sub(idle))
        }

        fn release(&mut self, _: Event) {}
    }

    /// What is learned of a kernel whose launch call is seen to return, and whose end is marked, at these microseconds.
    fn learned(returned: u64, marked: u64) -> Option<u64> {
        let (mut backlog, card, stream) =
            (Backlog::default(), &mut Card(marked * MICROSECOND), Stream::default());
        let (start, key) = (card.record(stream, true).unwrap(), Key::default());
        let timing = Timing { start, key, kind: Kind::Kernel, is_first: true, free: 0 };
        backlog.mark(stream, Some(timing), returned * MICROSECOND, card);
        let mut found = None;
        backlog.poll(marked * MICROSECOND, 0, card, |_, took, _, _| found = Some(took / MICROSECOND));
        found
    }

    #[test]
    fn a_kernel_that_may_have_run_while_its_thread_had_no_core_teaches_nothing() {
        assert_eq!(
            [learned(10, 12), learned(10, 2_010), learned(5_000, 40_000)],
            [Some(2), Some(2_000), Some(35_000)]
        );
        assert_eq!([learned(1_500, 2_010), learned(5_000, 5_000)], [None, None]);
    }
}
