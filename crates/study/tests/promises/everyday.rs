//! What runs clean with no scheduler runs clean with ours, over random everyday scenarios.

use std::collections::BTreeMap;
use std::path::Path;

use cotenant_core::Policy;
use cotenant_report::{Results, Tally, TenantResults};
use cotenant_scenario::Spec;
use cotenant_study::run::Run;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;

use crate::{scenario_file, seeds};

struct Draw(ChaCha8Rng);

impl Draw {
    fn pick<T: Copy>(&mut self, among: &[T]) -> T {
        *among.choose(&mut self.0).unwrap()
    }

    fn spread(&mut self, low: f64, high: f64) -> f64 {
        libm::exp(self.0.random_range(libm::log(low)..libm::log(high)))
    }

    /// A job whose kernels take about `ms`, with copies and host gaps of up to `extra_ms`.
    fn work(&mut self, ms: f64, extra_ms: f64) -> String {
        let mut ops = Vec::new();
        let copy = |draw: &mut Self| format!("{:.0}KiB", draw.spread(extra_ms / 50.0, extra_ms) * 40_000.0);
        if self.0.random_bool(0.3) {
            ops.push(format!(r#"CopyToDevice("{}")"#, copy(self)));
        }
        let parts = self.pick(&[1, 1, 2]);
        for _ in 0..parts {
            let (ms, pieces) = (ms / f64::from(parts), self.pick(&[1, 1, 2, 4, 10, 30, 100]) / parts);
            let pieces = pieces.max(1);
            let each = ms / f64::from(pieces);
            let mut gap = |most: f64| match self.0.random_bool(0.25) {
                true => format!(r#", host_gap: "{:.0}us""#, self.spread(most / 10.0, most) * 1e3 + 1.0),
                false => String::new(),
            };
            let (gap, gaps) = (gap(extra_ms), gap(extra_ms / f64::from(pieces)));
            ops.push(if self.0.random_bool(0.25) {
                // An SM of these cards does about 0.4 GFLOP in a millisecond.
                let blocks = self.pick(&[4, 16, 32, 64]);
                let flops = each * 4e8 * f64::from(blocks);
                format!("(blocks: {blocks}, threads: 256, flops: {flops:.3e}, repeat: {pieces}{gaps})")
            } else {
                let memory = self.pick(&[0, 0, 30, 90]);
                format!(r#"Timed(solo: "{:.0}us", pieces: {pieces}, memory_pct: {memory}{gap})"#, ms * 1e3)
            });
        }
        if self.0.random_bool(0.15) {
            ops.push(format!(r#"CopyToHost("{}")"#, copy(self)));
        }
        format!("work: Kernels([{}])", ops.join(", "))
    }
}

/// One to four periodic foregrounds at light load, and one or two backgrounds, in one process or each in its own.
pub fn everyday(seed: u64) -> String {
    let mut draw = Draw(ChaCha8Rng::seed_from_u64(seed ^ 0xE7E7));
    let (foregrounds, backgrounds) = (draw.0.random_range(1..=4), draw.0.random_range(1..=2));
    let (load, apart) = (draw.0.random_range(0.05..0.45) / f64::from(foregrounds), draw.0.random_bool(0.5));
    let mut tenants = Vec::new();
    for index in 0..foregrounds {
        let period = draw.pick(&[5.0, 10.0, 16.667, 33.0, 33.0, 50.0, 100.0, 250.0]);
        let deadline = period * draw.pick(&[1.0, 1.0, 1.5, 2.0, 3.0]);
        let busy = period * load * draw.0.random_range(0.5..1.5);
        let (work, priority) = (draw.work(busy, period / 4.0), draw.pick(&[0, 0, 0, 5, 10]));
        let joins = draw.pick(&[0, 0, 1_700, 9_300]);
        tenants.push(format!(
            r#"name: "f{index}", arrivals: Every("{period}ms"), deadline: "{deadline:.3}ms", priority: {priority}, joins: "{joins}us", {work}"#
        ));
    }
    for index in 0..backgrounds {
        let busy = draw.spread(5.0, 300.0);
        let work = draw.work(busy, busy / 2.0);
        let floor = match draw.pick(&[0, 0, 0, 5, 10, 20, 30]) {
            0 => String::new(),
            percent => format!(", minimum_background_progress_pct: {percent}"),
        };
        tenants.push(format!(r#"name: "b{index}", arrivals: Backlogged, {work}{floor}"#));
    }
    let tenant = |(index, fields)| match apart {
        true => format!("  ({fields}, process: \"p{index}\"),\n"),
        false => format!("  ({fields}),\n"),
    };
    let tenants: String = tenants.iter().enumerate().map(tenant).collect();
    format!(
        "Scenario(device: \"{}\", duration: \"3s\", tenants: [\n{tenants}])\n",
        draw.pick(&["h100", "h200"])
    )
}

fn results(spec: &Spec) -> Results {
    let (run, mut gpu) = Run::simulated(spec).unwrap();
    let mut tally = Tally::new(run.header());
    let ending = run.drive(&mut gpu, &mut tally).unwrap();
    tally.finish(&ending)
}

/// A miss, a broken floor or a starved tenant.
fn fault(results: &Results) -> Option<&'static str> {
    results.tenants.iter().find_map(|tenant| match tenant {
        _ if tenant.deadline_misses > 0 => Some("a miss"),
        _ if tenant.floor_held == Some(false) => Some("a broken floor"),
        _ => (tenant.completed == 0).then_some("a starved tenant"),
    })
}

/// Whether a fifth of the background is lost while no foreground's p99 gains a tenth.
fn is_wasteful(ours: &Results, native: &Results) -> bool {
    let background = |results: &Results| -> f64 {
        results.tenants.iter().filter(|it| it.deadline_ms.is_none()).filter_map(|it| it.progress_pct).sum()
    };
    let gains = |(ours, native): (&TenantResults, &TenantResults)| {
        ours.deadline_ms.is_some() && ours.latency_ms.p99 <= native.latency_ms.p99.map(|p99| p99 * 0.9)
    };
    background(ours) <= background(native) * 0.8 && !ours.tenants.iter().zip(&native.tenants).any(gains)
}

/// `None` unless the scenario runs clean with no scheduler; then the harm that ours does to it, if any.
fn harm(seed: u64) -> Option<Option<&'static str>> {
    let text = everyday(seed);
    let spec =
        cotenant_scenario::parse(&text, "everyday.ron", Path::new(".")).unwrap_or_else(|it| panic!("{it}"));
    let native = results(&Spec { policy: Policy::Native, ..spec.clone() });
    fault(&native).is_none().then(|| {
        let ours = results(&spec);
        let harm = fault(&ours).or_else(|| is_wasteful(&ours, &native).then_some("lost background"));
        harm.inspect(|_| std::fs::write(scenario_file("everyday", seed), &text).unwrap())
    })
}

#[test]
fn at_most_one_everyday_scenario_in_a_hundred_is_harmed() {
    let clean: Vec<_> = seeds(300).into_par_iter().filter_map(|seed| Some((seed, harm(seed)?))).collect();
    let mut harmed: BTreeMap<_, Vec<_>> = BTreeMap::new();
    clean.iter().for_each(|&(seed, harm)| harmed.entry(harm).or_default().push(seed));
    let count = clean.len() - harmed.remove(&None).map_or(0, |seeds| seeds.len());
    println!("{count} of {} everyday scenarios that run clean natively were harmed: {harmed:?}", clean.len());
    assert!(clean.len() * 5 >= seeds(300).count() && count * 100 <= clean.len());
}

/// Whether, with the floors removed, jobs miss that would not without the background.
fn misses_for_no_floor(seed: &u64) -> bool {
    let text = everyday(*seed).replace("minimum_background_progress_pct: ", "priority: -");
    let mut spec = cotenant_scenario::parse(&text, "everyday.ron", Path::new(".")).unwrap();
    results(&spec).deadline_misses() > 0 && {
        spec.tenants.retain(|tenant| tenant.deadline.is_some());
        std::fs::write(scenario_file("floorless", *seed), text).unwrap();
        results(&spec).deadline_misses() == 0
    }
}

#[test]
fn a_background_with_no_floor_makes_no_periodic_job_miss() {
    assert_eq!(seeds(100).into_par_iter().filter(misses_for_no_floor).collect::<Vec<_>>(), [0; 0]);
}

#[test]
fn playing_forward_allows_for_each_way_in_which_background_delays_a_job() {
    let ways = [
        (123, "a delayed job meets another's long copy"),
        (452, "a job's process is the last to get its turn"),
        (720, "a narrow kernel slows another background's slices, which a job waits for"),
        (858, "two narrow kernels slow a job more than one does"),
        (1_163, "a piece that has starved ends later than was thought"),
    ];
    ways.into_par_iter().for_each(|(seed, way)| assert!(!misses_for_no_floor(&seed), "{way}"));
}

#[test]
fn each_kind_of_harm_that_was_traced_to_a_rule_is_avoided() {
    let kinds = [
        (747, "a floor's long pieces take the gaps from another background"),
        (2_370, "a floor's long pieces are refused though the foreground bears them"),
        (2_926, "a job waits out another's long kernel that leaves SMs free"),
        (3_625, "short pieces wait out a long kernel that leaves SMs free"),
        (4_084, "a job waits behind a floor that waits for an overdue grant"),
        (9_991, "a wait for the driver's turn is taken for a job's own pause"),
        (10_441, "a job's copy waits for background that is not in its way"),
        (101_995, "a narrow kernel is started beside a wide one"),
        (103_506, "background waits out a long kernel that is in no foreground's way"),
        (301_802, "slices beside a narrow kernel are too long to be allowed"),
        (302_309, "background with no floor keeps out a floor that needs slack"),
        (302_404, "a narrow kernel slows a floor in the foreground's slack"),
        (303_049, "no job gives way, since some would be late all the same"),
        (303_420, "a piece starves because every job is taken to come at the worst moment"),
    ];
    let found = kinds.into_par_iter().map(|(seed, kind)| (seed, kind, harm(seed)));
    assert_eq!(found.filter(|it| it.2 != Some(None)).collect::<Vec<_>>(), []);
}
