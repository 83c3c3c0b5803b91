//! The built-in cases. Their kinds are fixed; their shapes, sizes and partitions are drawn from a seed and
//! scaled to the card, so that a fresh seed gives cases that nothing was tuned on.

mod applications;
mod draw;
mod mechanisms;

use std::sync::Arc;

use cotenant_core::{Policy, SplitMode, TileSharing};
use cotenant_scenario::{Profile, Spec, stream};

use draw::Draw;
use draw::Load::{Cached, Dram, Fp32, Mixed, Network, Tensor};

/// A scenario to run on both sides.
#[derive(Clone, Debug)]
pub struct Case {
    /// Unique among the cases of one validation.
    pub name: String,
    /// What kind of case it is; errors are also averaged by kind.
    pub group: String,
    /// What runs.
    pub spec: Spec,
}

/// The built-in cases for the card of `profile`, which `device` names.
pub fn suite(device: &str, profile: &Arc<Profile>, seed: u64) -> Vec<Case> {
    let mut suite = Suite { device, profile, seed, cases: Vec::new() };
    suite.partitions();
    suite.interference();
    suite.priorities();
    suite.clusters();
    suite.scenarios();
    suite.processes();
    suite.cases
}

struct Suite<'a> {
    device: &'a str,
    profile: &'a Arc<Profile>,
    seed: u64,
    cases: Vec<Case>,
}

impl Suite<'_> {
    fn add(&mut self, group: &str, name: &str, make: impl FnOnce(&mut Draw) -> Spec) {
        let name = format!("{group}/{}", name.to_lowercase());
        let mut draw = Draw { profile: Arc::clone(self.profile), rng: stream(self.seed, &name, "case") };
        let spec = Spec { device: self.device.to_owned(), ..make(&mut draw) };
        self.cases.push(Case { name, group: group.to_owned(), spec });
    }

    fn partitions(&mut self) {
        for (mode, suffix) in [(SplitMode::Coscheduled, ""), (SplitMode::Fine, "-fine")] {
            for load in [Fp32, Tensor, Dram, Cached, Mixed, Network] {
                self.add("partitions", &format!("{load:?}{suffix}"), |draw| draw.alone(load, mode));
            }
        }
    }

    fn interference(&mut self) {
        let group = "interference";
        let neighbours = [
            (Dram, Dram),
            (Dram, Mixed),
            (Dram, Network),
            (Mixed, Dram),
            (Cached, Dram),
            (Fp32, Dram),
            (Fp32, Tensor),
            (Tensor, Tensor),
            (Network, Dram),
            (Network, Tensor),
            (Network, Network),
        ];
        for (front, back) in neighbours {
            self.add(group, &format!("{front:?}-beside-{back:?}"), |draw| draw.side_by_side(front, back));
        }
        for (front, back) in [(Fp32, Fp32), (Fp32, Dram), (Dram, Tensor)] {
            self.add(group, &format!("{front:?}-among-{back:?}"), |draw| draw.on_the_same_sms(front, back));
        }
        self.add(group, "three-partitions", Draw::three_partitions);
        self.add(group, "many-streams", Draw::many_streams);
        self.add(group, "host-copies", Draw::host_copies);
    }

    fn priorities(&mut self) {
        let contests = [
            (Policy::Priority, Fp32, Fp32, 1),
            (Policy::Priority, Fp32, Fp32, 4),
            (Policy::Priority, Fp32, Tensor, 30),
            (Policy::Priority, Dram, Dram, 8),
            (Policy::Priority, Tensor, Mixed, 3),
            (Policy::Priority, Network, Tensor, 6),
            (Policy::Priority, Network, Dram, 20),
            (Policy::Native, Fp32, Fp32, 4),
            (Policy::Native, Dram, Tensor, 10),
            (Policy::Native, Network, Mixed, 2),
        ];
        for (policy, front, back, waves) in contests {
            let name = format!("{policy:?}-{front:?}-over-{back:?}-x{waves}");
            self.add("priorities", &name, |draw| draw.contest(policy, front, back, waves));
        }
        self.add("priorities", "three-levels", Draw::three_levels);
    }

    fn clusters(&mut self) {
        for sharing in [TileSharing::Global, TileSharing::Dsmem, TileSharing::Multicast] {
            for (size, sizes) in [("small", [2, 4]), ("large", [8, 16])] {
                self.add("clusters", &format!("{sharing:?}-{size}"), |draw| {
                    draw.tiles_alone(sharing, &sizes)
                });
            }
            self.add("clusters", &format!("{sharing:?}-beside-dram"), |draw| {
                draw.tiles_beside_traffic(sharing)
            });
        }
        self.add("clusters", "placement", Draw::cluster_placement);
        self.add("clusters", "over-background", Draw::clusters_over_background);
        self.add("clusters", "cooperative", Draw::cooperative_grid);
    }

    fn scenarios(&mut self) {
        type Application = fn(&mut Draw, Policy) -> Spec;
        let applications: [(&str, Application); 5] = [
            ("detector", Draw::detector),
            ("cameras", Draw::cameras),
            ("serving", Draw::serving),
            ("training", Draw::training),
            ("split-card", Draw::split_card),
        ];
        for (name, application) in applications {
            for policy in [Policy::Native, Policy::Priority, Policy::Sliced] {
                self.add("scenarios", &format!("{name}-{policy:?}"), |draw| application(draw, policy));
            }
        }
    }

    fn processes(&mut self) {
        let pairs = [
            (Policy::Native, Fp32, Fp32),
            (Policy::Priority, Network, Dram),
            (Policy::Sliced, Network, Mixed),
        ];
        for (policy, front, back) in pairs {
            let name = format!("{policy:?}-{front:?}-and-{back:?}");
            self.add("processes", &name, |draw| draw.two_processes(policy, front, back));
        }
        self.add("processes", "two-backlogs", Draw::backlogged_processes);
    }
}
