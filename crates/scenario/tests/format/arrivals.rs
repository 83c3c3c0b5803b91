use cotenant_core::Nanos;
use cotenant_scenario::{arrivals, stream};
use rand::RngCore;

use crate::with;

fn times(settings: &[&str]) -> Vec<Nanos> {
    let spec = with(settings).unwrap();
    let times: Vec<_> = arrivals(&spec.tenants[0], spec.seed, spec.duration).map(|(at, _)| at).collect();
    assert!(times.is_sorted());
    times
}

#[test]
fn arrivals_run_from_joining_to_leaving() {
    assert_eq!(
        times(&["detector.joins=1s", "detector.leaves=1099ms"]),
        [1000, 1033, 1066].map(Nanos::millis)
    );
    assert_eq!(
        times(&["detector.arrivals=At([2ms, 0ms, 29s])", "detector.joins=1s"]),
        [1000, 1002].map(Nanos::millis)
    );
    assert_eq!(times(&["detector.arrivals=Backlogged"]), []);
    let bursts = times(&["detector.arrivals=Bursts(every: 10ms, size: 2, gap: 1ms)", "duration=21ms"]);
    assert_eq!(bursts, [0, 1, 10, 11, 20].map(Nanos::millis));
}

#[test]
fn jitter_spans_its_range_and_does_not_drift() {
    let times = times(&["detector.arrivals.jitter=2ms"]);
    let delays = || times.iter().zip(0..).map(|(at, count)| at.0 - count * 33_000_000);
    assert!(delays().min().unwrap() < 50_000 && (1_950_000..=2_000_000).contains(&delays().max().unwrap()));
}

#[test]
fn random_arrivals_have_their_rate_and_spread() {
    let poisson = times(&["detector.arrivals=Poisson(per_second: 1000)"]);
    let long_gaps = poisson.windows(2).filter(|pair| pair[1] - pair[0] > Nanos::millis(1)).count();
    assert!(poisson.len().abs_diff(30_000) < 600, "{}", poisson.len());
    assert!((long_gaps as f64 / poisson.len() as f64 - 0.368).abs() < 0.01, "{long_gaps}");
    let overlapping = times(&["detector.arrivals=Bursts(every: 3ms, size: 3, gap: 1ms, random: true)"]);
    assert!(overlapping.len().abs_diff(30_000) < 1000, "{}", overlapping.len());
}

#[test]
fn only_the_seed_and_the_name_move_arrivals() {
    let poisson = |setting| times(&["detector.arrivals=Poisson(per_second: 20)", setting]);
    let usual = poisson("seed=0");
    assert_eq!(poisson("policy=Native"), usual);
    assert_eq!(poisson("vlm.arrivals=Poisson(per_second: 5)"), usual);
    assert_ne!(poisson("seed=1"), usual);
    assert_ne!(poisson("detector.name=other"), usual);
    assert_ne!(stream(0, "detector", "arrivals").next_u64(), stream(0, "detector", "faults").next_u64());
}
