//! The gate's own thread. It lets the meter look when the program makes no calls, and finds a restarted daemon.

use std::sync::atomic::Ordering::SeqCst;

use cotenant_meter::{MILLISECOND, Metering};

use crate::gate::Gate;
use crate::os;
use crate::recorder::Recorder;
use crate::state::State;

/// Between looks at the connection, and between writes of a recording.
const CHORES: u64 = 200 * MILLISECOND;

pub fn watch(gate: &Gate) {
    let mut chores = 0;
    loop {
        let (alarm, now) = (gate.alarm.load(SeqCst), os::now());
        if now >= chores {
            gate.find_daemon(now);
            gate.lock().events.recorder.iter_mut().for_each(Recorder::flush);
            chores = now + CHORES;
        }
        os::sleep(&gate.alarm, alarm, look(gate).min(CHORES));
    }
}

fn look(gate: &Gate) -> u64 {
    let (mut state, page, now) = (gate.lock(), gate.link.page(), os::now());
    state.read_orders(page, now);
    state.take_sums(&gate.sums, now);
    let State { meter, events, .. } = &mut *state;
    let (sleep, has_news) = (meter.look(now, events), meter.take_news());
    if has_news {
        gate.sums.close();
    }
    state.write_report(page, now);
    if has_news && !page.orders.is(Metering::Off) {
        gate.link.ring();
    }
    sleep
}
