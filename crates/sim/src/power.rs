//! The power cap: the card averages its draw, and lowers the clock of every SM to stay under the cap.

use cotenant_core::Nanos;
use cotenant_scenario::Profile;

use crate::engine::Work;
use crate::physics::{Physics, nanos};

/// The clock moves in steps of this size.
const STEP_MHZ: f64 = 15.0;
const LOWEST_CLOCK: f64 = 0.2;
/// Decisions within the profile's response time.
const TICKS: f64 = 10.0;

/// What the card draws above idle.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Draw {
    /// The SMs' watts, if they ran at the full clock.
    pub sms: f64,
    /// DRAM's watts.
    pub dram: f64,
}

impl Draw {
    /// The draw of doing `work` in `time` at `clock`.
    pub fn of(profile: &Profile, physics: &Physics, work: Work, time: Nanos, clock: f64) -> Self {
        let time = time.0.max(1) as f64;
        let dram_use = (work.load * physics.sm_rate / time / profile.peak_gb_s()).min(1.0);
        Self { sms: work.energy / (time * clock), dram: dram_use * *profile.power.dram_watts }
    }

    /// The share of the full clock that keeps this under the cap.
    pub fn clock(self, profile: &Profile) -> f64 {
        let allowed = (*profile.power.cap_watts - *profile.power.idle_watts - self.dram).max(0.0);
        if self.sms <= allowed * (1.0 + 1e-9) {
            return 1.0;
        }
        let clock = libm::pow(allowed / self.sms, 1.0 / *profile.power.exponent);
        let step = STEP_MHZ / *profile.compute.clock_mhz;
        (1.0 - ((1.0 - clock) / step).round() * step).max(LOWEST_CLOCK)
    }
}

/// Sets the clock from the recent draw.
#[derive(Clone, Debug)]
pub(crate) struct Regulator {
    /// Whether this run's work can reach the cap at all.
    pub engaged: bool,
    /// When it next decides; never, while the card is idle.
    pub next: Nanos,
    pub clock: f64,
    /// The work since its last decision that no engine has seen.
    pub coasted: Work,
    tick: Nanos,
    last: Nanos,
    average: Draw,
    /// Whether a kernel has started or ended since `last`.
    stirred: bool,
}

impl Regulator {
    pub fn new(profile: &Profile, engaged: bool) -> Self {
        let tick = nanos(*profile.power.response_ms * 1e6 / TICKS);
        Self {
            engaged,
            next: Nanos::MAX,
            clock: 1.0,
            coasted: Work::default(),
            tick,
            last: Nanos::ZERO,
            average: Draw::default(),
            stirred: false,
        }
    }

    /// Takes note that a kernel has started or ended.
    #[inline]
    pub fn stir(&mut self, now: Nanos) {
        if self.engaged {
            self.stirred = true;
            self.next = self.next.min(now + self.tick);
        }
    }

    /// Takes in the work done since the last decision, and sets the clock.
    pub fn decide(&mut self, profile: &Profile, physics: &Physics, now: Nanos, work: Work, idle: bool) {
        let draw = Draw::of(profile, physics, work, now - self.last, self.clock);
        let weight = 1.0 - libm::exp(-((now - self.last).0 as f64) / (*profile.power.response_ms * 1e6));
        self.average.sms += weight * (draw.sms - self.average.sms);
        self.average.dram += weight * (draw.dram - self.average.dram);
        // While the same kernels run on, decisions thin out, so that a long one costs little more than a short one.
        let pause = if std::mem::take(&mut self.stirred) { self.tick } else { (now - self.last) * 3 / 2 };
        self.last = now;
        self.clock = self.average.clock(profile);
        self.next = if idle && self.clock == 1.0 { Nanos::MAX } else { now + pause };
    }
}
