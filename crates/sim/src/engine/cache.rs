//! L2 keeps what was used last, so a neighbour that streams through DRAM pushes a working set out of it.

use super::state::Engine;

impl Engine {
    /// Sends the traffic of a launch that is about to start to DRAM, as far as its working set will not last.
    ///
    /// Between two uses of a line, L2 sees the rest of the working set and all that other partitions move
    /// meanwhile. Memory slows every SM alike, so they move bytes in proportion to their loads.
    pub(super) fn displace(&mut self, stream: u32) {
        let own = &self.launches[stream as usize];
        let rivals = self.launches.iter().filter(|it| it.resident > 0 && (it.lane & own.lane).is_empty());
        let rival_load = rivals.map(|it| it.grid.offered).sum::<f64>() + self.memory.outside_load;
        let sms = own.lane.iter().count().min(own.grid.blocks as usize) as f64;
        let hits = self
            .physics
            .l2_hits(own.grid.working_set * (1.0 + *self.physics.constants.streamed_byte * rival_load / sms));
        let cost = &mut self.launches[stream as usize].grid.cost;
        if hits < cost.hits {
            let bytes = cost.l2_time * self.physics.l2_rate;
            (cost.load, cost.hits) = (bytes * (1.0 - hits) / self.physics.sm_rate, hits);
        }
    }
}
