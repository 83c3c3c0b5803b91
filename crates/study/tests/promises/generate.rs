//! Random scenarios. A seed gives the same scenario on any machine.

use std::sync::{Arc, LazyLock};

use cotenant_core::{
    Action, Bytes, Cut, Demand, Kernel, Math, Nanos, Op, Policy, Queue, Ratio, Sms, Timeouts, Workload,
};
use cotenant_scenario::{Arrivals, Fault, FaultKind, Profile, Spec, TenantSpec};
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

/// Faults stop by this time, which leaves the rest of the run for progress to resume.
const FAULTS_END: Nanos = Nanos::millis(400);
/// By this time every pause that a fault can cause is over.
pub const RECOVERED: Nanos = Nanos::millis(3_000);

static PROFILES: LazyLock<Vec<(&str, Arc<Profile>)>> = LazyLock::new(|| {
    ["rtx3070-laptop", "rtx5080", "h100", "h200"]
        .map(|name| (name, Profile::built_in(name).unwrap().into()))
        .into()
});

/// Anything goes: overload, too little memory, wrong estimates and faults. With an odd seed every tenant is a program
/// under `cotenant exec`, whose launches pass a meter and the card.
pub fn with_faults(seed: u64) -> Spec {
    let mut draw = Draw(ChaCha8Rng::seed_from_u64(seed));
    let load = draw.spread(0.2, 1.6);
    let mut spec = draw.scenario(seed, load, true);
    spec.duration = Nanos::seconds(4);
    let budget = Bytes::mib(draw.0.random_range(1_000..6_000));
    spec.vram_budget = Some(budget);
    spec.governed = draw.chance(0.95);
    spec.timeouts = Timeouts {
        drain: draw.time(5.0, 500.0),
        release: draw.time(20.0, 500.0),
        load: draw.time(20.0, 500.0),
    };
    if draw.chance(0.05) {
        spec.max_tenants = draw.0.random_range(1..4);
    }
    let hungry = draw.chance(0.6);
    for tenant in &mut spec.tenants {
        tenant.vram.bytes =
            Bytes::mib(draw.0.random_range(0..budget.as_mib() * if hungry { 80 } else { 12 } / 100));
        if hungry && draw.chance(0.6) {
            // Higher priorities come later, so that they find the card full.
            let delay = draw.time(20.0, 120.0) * tenant.priority as u64;
            (tenant.joins, tenant.leaves) = (tenant.joins + delay, tenant.leaves.map(|at| at + delay));
        }
        if draw.chance(0.02) {
            tenant.vram.bytes = budget * 2;
        }
        (tenant.vram.pinned, tenant.vram.may_evict) = (draw.chance(0.15), draw.chance(0.85));
        tenant.vram.load_time = draw.maybe(0.4, |it| it.time(1.0, 100.0)).unwrap_or_default();
        tenant.vram.min_residency = draw.maybe(0.2, |it| it.time(10.0, 500.0)).unwrap_or_default();
        tenant.vram.patience = draw.maybe(0.3, |it| it.time(1.0, 1_000.0)).unwrap_or(tenant.vram.patience);
        tenant.estimate_factor =
            draw.maybe(0.1, |it| Ratio::percent(it.spread(30.0, 300.0) as u64)).unwrap_or(Ratio::ONE);
    }
    for tenant in &mut spec.tenants {
        if draw.chance(0.3) {
            Arc::make_mut(&mut tenant.work).ops.insert(0, draw.leaves_room(&spec.profile));
        }
    }
    if draw.chance(0.15) {
        draw.leave_no_gaps(&mut spec.tenants);
    }
    if seed % 2 == 1 {
        as_programs(&mut spec);
    }
    if spec.policy != Policy::Sliced {
        // Several bandwidth-bound tenants at once are slow to simulate, and try the governor no harder than two.
        spec.tenants
            .iter_mut()
            .skip(2)
            .for_each(|tenant| (tenant.work, tenant.cut) = (waves_only(&tenant.work), Cut::Kernels));
    }
    spec.faults = (0..draw.0.random_range(1..5)).map(|_| draw.fault(spec.tenants.len(), budget)).collect();
    for vram in spec.tenants.iter_mut().map(|tenant| &mut tenant.vram) {
        let mut short_or_never = || if draw.chance(0.3) { Nanos::MAX } else { draw.time(1.0, 500.0) };
        let (yield_after, max_wait) = (short_or_never(), short_or_never());
        if draw.chance(0.7) {
            (vram.yield_after, vram.max_wait) = (Some(yield_after), max_wait);
        }
    }
    sometimes_under_mps(spec)
}

/// These draws have a stream of their own.
fn sometimes_under_mps(mut spec: Spec) -> Spec {
    let mut draw = Draw(ChaCha8Rng::seed_from_u64(spec.seed));
    draw.0.set_stream(1);
    spec.mps = draw.chance(if spec.has_several_processes() { 0.35 } else { 0.05 });
    if spec.mps && spec.tenants.iter().all(|it| it.sms == Sms::All) {
        for tenant in &mut spec.tenants {
            let limit = draw.maybe(0.3, |it| spec.profile.sms().0 * it.pick(&[1, 2, 3]) / 4);
            tenant.sms = limit.map_or(Sms::All, Sms::Count);
        }
    }
    spec
}

fn as_programs(spec: &mut Spec) {
    spec.policy = Policy::Sliced;
    if let [only] = &spec.tenants[..] {
        spec.tenants.push(TenantSpec { name: "twin".into(), ..only.clone() });
    }
    if spec.tenants.iter().all(|it| it.deadline.is_none() && it.floor.is_none()) {
        spec.tenants[0].floor = Some(Ratio::percent(20));
    }
    for tenant in &mut spec.tenants {
        (tenant.process, tenant.sms) = (Some(tenant.name.clone()), Sms::All);
        tenant.cut = if tenant.cut == Cut::Blocks { Cut::Kernels } else { tenant.cut };
    }
    let contexts = *spec.profile.memory.context * (spec.tenants.len() as u64 - 1);
    spec.vram_budget = spec.vram_budget.map(|budget| budget + contexts);
}

/// No faults and only bounded arrivals, at loads around what can be scheduled.
pub fn fault_free(seed: u64) -> Spec {
    let mut draw = Draw(ChaCha8Rng::seed_from_u64(!seed));
    let load = draw.spread(0.1, 1.1);
    let mut spec = draw.scenario(seed, load, false);
    spec.vram_budget = Some(Bytes::gib(6));
    for tenant in &mut spec.tenants {
        tenant.vram.bytes = Bytes::mib(draw.maybe(0.5, |it| it.0.random_range(1..2_600)).unwrap_or(0));
        tenant.vram.load_time = draw.maybe(0.1, |it| it.time(0.1, 20.0)).unwrap_or_default();
    }
    sometimes_under_mps(spec)
}

/// As [`fault_free`], but most tenants are there for one shift of the run, and partitions often share a lane.
pub fn in_shifts(seed: u64) -> Spec {
    let mut draw = Draw(ChaCha8Rng::seed_from_u64(seed.rotate_left(32)));
    let load = draw.spread(0.4, 2.5);
    let mut spec = draw.scenario(seed, load, false);
    let (shifts, apart) = (draw.0.random_range(2..4), draw.chance(0.3));
    let shift = spec.duration / shifts;
    for tenant in &mut spec.tenants {
        (tenant.joins, tenant.leaves) = (Nanos::ZERO, None);
        if draw.chance(if tenant.deadline.is_some() { 0.85 } else { 0.4 }) {
            let start = shift * draw.0.random_range(0..shifts);
            let pause = draw.maybe(0.6, |it| it.time(10.0, 600.0)).unwrap_or_default();
            (tenant.joins, tenant.leaves) = (start, Some(start + shift - pause));
        }
        if apart && tenant.sms != Sms::All {
            tenant.process = Some(tenant.name.clone());
        }
    }
    sometimes_under_mps(spec)
}

fn waves_only(work: &Workload) -> Arc<Workload> {
    let wave = |op: &Op| {
        let solo = if let Action::Wave { solo, .. } = op.action { solo } else { Nanos::millis(2) };
        Op { action: Action::Wave { solo, memory: Ratio::ZERO }, ..op.clone() }
    };
    Arc::new(Workload { ops: work.ops.iter().map(wave).collect(), traced_on: None })
}

struct Draw(ChaCha8Rng);

impl Draw {
    fn chance(&mut self, of: f64) -> bool {
        self.0.random_bool(of)
    }

    fn maybe<T>(&mut self, chance: f64, value: impl FnOnce(&mut Self) -> T) -> Option<T> {
        self.chance(chance).then(|| value(self))
    }

    fn pick<T: Copy>(&mut self, among: &[T]) -> T {
        *among.choose(&mut self.0).unwrap()
    }

    /// Uniform in the logarithm, so that every scale gets its turn.
    fn spread(&mut self, low: f64, high: f64) -> f64 {
        low * libm::pow(high / low, self.0.random::<f64>())
    }

    fn time(&mut self, low_ms: f64, high_ms: f64) -> Nanos {
        Nanos::micros((self.spread(low_ms, high_ms) * 1e3) as u64)
    }

    fn part(&mut self, of: Nanos, low: f64, high: f64) -> Nanos {
        Nanos::micros(((of.0 as f64 * self.spread(low, high) / 1e3) as u64).max(1))
    }

    fn scenario(&mut self, seed: u64, load: f64, unbounded: bool) -> Spec {
        let (device, profile) = PROFILES.choose(&mut self.0).unwrap().clone();
        let (foregrounds, backgrounds) =
            (self.pick(&[0, 1, 1, 1, 1, 2, 2, 3, 4]), self.pick(&[0, 1, 1, 1, 1, 2, 2, 3]));
        let backgrounds = if foregrounds == 0 { backgrounds.max(1) } else { backgrounds };
        let base_period = self.time(8.0, 60.0);
        let mut tenants = Vec::new();
        for index in 0..foregrounds {
            let mut tenant =
                self.foreground(&profile, base_period, load * 0.7 / f64::from(foregrounds), unbounded);
            tenant.name = format!("fg{index}");
            tenants.push(tenant);
        }
        for index in 0..backgrounds {
            let mut tenant = self.background(&profile, load * 0.5 / f64::from(backgrounds), unbounded);
            tenant.name = format!("bg{index}");
            tenants.push(tenant);
        }
        let (partitioned, processes) = (self.chance(0.2), self.chance(0.12));
        for (index, tenant) in tenants.iter_mut().enumerate() {
            tenant.priority = self.0.random_range(0..4);
            tenant.joins = self.maybe(0.25, |it| it.time(1.0, 900.0)).unwrap_or_default();
            tenant.leaves = self.maybe(0.15, |it| tenant.joins + it.time(20.0, 1_500.0));
            tenant.process =
                self.maybe(if processes { 0.6 } else { 0.0 }, |it| it.pick(&["a", "b"]).to_owned());
            if partitioned {
                let own = index < 2 && self.chance(0.6);
                tenant.sms = if own {
                    Sms::Count(profile.sms().0 / 32 * 8)
                } else if self.chance(0.9) {
                    Sms::Rest
                } else {
                    Sms::All
                };
            }
        }
        let mut spec = Spec::new(device, profile, Nanos::seconds(3), tenants);
        spec.seed = seed;
        spec.policy =
            if self.chance(0.9) { Policy::Sliced } else { self.pick(&[Policy::Native, Policy::Priority]) };
        spec.slice = self.maybe(0.2, |it| it.time(0.2, 3.0)).unwrap_or(spec.slice);
        spec
    }

    fn foreground(
        &mut self,
        profile: &Profile,
        base_period: Nanos,
        share: f64,
        unbounded: bool,
    ) -> TenantSpec {
        let period =
            if self.chance(0.5) { base_period * self.pick(&[1, 1, 2, 3]) } else { self.time(5.0, 200.0) };
        let arrivals = if self.chance(0.7) {
            let jitter = self.maybe(0.25, |it| it.part(period, 0.01, 0.4)).unwrap_or_default();
            Arrivals::Every { period, jitter }
        } else {
            self.unannounced(period, unbounded)
        };
        let solo = self.part(period, share * 0.5, share * 1.5);
        let mut tenant = self.tenant(profile, arrivals, solo);
        tenant.deadline = Some(if self.chance(0.5) { period } else { self.part(period, 0.5, 4.0) });
        tenant
    }

    fn background(&mut self, profile: &Profile, share: f64, unbounded: bool) -> TenantSpec {
        let solo = self.time(2.0, 150.0);
        let period = self.part(solo, 1.0, 8.0);
        let arrivals = match self.0.random_range(0..10) {
            0 => Arrivals::Every { period, jitter: Nanos::ZERO },
            1 | 2 => self.unannounced(period, unbounded),
            _ => Arrivals::Backlogged,
        };
        let mut tenant = self.tenant(profile, arrivals, solo);
        tenant.floor = self
            .maybe(0.7, |it| Ratio::percent((it.spread(share * 40.0, share * 200.0) as u64).clamp(1, 100)));
        tenant.progress_window = if self.chance(0.5) { Nanos::seconds(1) } else { self.time(30.0, 1_000.0) };
        tenant
    }

    fn unannounced(&mut self, period: Nanos, unbounded: bool) -> Arrivals {
        let size = self.0.random_range(1..5);
        match self.0.random_range(0..if unbounded { 5 } else { 2 }) {
            0 | 2 => {
                let gap = self.maybe(0.6, |it| it.part(period, 0.02, 0.9)).unwrap_or_default();
                Arrivals::Bursts {
                    every: period * u64::from(size),
                    random: unbounded && self.chance(0.5),
                    size,
                    gap,
                }
            }
            1 => {
                let times = (0..60).scan(Nanos::ZERO, |at, _| {
                    *at += self.part(period, 0.5, 4.0);
                    Some((*at, Ratio::ONE))
                });
                Arrivals::At(times.collect())
            }
            _ => Arrivals::Poisson { per_second: (1.0 / period.as_seconds()).ceil() },
        }
    }

    fn tenant(&mut self, profile: &Profile, arrivals: Arrivals, solo: Nanos) -> TenantSpec {
        let counted = self.chance(0.25);
        let parts = self.pick(&[1, 1, 1, 2]);
        let ops = if counted {
            self.kernels(profile, solo)
        } else {
            (0..parts).map(|_| self.waves(solo / parts)).collect()
        };
        let mut tenant = TenantSpec::new("", arrivals, Arc::new(Workload { ops, traced_on: None }));
        tenant.cut = match self.0.random_range(0..12) {
            0 => Cut::Never,
            1..7 if counted => Cut::Blocks,
            _ => Cut::Kernels,
        };
        tenant.queue =
            self.pick(&[Queue::default(), Queue::default(), Queue::default(), Queue::Latest, Queue::Fifo(3)]);
        tenant
    }

    fn waves(&mut self, solo: Nanos) -> Op {
        let piece = if self.chance(0.8) { self.time(0.2, 3.0) } else { self.time(3.0, 60.0) };
        let pieces = (solo.0 / piece.0).max(1);
        let memory = self.maybe(0.25, |it| Ratio::percent(it.0.random_range(1..=100))).unwrap_or(Ratio::ZERO);
        let solo = Nanos::micros((solo / pieces).0 / 1_000).max(Nanos::micros(50));
        Op { action: Action::Wave { solo, memory }, repeat: pieces as u32, host_gap: Nanos::ZERO, sync: None }
    }

    /// Foregrounds with time to spare and no gaps that background fits: they are busy, or its pieces are long.
    fn leave_no_gaps(&mut self, tenants: &mut [TenantSpec]) {
        let is_busy = self.chance(0.5);
        for tenant in tenants {
            (tenant.floor, tenant.queue) = (None, Queue::default());
            tenant.deadline = tenant.deadline.map(|_| self.time(300.0, 1_000.0));
            match (tenant.deadline, is_busy) {
                (Some(_), true) => tenant.arrivals = Arrivals::Backlogged,
                (None, false) => tenant.cut = Cut::Never,
                _ => {}
            }
        }
    }

    /// A host gap, a copy or a small grid, beside which others can run.
    fn leaves_room(&mut self, profile: &Profile) -> Op {
        let time = self.time(0.2, 8.0);
        let action = match self.0.random_range(0..3) {
            0 => return Op::pause(time, 1),
            1 => Action::Copy { bytes: Bytes(time.0 * 10), to_host: self.chance(0.5), traced_gb_s: None },
            _ => {
                let blocks = profile.sms().0 / self.pick(&[3, 8]);
                let flops = (time.as_seconds() * f64::from(blocks) * 1e11).round();
                let demand =
                    Demand::Counted { flops, math: Math::Fp32, bytes: Bytes::ZERO, working_set: None };
                Action::Kernel(Kernel::plain(blocks, 256, demand))
            }
        };
        Op { action, repeat: 1, host_gap: Nanos::ZERO, sync: None }
    }

    /// A few kernels that take roughly `solo` together.
    fn kernels(&mut self, profile: &Profile, solo: Nanos) -> Vec<Op> {
        let (count, sms) = (self.0.random_range(1..5), f64::from(profile.sms().0));
        let kernel = |_| {
            let repeat = self.pick(&[1, 1, 2, 5]);
            let seconds = solo.as_seconds() / f64::from(count * repeat);
            let blocks = self.spread(sms * 0.7, sms * 24.0) as u32;
            let (compute, traffic) = self.pick(&[(1.0, 0.0), (1.0, 0.0), (0.0, 1.0), (0.6, 0.4)]);
            let demand = Demand::Counted {
                flops: (seconds * compute * sms * 3e11).round(),
                math: Math::Fp32,
                bytes: Bytes((seconds * traffic * profile.peak_gb_s() * 0.8e9) as u64),
                working_set: None,
            };
            let action = Action::Kernel(Kernel::plain(blocks, self.pick(&[128, 256, 256, 1024]), demand));
            Op { action, repeat, host_gap: Nanos::ZERO, sync: None }
        };
        (0..count).map(kernel).collect()
    }

    fn fault(&mut self, tenants: usize, budget: Bytes) -> Fault {
        let from = Nanos::micros(self.0.random_range(0..300_000));
        let kind = match self.0.random_range(0..10) {
            0..3 => FaultKind::SlowKernels(Ratio::percent(self.spread(110.0, 600.0) as u64)),
            3 => FaultKind::HostStall,
            4 => FaultKind::FailedLaunches,
            5 => FaultKind::FailedAllocations,
            6 => FaultKind::LateReleases(self.time(1.0, 600.0)),
            7 => FaultKind::FailedReleases,
            8 => FaultKind::Crash,
            _ => FaultKind::Outsider(budget * self.0.random_range(1..40)),
        };
        let whole_card = matches!(kind, FaultKind::HostStall | FaultKind::Outsider(_));
        let certain = whole_card || kind == FaultKind::Crash;
        let targeted = if kind == FaultKind::Crash {
            1.0
        } else if whole_card {
            0.0
        } else {
            0.5
        };
        let brief = matches!(kind, FaultKind::HostStall | FaultKind::SlowKernels(_));
        Fault {
            from,
            until: FAULTS_END.min(from + self.time(if brief { 1.0 } else { 50.0 }, 400.0)),
            tenant: self.maybe(targeted, |it| it.0.random_range(0..tenants)),
            chance: if certain { Ratio::ONE } else { Ratio::percent(self.pick(&[5, 30, 100, 100])) },
            kind,
        }
    }
}
