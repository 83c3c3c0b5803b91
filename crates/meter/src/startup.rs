//! Which jobs are a program's start-up: it loads its model, and runs its code for the first time.
//!
//! Each such job adds an eighth to the kinds of launch that are known, or closely follows one that did. So there are
//! few of them, even in a program that keeps meeting new shapes.

/// Fewer new kinds of launch than this show nothing, unless the host made the job late, as loading code does.
const FEWEST: u64 = 4;
/// So many jobs after one that added an eighth, a job is start-up if one in `NEW_IN` of its launches is new.
const TAIL: u32 = 8;
const NEW_IN: u64 = 16;

#[derive(Clone, Debug, Default)]
pub struct Startup {
    /// The kinds of launch in earlier jobs, and those that the job under way has added.
    known: u64,
    new: u64,
    tail: u32,
}

impl Startup {
    pub fn add_kind(&mut self) {
        self.new += 1;
    }

    /// A job of so many launches ends; it `is_host_late` if it is late and its kernels alone would not be. Returns
    /// whether it was start-up.
    pub fn close(&mut self, launches: u64, is_host_late: bool) -> bool {
        let new = std::mem::take(&mut self.new);
        let adds_much = new * 8 > self.known && (new >= FEWEST || is_host_late);
        let follows = self.tail > 0 && new > 0 && (new * NEW_IN > launches || is_host_late);
        self.known += new;
        self.tail = if adds_much { TAIL } else { self.tail.saturating_sub(1) };
        adds_much || follows
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_that_never_stops_meeting_new_launches_does_stop_starting() {
        let mut startup = Startup::default();
        let mut job = || {
            startup.add_kind();
            startup.close(1, true)
        };
        assert_eq!((0..1000).filter(|_| job()).count(), 16);
    }
}
