//! The driver's events, for the meter.

use std::collections::BTreeMap;

use cotenant_meter::{Device, Event, Stream};

use crate::abi::Handle;
use crate::recorder::{Call, Recorder};
use crate::{driver, os};

#[derive(Default)]
pub struct Events {
    /// Whether the driver may no longer be called.
    pub is_shut: bool,
    pub recorder: Option<Recorder>,
    /// The launches that the recorder waits for, by the event before each.
    pub calls: BTreeMap<Handle, Call>,
    /// Events to use again, by context and by whether they tell the time.
    spare: BTreeMap<(Handle, bool), Vec<Handle>>,
}

impl Events {
    pub fn destroy_spares(&mut self) {
        std::mem::take(&mut self.spare).into_values().flatten().for_each(driver::destroy_event);
    }
}

impl Device for Events {
    fn record(&mut self, Stream { name, context }: Stream, timed: bool) -> Option<Event> {
        let spare = (!self.is_shut).then(|| self.spare.entry((context, timed)).or_default())?;
        let handle = spare.pop().or_else(|| driver::create_event(context, timed))?;
        if !driver::record(handle, name.0) {
            spare.push(handle);
            return None;
        }
        Some(Event { handle, context, timed: timed.then(os::now) })
    }

    fn is_pending(&mut self, event: &Event) -> bool {
        !self.is_shut && driver::is_pending(event.handle)
    }

    fn length(&mut self, start: &Event, end: &Event, idle: u64) -> Option<u64> {
        let took = (!self.is_shut).then(|| driver::elapsed(start.handle, end.handle))??.saturating_sub(idle);
        if let Some((recorder, call)) = self.recorder.as_mut().zip(self.calls.remove(&start.handle)) {
            recorder.launched(call, took);
        }
        Some(took)
    }

    fn release(&mut self, event: Event) {
        self.calls.remove(&event.handle);
        self.spare.entry((event.context, event.timed.is_some())).or_default().push(event.handle);
    }
}
