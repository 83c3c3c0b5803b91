//! Why a launch took longer than it would have alone.

use cotenant_core::Nanos;

use crate::physics::{Reach, float, nanos};
use crate::stream::Readings;
use crate::world::World;

impl World {
    #[inline(always)]
    pub fn readings(&self, index: usize, alone: bool) -> Readings {
        let process = &self.processes[self.streams[index].process];
        Readings {
            at: self.now,
            ran: process.ran,
            stretch_time: process.engine.stretch_time(),
            clock_loss: process.engine.clock_loss(),
            launches: alone.then_some(self.launches),
        }
    }

    /// Adds what a stream's launch has lost since `before` to the losses of its grant.
    #[inline(always)]
    pub fn attribute(&mut self, index: usize, before: &Readings) {
        let after = self.readings(index, true);
        let stream = &mut self.streams[index];
        let (took, ran) = (after.at - before.at, after.ran - before.ran);
        let (alone, clock_loss) = (before.launches == after.launches, after.clock_loss - before.clock_loss);
        stream.losses.processes += took - ran;
        if alone && clock_loss == 0.0 {
            return;
        }
        let Some(order) = stream.orders.front() else { return };
        let instruction = &stream.program.instructions[order.instruction];
        let Some(grid) = instruction.grid() else { return };
        let mut solo = instruction.solo;
        if !order.is_whole(grid) {
            solo = nanos(float(solo) * order.factor * f64::from(order.blocks) / f64::from(grid.blocks));
        }
        let mut lost = ran - solo;
        if clock_loss > 0.0 {
            let own = if grid.cost.pipe_reach == Reach::Tensor {
                1.0 - self.watch.physics.tensor_clock
            } else {
                0.0
            };
            let power = lost.min(nanos(clock_loss - own * float(ran)));
            stream.losses.power += power;
            lost -= power;
        }
        if alone {
            return;
        }
        let bandwidth = if !grid.cost.uses_memory() {
            Nanos::ZERO
        } else if stream.has_rivals {
            let stretch = (after.stretch_time - before.stretch_time) / ran.0.max(1) as f64;
            let pace = grid.cost.pace(&self.watch.physics, grid.exit.last_batch, grid.footprint.warps);
            lost.min(nanos(float(solo) * (pace.time(stretch) / pace.time(grid.stretch) - 1.0)))
        } else {
            lost
        };
        stream.losses.bandwidth += bandwidth;
        if stream.has_rivals {
            stream.losses.blocks += lost - bandwidth;
        }
    }
}
