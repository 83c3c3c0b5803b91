//! The gate's own thread. It sees a job end when the program makes no more calls, and finds a restarted daemon.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use crate::gate::Gate;
use crate::recorder::Recorder;
use crate::state::State;
use crate::{MICROSECOND, MILLISECOND, os};

/// Between looks at the connection, and between writes of a recording.
const CHORES: u64 = 200 * MILLISECOND;
/// Between looks at work that is due to end, and at work that is not.
const SHORTEST_SLEEP: u64 = 50 * MICROSECOND;
pub const LONGEST_SLEEP: u64 = 2 * MILLISECOND;

pub fn watch(gate: &Gate) {
    let mut chores = 0;
    loop {
        let (alarm, now) = (gate.alarm.load(SeqCst), os::now());
        if now >= chores {
            do_chores(gate, now);
            chores = now + CHORES;
        }
        let (mut state, now) = (gate.lock(), os::now());
        if std::mem::take(&mut state.has_news) {
            gate.link.ring();
        }
        let sleep = look(gate, &mut state, now).unwrap_or(CHORES);
        state.next_look = now + sleep;
        drop(state);
        os::sleep(&gate.alarm, alarm, sleep);
    }
}

fn do_chores(gate: &Gate, now: u64) {
    let offer = gate.link.dial(now);
    let mut state = gate.lock();
    if let Some(offer) = offer {
        gate.link.accept(offer);
        state.jobs.publish(gate.link.page());
    }
    state.recorder.iter_mut().for_each(Recorder::flush);
    if gate.dialled.load(SeqCst) == 0 {
        os::wake(&gate.dialled);
    }
}

/// Ends the job if it is over, or else says when to look again.
fn look(gate: &Gate, state: &mut State, now: u64) -> Option<u64> {
    let page = gate.link.page();
    if state.is_shut || !state.jobs.is_open() {
        return None;
    }
    state.note_skimmed(&gate.tally, page, now);
    let quiet = now.saturating_sub(state.worked);
    let linger = state.jobs.linger(page);
    // Alone, the next launch can end the job in arrears, and each look may take the program's core.
    let leeway = gate.is_alone(page).then(|| state.jobs.leeway(now).min(LONGEST_SLEEP).max(quiet / 64));
    // While launches keep coming they do the polling, and the driver's lock is better left to them.
    let patience = linger.unwrap_or(LONGEST_SLEEP).min(LONGEST_SLEEP);
    if state.calls > 0 || quiet < patience {
        let sleep = if state.held > 0 {
            CHORES
        } else {
            patience.saturating_sub(quiet).max(leeway.unwrap_or(quiet / 8))
        };
        return Some(sleep.clamp(SHORTEST_SLEEP, CHORES));
    }
    state.poll(page, now);
    if let Some(leeway) = leeway.filter(|_| state.waits > 0) {
        return Some(leeway.clamp(SHORTEST_SLEEP, CHORES));
    }
    let Some(ended) = state.ended(now) else {
        let overdue = now.saturating_sub(page.reports.active.load(Relaxed)) / 128;
        return Some(
            (state.backlog.end(now) - now)
                .clamp(SHORTEST_SLEEP + overdue.min(LONGEST_SLEEP / 2), LONGEST_SLEEP),
        );
    };
    let Some(over) = linger.map(|linger| ended.saturating_add(linger)) else {
        return Some((quiet / 8).clamp(LONGEST_SLEEP, CHORES));
    };
    if now < over {
        return Some((over - now).min(CHORES));
    }
    if state.stop_skimming(&gate.tally, page, now) {
        state.skimming.break_habit();
    }
    state.jobs.close(page, ended);
    gate.link.ring();
    None
}
