//! A launch starts late while other streams load memory, through which the card reads what to launch.

use crate::physics::{float, nanos};
use crate::world::World;

impl World {
    /// Says whether a stream's next kernel has yet to be fetched, and if so sets the timer for when it has been.
    #[inline]
    pub fn awaits_fetch(&mut self, index: usize) -> bool {
        let stream = &mut self.streams[index];
        if !stream.meets_traffic || std::mem::take(&mut stream.fetched) {
            return false;
        }
        self.stop_coasting();
        let stream = &mut self.streams[index];
        let stretch =
            self.processes[stream.process].engine.stretch().min(*self.profile.constants.fetch_most_stretch);
        let turnaround = stream.program.instructions[stream.orders[0].instruction].turnaround;
        let delay = nanos(*self.profile.constants.fetch_per_stretch * float(turnaround) * (stretch - 1.0));
        if delay.is_zero() {
            return false;
        }
        stream.fetched = true;
        stream.losses.bandwidth += delay;
        self.wait_until(index, self.now + delay, true);
        true
    }
}
