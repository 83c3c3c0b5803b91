//! CUDA events on a simulated stream. The world reports one as it does the end of a grant.

use std::collections::VecDeque;

use cotenant_core::{GrantId, Nanos};
use cotenant_meter::{Device, Event, Stream};

use crate::world::World;

#[derive(Clone, Copy, Debug)]
struct Slot {
    passed: Option<Nanos>,
    is_released: bool,
}

/// One stream's events, numbered in order.
#[derive(Clone, Debug, Default)]
pub(super) struct Events {
    slots: VecDeque<Slot>,
    first: usize,
    /// All before this one have been passed.
    pending: usize,
}

impl Events {
    /// The card passed that event `at` that time, and with it any before it that were waiting.
    pub fn pass(&mut self, number: GrantId, at: Nanos) {
        for number in self.pending.max(self.first)..=number.0 as usize {
            self.slots[number - self.first].passed.get_or_insert(at);
        }
        self.pending = number.0 as usize + 1;
    }

    pub fn on<'a>(&'a mut self, world: &'a mut World, index: usize) -> OnStream<'a> {
        OnStream { events: self, world, index }
    }

    fn passed(&self, event: &Event) -> Option<Nanos> {
        self.slots[event.handle - self.first].passed
    }
}

pub(super) struct OnStream<'a> {
    events: &'a mut Events,
    world: &'a mut World,
    index: usize,
}

impl Device for OnStream<'_> {
    fn record(&mut self, _: Stream, timed: bool) -> Option<Event> {
        let (handle, now, delays) =
            (self.events.first + self.events.slots.len(), self.world.now, self.world.delays);
        let last = self.world.streams[self.index].orders.back_mut();
        // On an idle stream it stands for the start of the launch that follows it.
        let passed = last.is_none().then_some(now + delays.call + delays.to_card);
        last.into_iter().for_each(|order| order.ends = Some(GrantId(handle as u64)));
        self.events.slots.push_back(Slot { passed, is_released: false });
        Some(Event { handle, context: 0, timed: timed.then_some(now.0) })
    }

    fn is_pending(&mut self, event: &Event) -> bool {
        self.events.passed(event).is_none()
    }

    fn length(&mut self, start: &Event, end: &Event, _: u64) -> Option<u64> {
        // A stalled host sees events together, and the world does not tell when each was passed.
        Some((self.events.passed(end)? - self.events.passed(start)?).0).filter(|&length| length > 0)
    }

    fn release(&mut self, event: Event) {
        let Events { slots, first, .. } = self.events;
        slots[event.handle - *first].is_released = true;
        while slots.front().is_some_and(|slot| slot.is_released && slot.passed.is_some()) {
            slots.pop_front();
            *first += 1;
        }
    }
}
