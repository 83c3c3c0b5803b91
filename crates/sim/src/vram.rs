//! The card's memory: loads, releases, and programs that are not tenants.

use cotenant_core::{Bytes, Event, Nanos, TenantId};

use crate::physics::micros;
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
        let memory = &self.profile.memory;
        let bytes = *memory.page * bytes.0.div_ceil(memory.page.0);
        self.vram.free += std::mem::take(&mut stream.holding.bytes);
        let out_of_memory = bytes > self.vram.free;
        let (took, event) =
            if out_of_memory || stream.hazards.as_mut().is_some_and(|faults| faults.load_fails(self.now)) {
                (micros(memory.allocate_us.0), Event::LoadFailed { tenant, out_of_memory })
            } else {
                self.vram.free -= bytes;
                stream.holding.bytes = bytes;
                (time_for(*memory.allocate_us, bytes).max(stream.holding.load_time), Event::Loaded { tenant })
            };
        let at = stream.stalls.clear_at(self.now + took);
        stream.holding.settled = at;
        self.report(at, event);
    }

    pub fn release(&mut self, index: usize) {
        self.streams[index].holding.releases += 1;
        if self.streams[index].orders.is_empty() {
            self.start_releases(index);
        }
    }

    /// Starts on the releases that were waiting for the tenant's grants to end.
    #[inline]
    pub fn start_releases(&mut self, index: usize) {
        while self.streams[index].holding.releases > 0 {
            let stream = &mut self.streams[index];
            stream.holding.releases -= 1;
            let (delay, fails) =
                stream.hazards.as_mut().map_or((Nanos::ZERO, false), |faults| faults.release(self.now));
            let start = self.now.max(stream.holding.settled).max(stream.last_report);
            let at = stream
                .stalls
                .clear_at(start + time_for(*self.profile.memory.free_us, stream.holding.bytes) + delay);
            stream.holding.settled = at;
            if fails {
                self.report(at, Event::ReleaseFailed { tenant: TenantId(index as u32) });
            } else {
                self.schedule(at, Chore::Free(index));
            }
        }
    }

    pub fn free(&mut self, index: usize) {
        self.vram.free += std::mem::take(&mut self.streams[index].holding.bytes);
        self.report(self.now, Event::Released { tenant: TenantId(index as u32) });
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
