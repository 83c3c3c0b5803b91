//! Cases that each turn on one mechanism of the card.

use cotenant_core::Policy::{self, Native, Priority};
use cotenant_core::{Bytes, Kernel, Op, Sms, SplitMode, TileSharing};
use cotenant_scenario::{Spec, TenantSpec};

use super::draw::{Draw, Load, backlogged, launch};

/// The length of a run in which every job meets much the same conditions, in milliseconds.
const STEADY: u64 = 40;
/// The length of a run in which a job's latency depends on when it comes.
const PHASED: u64 = 150;

impl Draw {
    pub fn alone(&mut self, load: Load, split: SplitMode) -> Spec {
        let (sms, share) = self.partition(split, 0.06..0.75);
        let solo = self.within(800.0..2500.0) * share;
        let tenant = TenantSpec { sms, ..backlogged("alone", self.job(load, solo)) };
        Spec { split, ..self.scenario(Native, STEADY, vec![tenant]) }
    }

    pub fn side_by_side(&mut self, front: Load, back: Load) -> Spec {
        let (sms, share) = self.partition(SplitMode::Coscheduled, 0.12..0.7);
        let (front_time, back_time) = (self.within(600.0..1200.0), self.within(500.0..1500.0));
        let job = self.job(front, front_time * share);
        let front = TenantSpec { sms, ..self.requests("front", job, front_time * 4.0) };
        let back =
            TenantSpec { sms: Sms::Rest, ..backlogged("back", self.job(back, back_time * (1.0 - share))) };
        self.scenario(Native, 2 * STEADY, vec![front, back])
    }

    /// Two grids that each leave room for the other.
    pub fn on_the_same_sms(&mut self, front: Load, back: Load) -> Spec {
        let [front, back] = [front, back].map(|load| {
            let (solo, waves) = (self.within(200.0..500.0), self.within(0.2..0.45));
            vec![launch(self.kernel(load, solo, waves), 1)]
        });
        let front = self.requests("front", front, 2000.0);
        self.scenario(Native, PHASED, vec![front, backlogged("back", back)])
    }

    pub fn three_partitions(&mut self) -> Spec {
        let loads = [("first", Load::Dram), ("second", Load::Mixed), ("third", Load::Dram)];
        let mut tenants = loads.map(|(name, load)| {
            let ((sms, _), solo) =
                (self.partition(SplitMode::Coscheduled, 0.1..0.3), self.within(150.0..400.0));
            TenantSpec { sms, ..backlogged(name, self.job(load, solo)) }
        });
        tenants[2].sms = Sms::Rest;
        self.scenario(Native, STEADY, tenants.into())
    }

    /// More streams than hardware queues, with kernels that are small enough to run side by side.
    pub fn many_streams(&mut self) -> Spec {
        let streams = *self.profile.launch.queues + self.one_of(&[1, 2]);
        let tenant = |index| {
            let solo = self.within(2.0..4.0);
            let kernel = Kernel { blocks: 2, ..self.kernel(Load::Fp32, solo, 1.0) };
            backlogged(&format!("stream-{index}"), vec![launch(kernel, 4)])
        };
        let tenants = (0..streams).map(tenant).collect();
        self.scenario(Native, STEADY, tenants)
    }

    /// A frame goes in, is worked on and comes out, while a loader keeps the link busy.
    pub fn host_copies(&mut self) -> Spec {
        let [upload, work, download, chunk] = [(); 4].map(|()| self.within(100.0..400.0));
        let mut job = vec![self.transfer(upload, false)];
        job.extend(self.job(Load::Mixed, work));
        job.push(self.transfer(download, true));
        let tenants = vec![
            self.requests("front", job, 2500.0),
            backlogged("loader", vec![self.transfer(chunk, false)]),
        ];
        self.scenario(Native, PHASED, tenants)
    }

    /// Requests against background kernels that fill the card so many times.
    pub fn contest(&mut self, policy: Policy, front: Load, back: Load, waves: u32) -> Spec {
        let (front_time, back_time) = (self.within(300.0..600.0), self.within(300.0..700.0));
        let kernel = self.kernel(back, back_time, f64::from(waves));
        let job = self.job(front, front_time);
        // Without priority each of the job's kernels may wait for a whole background kernel.
        let wait = if policy == Native { back_time } else { back_time / f64::from(waves) };
        let period = 2.0 * (front_time + wait * kernels(&job));
        let tenants = vec![self.requests("front", job, period), backlogged("back", vec![launch(kernel, 2)])];
        self.scenario(policy, PHASED, tenants)
    }

    pub fn three_levels(&mut self) -> Spec {
        let levels = [("urgent", Load::Fp32, 2, 1500.0), ("normal", Load::Mixed, 1, 2500.0)];
        let mut tenants = Vec::from(levels.map(|(name, load, priority, period)| {
            let solo = period * self.within(0.1..0.2);
            let job = self.job(load, solo);
            TenantSpec { priority, ..self.requests(name, job, period) }
        }));
        let solo = self.within(400.0..900.0);
        tenants.push(backlogged("back", self.job(Load::Tensor, solo)));
        self.scenario(Priority, PHASED, tenants)
    }

    pub fn tiles_alone(&mut self, sharing: TileSharing, sizes: &[u32]) -> Spec {
        let cluster = self.cluster(sizes);
        let tenant = backlogged("tiles", vec![launch(self.tiles(sharing, cluster, 1.0), 1)]);
        self.scenario(Native, STEADY / 2, vec![tenant])
    }

    pub fn tiles_beside_traffic(&mut self, sharing: TileSharing) -> Spec {
        let (cluster, (sms, share)) =
            (self.cluster(&[2, 4, 8]), self.partition(SplitMode::Coscheduled, 0.25..0.6));
        let job = vec![launch(self.tiles(sharing, cluster, share), 1)];
        let tiles = TenantSpec { sms, ..self.requests("tiles", job, 3000.0) };
        let solo = self.within(200.0..600.0);
        let back = TenantSpec { sms: Sms::Rest, ..backlogged("back", self.job(Load::Dram, solo)) };
        self.scenario(Native, STEADY, vec![tiles, back])
    }

    pub fn cluster_placement(&mut self) -> Spec {
        let (solo, waves) = (self.within(400.0..1200.0), self.within(0.9..3.0));
        let tenant = backlogged("clusters", vec![launch(self.roomy_clusters(solo, waves), 1)]);
        self.scenario(Native, STEADY / 2, vec![tenant])
    }

    pub fn clusters_over_background(&mut self) -> Spec {
        let (solo, waves) = (self.within(150.0..300.0), self.within(0.5..2.0));
        let job = vec![launch(self.roomy_clusters(solo, waves), 1)];
        self.over_background(job)
    }

    pub fn cooperative_grid(&mut self) -> Spec {
        let (solo, waves) = (self.within(200.0..500.0), self.within(0.3..0.75));
        let grid = Kernel { cooperative: true, ..self.kernel(Load::Fp32, solo, waves) };
        self.over_background(vec![launch(grid, 1)])
    }

    /// Clusters whose blocks each need more than half of an SM's shared memory.
    fn roomy_clusters(&mut self, solo: f64, waves: f64) -> Kernel {
        let cluster = self.cluster(&[4, 8]);
        Kernel {
            cluster,
            blocks: ((waves * f64::from(self.profile.sms().0)) as u32).next_multiple_of(cluster),
            shared_memory: Bytes::kib(self.profile.limits.shared_memory.0 / 1024 * 3 / 5),
            ..self.kernel(Load::Fp32, solo, waves)
        }
    }

    fn over_background(&mut self, job: Vec<Op>) -> Spec {
        let (solo, waves) = (self.within(300.0..700.0), self.within(4.0..12.0));
        let back = backlogged("back", vec![launch(self.kernel(Load::Mixed, solo, waves), 1)]);
        let tenants = vec![self.requests("front", job, 2000.0), back];
        self.scenario(Priority, PHASED, tenants)
    }

    pub fn two_processes(&mut self, policy: Policy, front: Load, back: Load) -> Spec {
        let (front_time, back_time) = (self.within(1000.0..4000.0), self.within(300.0..900.0));
        let job = self.job(front, front_time);
        let front = self.requests("front", job, 2.5 * front_time + 5000.0);
        let waves = self.within(2.0..8.0);
        let back = backlogged("back", vec![launch(self.kernel(back, back_time, waves), 8)]);
        self.scenario(policy, 3 * PHASED, [front, back].map(in_own_process).into())
    }

    pub fn backlogged_processes(&mut self) -> Spec {
        let tenants = [("first", Load::Tensor), ("second", Load::Network)].map(|(name, load)| {
            let solo = self.within(1000.0..5000.0);
            in_own_process(backlogged(name, self.job(load, solo)))
        });
        self.scenario(Native, PHASED, tenants.into())
    }
}

fn kernels(job: &[Op]) -> f64 {
    job.iter().map(|op| f64::from(op.repeat)).sum()
}

fn in_own_process(tenant: TenantSpec) -> TenantSpec {
    TenantSpec { process: Some(tenant.name.clone()), ..tenant }
}
