//! Whole scenarios. They run at a few times the usual frame rate, so that a short run has many frames.

use cotenant_core::{Cut, Nanos, Op, Policy, Queue, Ratio, Sms, SplitMode};
use cotenant_scenario::{Arrivals, Spec, TenantSpec};

use super::draw::{Draw, Load, backlogged, launch, micros, timed};

const MILLIS: u64 = 300;

impl Draw {
    /// A detector beside a long job with a floor.
    pub fn detector(&mut self, policy: Policy) -> Spec {
        let period = self.within(6000.0..9000.0);
        let frame =
            timed(period * self.within(0.25..0.45), self.one_of(&[15, 20, 25]), self.within(0.0..40.0));
        let long = timed(self.within(10_000.0..20_000.0), self.one_of(&[80, 120]), self.within(0.0..60.0));
        self.scenario(policy, MILLIS, vec![camera("detector", frame, period), with_floor("long", long, 20)])
    }

    /// Three models on one camera, beside a long job.
    pub fn cameras(&mut self, policy: Policy) -> Spec {
        let period = self.within(7000.0..9000.0);
        let streams = [("detector", 3, 0.25, 1.0), ("pose", 2, 0.08, 1.0), ("depth", 1, 0.16, 2.0)];
        let mut tenants = Vec::from(streams.map(|(name, priority, share, periods)| {
            let solo = period * share * self.within(0.8..1.2);
            let frame = timed(solo, (solo / self.within(90.0..160.0)) as u32, self.within(0.0..50.0));
            TenantSpec { priority, ..camera(name, frame, period * periods) }
        }));
        tenants.push(with_floor("long", timed(self.within(6000.0..12_000.0), 60, 30.0), 10));
        self.scenario(policy, MILLIS, tenants)
    }

    /// Random requests to a small network, beside a language model that decodes.
    pub fn serving(&mut self, policy: Policy) -> Spec {
        let solo = self.within(400.0..800.0);
        let api = TenantSpec {
            arrivals: Arrivals::Poisson { per_second: (self.within(0.08..0.15) * 1e6 / solo).round() },
            deadline: Some(Nanos::millis(10)),
            ..backlogged("api", self.job(Load::Network, solo))
        };
        let (layer, waves) = (self.within(40.0..100.0), self.within(1.0..4.0));
        let token = vec![launch(self.kernel(Load::Dram, layer, waves), 32)];
        self.scenario(policy, MILLIS, vec![api, backlogged("decode", token)])
    }

    /// A network on a camera, beside training steps whose large kernels may be cut between blocks.
    pub fn training(&mut self, policy: Policy) -> Spec {
        let (period, solo) = (self.within(7000.0..10_000.0), self.within(700.0..1400.0));
        let vision = camera("vision", self.job(Load::Network, solo), period);
        let step = [(Load::Tensor, 4), (Load::Dram, 2), (Load::Mixed, 2)].map(|(load, repeat)| {
            let (solo, waves) = (self.within(250.0..700.0), self.within(4.0..16.0));
            launch(self.kernel(load, solo, waves), repeat)
        });
        let training = TenantSpec { cut: Cut::Blocks, ..with_floor("training", step.into(), 30) };
        self.scenario(policy, MILLIS, vec![vision, training])
    }

    /// A camera in a partition; bursts of requests and a batch job share the rest.
    pub fn split_card(&mut self, policy: Policy) -> Spec {
        let ((sms, share), period) =
            (self.partition(SplitMode::Coscheduled, 0.25..0.5), self.within(6000.0..9000.0));
        let frame = timed(period * share * self.within(0.35..0.55), 20, self.within(10.0..50.0));
        let solo = self.within(200.0..400.0);
        let bursts = TenantSpec {
            arrivals: Arrivals::Bursts {
                every: micros(1.37 * period),
                random: false,
                size: 3,
                gap: micros(200.0),
            },
            deadline: Some(Nanos::millis(10)),
            sms: Sms::Rest,
            ..backlogged("bursts", self.job(Load::Mixed, solo))
        };
        let batch = timed(self.within(3000.0..6000.0), 30, self.within(20.0..80.0));
        let batch = TenantSpec { sms: Sms::Rest, ..backlogged("batch", batch) };
        self.scenario(
            policy,
            MILLIS,
            vec![TenantSpec { sms, ..camera("detector", frame, period) }, bursts, batch],
        )
    }
}

fn camera(name: &str, frame: Vec<Op>, period: f64) -> TenantSpec {
    let period = Nanos::micros(period as u64 / 10 * 10);
    TenantSpec {
        arrivals: Arrivals::Every { period, jitter: Nanos::ZERO },
        deadline: Some(period),
        queue: Queue::Latest,
        ..backlogged(name, frame)
    }
}

fn with_floor(name: &str, job: Vec<Op>, pct: u64) -> TenantSpec {
    TenantSpec {
        floor: Some(Ratio::percent(pct)),
        progress_window: Nanos::millis(100),
        ..backlogged(name, job)
    }
}
