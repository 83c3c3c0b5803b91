//! The card's memory: loads, releases, swaps, and programs that are not tenants.

use cotenant_core::{Bytes, Event, Nanos, ReleaseCause, TenantId};

use crate::physics::micros;
use crate::program::copy_time;
use crate::world::{Chore, World};

fn time_for((fixed, per_gib): (f64, f64), bytes: Bytes) -> Nanos {
    if bytes.is_zero() {
        Nanos::ZERO
    } else {
        micros(fixed + per_gib * bytes.0 as f64 / Bytes::gib(1).0 as f64)
    }
}

impl World {
    pub fn load(&mut self, index: usize, bytes: Bytes) {
        let (stream, tenant) = (&mut self.streams[index], TenantId(index as u32));
        if stream.holding.settled > self.now {
            let at = stream.holding.settled;
            return self.schedule(at, Chore::Load(index, bytes));
        }
        let (memory, holding) = (&self.profile.memory, &mut stream.holding);
        let rounded = *memory.page * bytes.0.div_ceil(memory.page.0);
        if holding.on_host.is_zero() {
            self.vram.free += std::mem::take(&mut holding.bytes);
        }
        let added = rounded - holding.bytes;
        let out_of_memory = added > self.vram.free;
        let (ready, event) =
            if out_of_memory || stream.hazards.as_mut().is_some_and(|faults| faults.load_fails(self.now)) {
                (self.now + micros(memory.allocate_us.0), Event::LoadFailed { tenant, out_of_memory })
            } else {
                self.vram.free -= added;
                (holding.bytes, holding.charged) = (holding.bytes + added, bytes);
                let (allocation, head_start) =
                    (time_for(*memory.allocate_us, added), std::mem::take(&mut holding.head_start));
                let ready = match std::mem::take(&mut holding.on_host) {
                    Bytes::ZERO => self.now + allocation.max(holding.load_time),
                    swapped => {
                        let copy = copy_time(&self.profile, swapped, false) - head_start;
                        self.vram.filled = self.vram.filled.max(self.now) + copy;
                        self.vram.filled + allocation
                    }
                };
                (ready, Event::Loaded { tenant })
            };
        let at = stream.stalls.clear_at(ready);
        stream.holding.settled = at;
        self.report(at, event);
    }

    pub fn release(&mut self, index: usize, cause: ReleaseCause, bytes: Option<Bytes>) {
        self.streams[index].holding.releases.push_back((cause, bytes));
        if self.streams[index].orders.is_empty() {
            self.start_releases(index);
        }
    }

    /// Starts on the releases that were waiting for the tenant's grants to end.
    #[inline]
    pub fn start_releases(&mut self, index: usize) {
        while let Some((cause, bytes)) = self.streams[index].holding.releases.pop_front() {
            self.start_release(index, cause, bytes);
        }
    }

    fn start_release(&mut self, index: usize, cause: ReleaseCause, bytes: Option<Bytes>) {
        let (stream, memory) = (&mut self.streams[index], &self.profile.memory);
        let (delay, fails) =
            stream.hazards.as_mut().map_or((Nanos::ZERO, false), |faults| faults.release(self.now));
        let keeps = bytes.map(|bytes| *memory.page * ((stream.holding.charged - bytes).0 / memory.page.0));
        let leaving = stream.holding.bytes - keeps.unwrap_or_default();
        let mut start = self.now.max(stream.holding.settled).max(stream.last_report);
        let copy =
            if bytes.is_some() && !fails { copy_time(&self.profile, leaving, true) } else { Nanos::ZERO };
        if !copy.is_zero() {
            start = start.max(self.vram.emptied) + copy;
            self.vram.emptied = start;
        }
        let at = stream.stalls.clear_at(start + time_for(*memory.free_us, leaving) + delay);
        (stream.holding.settled, stream.holding.head_start) = (at, Nanos::ZERO);
        if fails {
            return self.report(at, Event::ReleaseFailed { tenant: TenantId(index as u32) });
        }
        // The link carries both directions at once, so the tenant that waits fills each page as it comes free.
        if let ReleaseCause::EvictedFor(by) = cause
            && let Some(other) = self.streams.get_mut(by.index())
        {
            other.holding.head_start += copy;
        }
        self.schedule(at, Chore::Free(index, keeps));
    }

    /// Ends a release: a swap that `keeps` so much on the card, or else one of all.
    pub fn free(&mut self, index: usize, keeps: Option<Bytes>) {
        let (holding, tenant) = (&mut self.streams[index].holding, TenantId(index as u32));
        let freed = holding.bytes - keeps.unwrap_or_default();
        self.vram.free += freed;
        holding.bytes -= freed;
        holding.charged = holding.bytes;
        holding.on_host = if keeps.is_some() { holding.on_host + freed } else { Bytes::ZERO };
        holding.was_swapped |= keeps.is_some();
        if holding.was_swapped {
            let bytes = holding.bytes;
            self.report(self.now, Event::Observed { tenant, bytes });
        }
        self.report(self.now, Event::Released { tenant });
    }

    pub fn admit_outsider(&mut self, wanted: Bytes, until: Nanos) {
        let taken = wanted.min(self.vram.free);
        self.vram.free -= taken;
        self.vram.outsiders += taken;
        self.report(self.now, Event::Outsiders { bytes: self.vram.outsiders });
        self.schedule(until.max(self.now), Chore::OutsiderLeaves(taken));
    }

    pub fn dismiss_outsider(&mut self, held: Bytes) {
        self.vram.free += held;
        self.vram.outsiders -= held;
        self.report(self.now, Event::Outsiders { bytes: self.vram.outsiders });
    }
}
