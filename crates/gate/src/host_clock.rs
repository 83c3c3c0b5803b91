//! The time that a recorded program would have taken with no gate. Timing a launch costs about as much as making it.

/// It runs while the program does, and stands still from each `stop` to the next `resume`.
#[derive(Debug, Default)]
pub struct HostClock {
    reading: u64,
    /// The real time of that reading. Threads can overlap, so it never goes back.
    since: u64,
}

impl HostClock {
    pub fn starting(now: u64) -> Self {
        Self { reading: 0, since: now }
    }

    /// Returns its reading.
    pub fn stop(&mut self, now: u64) -> u64 {
        self.stop_within(now, u64::MAX)
    }

    /// The same, counting no more than `most` since it was resumed.
    pub fn stop_within(&mut self, now: u64, most: u64) -> u64 {
        self.reading += now.saturating_sub(self.since).min(most);
        self.resume(now);
        self.reading
    }

    pub fn resume(&mut self, now: u64) {
        self.since = self.since.max(now);
    }

    /// Moves it on to `reading`, unless it is past that, and returns where it stands.
    pub fn reach(&mut self, reading: u64) -> u64 {
        self.reading = self.reading.max(reading);
        self.reading
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_programs_time_counts_and_only_once() {
        let mut clock = HostClock::starting(100);
        assert_eq!(clock.stop(110), 10);
        clock.resume(150);
        // Another thread read the time before that.
        assert_eq!(clock.stop(140), 10);
        assert_eq!(clock.stop_within(900, 5), 15);
        assert_eq!([clock.reach(12), clock.reach(40), clock.stop(901)], [15, 40, 41]);
    }
}
