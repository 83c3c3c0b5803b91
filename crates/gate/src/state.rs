//! What a gate knows of its process's launches.

use std::sync::atomic::Ordering::Relaxed;

use crate::backlog::{Backlog, Stream, Timing};
use crate::costs::{Costs, Estimate, Key};
use crate::driver::{self, Handle};
use crate::gate::{Launch, Work};
use crate::jobs::Jobs;
use crate::os;
use crate::page::{NEVER, Page};
use crate::recorder::Recorder;
use crate::skimming::{Skimming, Tally};

/// Never locked during a launch, which can wait for another thread's.
#[derive(Default)]
pub struct State {
    pub costs: Costs,
    pub backlog: Backlog,
    pub jobs: Jobs,
    pub skimming: Skimming,
    pub recorder: Option<Recorder>,
    /// Launch calls under way, and those among them that are held.
    pub calls: u32,
    pub held: u32,
    /// Waits for the card under way that began while the tenant was alone.
    pub waits: u32,
    /// When the program was last seen at work on the card.
    pub worked: u64,
    /// When the watcher will wake by itself.
    pub next_look: u64,
    /// Whether the watcher is to tell the daemon that a job has begun.
    pub has_news: bool,
    /// Whether the driver may no longer be called, or nothing would see work end.
    pub is_shut: bool,
    previous: Handle,
}

impl State {
    pub fn new(recorder: Option<Recorder>) -> Self {
        Self { recorder, ..Self::default() }
    }

    /// Catches up with the card.
    pub fn poll(&mut self, page: &Page, now: u64) {
        let Self { backlog, costs, recorder, .. } = self;
        let moved = driver::beside_captures(|| {
            backlog.poll(now, |key, call, took| {
                costs.learn(key, took);
                if let Some((recorder, call)) = recorder.as_mut().zip(call) {
                    recorder.launched(call, took);
                }
            })
        });
        if moved {
            page.reports.active.store(now, Relaxed);
        }
        page.reports
            .backlog
            .store(if backlog.drained(now).is_some() { 0 } else { backlog.end(now) }, Relaxed);
    }

    /// Takes a kernel into the job under way with no call to the driver, if it needs nothing more; says if it did.
    /// Those that follow it may then be skimmed.
    #[inline]
    pub fn coast(&mut self, tally: &Tally, page: &Page, launch: &Launch, now: u64) -> bool {
        let Work::Kernel(function, shape) = &launch.work else { return false };
        self.note_skimmed(tally, page, now);
        if self.may_have_ended(page, now) || !self.jobs.goes_on(page, now) {
            return false;
        }
        let key = Key::kernel(*function, shape, self.previous);
        let takes = |cost| self.backlog.add_loosely(launch.stream, cost, now);
        let Some(cost) = self.costs.launching_untimed(key, takes) else { return false };
        (self.previous, self.worked) = (*function, now);
        page.reports.note_length(cost);
        page.reports.active.store(now, Relaxed);
        if self.skimming.is_due()
            && let Some((stream, room)) = self.backlog.loose_room(launch.stream)
        {
            tally.allow(key, cost);
            self.skimming.start(tally, stream, *function, room, now);
        }
        true
    }

    /// Puts skimmed launches in the backlog, and takes them as a sign that the program is at work `now`.
    #[inline]
    pub fn note_skimmed(&mut self, tally: &Tally, page: &Page, now: u64) {
        if let Some(skimmed) = self.skimming.collect(tally, now) {
            self.backlog.add(skimmed.stream, skimmed.work, skimmed.since);
            (self.previous, self.worked) = (skimmed.function, self.worked.max(now));
            page.reports.active.store(now, Relaxed);
        }
    }

    /// Has launches metered again, and says whether they were being skimmed.
    pub fn stop_skimming(&mut self, tally: &Tally, page: &Page, now: u64) -> bool {
        let was_on = self.skimming.stop(tally);
        self.note_skimmed(tally, page, now);
        was_on
    }

    #[inline]
    fn may_have_ended(&self, page: &Page, now: u64) -> bool {
        self.jobs.linger(page).is_some_and(|linger| now.saturating_sub(self.worked) > linger)
    }

    /// Ends a job that was over before the watcher came to look.
    pub fn catch_up(&mut self, page: &Page, now: u64) {
        let is_idle = self.calls == 0 && self.waits == 0 && self.backlog.end(now) == now;
        if self.jobs.is_open() && is_idle && self.may_have_ended(page, now) {
            self.poll(page, now);
            if let Some((ended, linger)) = self.ended(now).zip(self.jobs.linger(page))
                && now - ended > linger
            {
                self.jobs.close(page, ended);
            }
        }
    }

    /// When the program's work ended, if it has.
    pub fn ended(&self, now: u64) -> Option<u64> {
        self.backlog.drained(now).map(|at| at.max(self.worked))
    }

    pub fn key(&mut self, work: &Work) -> Key {
        match work {
            Work::Kernel(function, shape) => {
                Key::kernel(*function, shape, std::mem::replace(&mut self.previous, *function))
            }
            Work::Graph(graph) => Key::graph(graph.serial),
        }
    }

    pub fn start_timing(
        &mut self,
        launch: &Launch,
        stream: Stream,
        key: Key,
        estimate: Estimate,
    ) -> Option<Timing> {
        let call = self.recorder.as_mut().and_then(|recorder| recorder.note(launch));
        let (start, is_first) = (self.backlog.record(stream, true)?, estimate.samples == 0);
        // Once it has been uploaded, a graph starts to run long before its launch call returns.
        let starts_early = matches!(launch.work, Work::Graph(_)) && !is_first;
        let free = if starts_early { NEVER } else { self.backlog.free(stream, os::now()) };
        Some(Timing { start, key, is_first, free, call })
    }
}
