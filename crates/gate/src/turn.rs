//! When a launch may go ahead, and how it waits until then.

use std::sync::MutexGuard;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use crate::costs::{Estimate, Key};
use crate::gate::Gate;
use crate::page::{NEVER, Page};
use crate::state::State;
use crate::{MICROSECOND, MILLISECOND, os};

/// Launches in flight whose length is unknown.
const MOST_GUESSES: u32 = 2;
/// Work that has not moved for this long may be waiting for the very launch that is held behind it.
const STUCK: u64 = 50 * MILLISECOND;
const SHORTEST_SLEEP: u64 = 20 * MICROSECOND;
/// A sleeper shows this often that it is alive, and looks whether the daemon is.
const LONGEST_SLEEP: u64 = 50 * MILLISECOND;

pub fn is_open(state: &State, page: &Page, estimate: Estimate, now: u64) -> bool {
    let end = state.backlog.end(now);
    !page.orders.is_binding(now)
        || end + estimate.cost <= page.orders.until.load(SeqCst) && has_room(state, page, end - now)
}

fn has_room(state: &State, page: &Page, ahead: u64) -> bool {
    let depth = page.orders.depth.load(Relaxed);
    depth == NEVER || ahead <= depth && state.backlog.guesses < MOST_GUESSES
}

/// Sleeps until the launch fits both the grant and the bound on work in flight, or the daemon falls silent.
#[cold]
pub fn wait<'a>(
    gate: &'a Gate,
    mut state: MutexGuard<'a, State>,
    page: &Page,
    key: Key,
    estimate: &mut Estimate,
) -> MutexGuard<'a, State> {
    let (orders, reports, began) = (&page.orders, &page.reports, os::now());
    let (mut now, mut has_slept, mut told) = (began, false, None);
    let (due, mut reported) = (state.backlog.end(began), began);
    state.held += 1;
    while !state.is_shut && orders.is_binding(now) {
        let (turn, until) = (orders.turn.load(SeqCst), orders.until.load(SeqCst));
        state.poll(page, now);
        let (end, drained) = (state.backlog.end(now), state.backlog.drained(now));
        let ready = drained.map_or(end, |at| at.max(began));
        // The end of work that cannot move recedes as fast as grants are made to cover it.
        let is_stuck = drained.is_none() && end > due + STUCK;
        let behind = if is_stuck { reported.min(now) } else { ready };
        // A grant made to measure must not be lost to the time that it takes to wake.
        let start = if now < until { behind.max(orders.written.load(SeqCst)) } else { end };
        let fits = start + estimate.cost <= until;
        if fits && (has_room(&state, page, end - now) || now - began > STUCK) {
            break;
        }
        if state.costs.doubt(key, now - began) {
            *estimate = state.costs.launching(key);
            continue;
        }
        reports.active.store(now, Relaxed);
        reported = ready;
        reports.ready.store(ready, SeqCst);
        reports.need.store(if fits { 0 } else { estimate.cost }, SeqCst);
        reports.set_starved(drained.is_some(), ready.min(now));
        let news = (!fits).then_some((drained.is_some(), estimate.cost));
        if std::mem::replace(&mut told, news) != news && !fits {
            gate.link.ring();
        }
        let sleep = match drained {
            Some(_) => LONGEST_SLEEP,
            None if fits => (end - now).saturating_sub(orders.depth.load(Relaxed) / 2),
            None => end - now,
        };
        drop(state);
        os::sleep(&orders.turn, turn, sleep.max(SHORTEST_SLEEP + (now - began) / 32).min(LONGEST_SLEEP));
        (state, now, has_slept) = (gate.lock(), os::now(), true);
    }
    state.held -= 1;
    reports.held.fetch_add(has_slept.into(), Relaxed);
    reports.set_starved(false, now);
    if state.held == 0 {
        reports.need.store(0, SeqCst);
    }
    state
}
