//! The host's clock, and how to wait on it.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use cotenant_core::Nanos;

/// Time since a start.
#[derive(Clone, Copy, Debug)]
pub struct Clock(Instant);

impl Clock {
    #[allow(clippy::disallowed_methods, reason = "this is the real card's clock")]
    pub fn start() -> Self {
        Self(Instant::now())
    }

    pub fn now(&self) -> Nanos {
        Nanos(self.0.elapsed().as_nanos() as u64)
    }
}

/// Passes the time between two polls. With few cores, spinning would hold up whoever is awaited.
pub fn relax() {
    static CROWDED: LazyLock<bool> =
        LazyLock::new(|| std::thread::available_parallelism().map_or(true, |cores| cores.get() <= 4));
    if *CROWDED { std::thread::yield_now() } else { std::hint::spin_loop() }
}

/// Passes the time when nothing is urgent. A sleep can overrun by a millisecond or more.
pub fn nap() {
    std::thread::sleep(Duration::from_micros(500));
}

/// How long to wait for work before calling the card hung.
#[derive(Clone, Copy, Debug)]
pub struct Patience(Nanos);

impl Patience {
    /// For work that should take `expected` alone. Neighbours can slow it many times over.
    pub fn with(expected: Nanos) -> Self {
        Self(expected * 30)
    }

    pub fn is_spent(self, waited: Nanos) -> bool {
        waited > self.0 + Nanos::seconds(5)
    }

    /// Whether the work is so late that prompt polling no longer matters.
    pub fn is_thin(self, waited: Nanos) -> bool {
        waited > self.0 + Nanos::millis(500)
    }

    /// Passes the time until the next poll, or returns false if it is time to give up.
    pub fn bide(self, waited: Nanos) -> bool {
        if self.is_thin(waited) {
            nap()
        } else {
            relax()
        }
        !self.is_spent(waited)
    }
}
