//! Memory follows demand in the simulator, and `check` says how long that takes.

use std::path::Path;

use cotenant_core::{Bytes, Nanos, Ratio};
use cotenant_report::{Results, TenantResults};
use cotenant_scenario::Spec;
use cotenant_study::check::check;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;

use crate::{Failure, assert_none_fails, seeds, simulate};

/// Requests at these times find the other server idle.
const EVEN: &str = r#"arrivals: At(["10s", "20s", "30s", "40s"]), work: Timed(solo: "300ms", pieces: 3)"#;
const ODD: &str = r#"arrivals: At(["15s", "25s", "35s", "45s"]), work: Timed(solo: "300ms", pieces: 3)"#;
const BUSY: &str = r#"arrivals: Backlogged, work: Timed(solo: "300ms", pieces: 3)"#;
const NEVER: &str = "yield_after: Never, max_wait: Never";

fn parse(text: &str) -> Spec {
    cotenant_scenario::parse(text, "test.ron", Path::new(".")).unwrap_or_else(|error| panic!("{error}"))
}

/// Servers of 13, 12 and 11 GiB with these fields, on a budget of 20 and a link of 25 GB/s.
fn servers(duration: &str, fields: &[&str]) -> Spec {
    let server =
        |(at, fields): (usize, &&str)| format!(r#"(name: "s{at}", vram: "{}GiB", {fields})"#, 13 - at);
    let tenants: Vec<_> = fields.iter().enumerate().map(server).collect();
    let tenants = tenants.join(", ");
    parse(&format!(
        r#"Scenario(device: "a6000", vram_budget: "20GiB", duration: "{duration}", tenants: [{tenants}])"#
    ))
}

#[track_caller]
fn run(spec: &Spec) -> Results {
    let (results, violations) = simulate(spec, ());
    assert_eq!(violations, [], "{results}");
    assert!(results.vram.peak_mib <= results.vram.budget_mib && results.vram.out_of_memory == 0, "{results}");
    results
}

fn link_ms(gib: u64) -> f64 {
    Bytes::gib(gib).0 as f64 / 25e6
}

#[test]
fn servers_that_do_not_fit_together_answer_alternating_requests_whatever_their_priorities() {
    for priority in [-1, 0, 1] {
        let spec = servers("50s", &[&format!(r#"priority: {priority}, load_time: "3s", {EVEN}"#), ODD]);
        let (results, assessment) = (run(&spec), check(&spec).unwrap());
        assert!(results.verdict().ok && assessment.holds, "{results}\n{assessment}");
        for (got, outlook) in results.tenants.iter().zip(&assessment.tenants) {
            assert!(got.completed == 4 && got.latency_ms.max.unwrap() < 1500.0, "{results}");
            // Only the 5 GiB that are short move, out and in at once, and the load time is not paid again.
            assert_eq!(got.swapped_mib, got.swaps * 5 * 1024);
            let waited = got.longest_vram_wait_ms.unwrap();
            assert!((1.0..1.05).contains(&(waited / link_ms(5))), "{results}");
            assert!((outlook.swap_ms.unwrap() / waited - 1.0).abs() < 0.05, "{assessment}");
        }
    }
}

#[test]
fn a_pinned_tenant_a_busy_superior_and_one_with_a_deadline_stay() {
    let stayers = [
        format!("pinned: true, {EVEN}"),
        format!("priority: 1, {BUSY}"),
        format!(r#"deadline: "1s", {EVEN}"#),
    ];
    for stayer in stayers {
        let spec = servers("100s", &[&stayer, ODD]);
        let results = run(&spec);
        assert_eq!((results.tenants[0].evictions, results.tenants[1].completed), (0, 0), "{results}");
        assert!(!results.verdict().ok && !check(&spec).unwrap().holds, "{results}");
    }
}

#[test]
fn with_never_eviction_goes_by_priority_alone() {
    let with = |priority: i32, first: &str| {
        let late = format!(r#"priority: {priority}, joins: "1s", {NEVER}, {ODD}"#);
        let results = run(&servers("100s", &[&format!("{NEVER}, {first}"), &late]));
        (results.tenants[0].evictions, results.tenants[1].evictions, results.tenants[1].completed)
    };
    assert_eq!([with(-1, EVEN), with(0, EVEN), with(0, BUSY)], [(0, 0, 0); 3]);
    assert_eq!(with(1, BUSY), (1, 0, 4));
}

#[test]
fn an_idle_tenant_goes_before_a_busy_one_of_lower_priority() {
    let tenants = format!(
        r#"(name: "idle", priority: 5, vram: "8GiB"), (name: "busy", vram: "8GiB", {BUSY}),
           (name: "new", priority: 3, vram: "8GiB", joins: "5s", {BUSY})"#
    );
    let text =
        format!(r#"Scenario(device: "a6000", vram_budget: "20GiB", duration: "9s", tenants: [{tenants}])"#);
    let swapped: Vec<_> = run(&parse(&text)).tenants.iter().map(|it| it.swapped_mib).collect();
    assert_eq!(swapped, [4096, 0, 0]);
}

#[test]
fn busy_equals_take_turns_and_do_not_thrash() {
    for (count, max_wait, longest_ms) in
        [(2, "30s", 30e3), (3, "30s", 30e3), (2, "8s", 8e3), (2, "100ms", 5e3)]
    {
        let fields = format!(r#"max_wait: "{max_wait}", {BUSY}"#);
        let results = run(&servers("300s", &vec![fields.as_str(); count]));
        let progress = |it: &TenantResults| it.progress_pct.unwrap();
        assert!(results.tenants.iter().map(progress).sum::<f64>() > 90.0, "{results}");
        for got in &results.tenants {
            assert!(progress(got) > 80.0 / count as f64 && got.dropped == 0, "{results}");
            assert!(got.longest_vram_wait_ms.unwrap() < longest_ms + link_ms(13), "{results}");
        }
    }
}

#[test]
fn a_job_that_outlasts_the_drain_goes_on_after_the_swap() {
    let long =
        r#"arrivals: At(["0s"]), work: Timed(solo: "8s", pieces: 800), minimum_background_progress_pct: 10"#;
    let urgent = r#"priority: 1, joins: "1s", max_wait: "1s", arrivals: At(["0s"]), work: Timed(solo: "1s", pieces: 100)"#;
    let results = run(&servers("20s", &[long, urgent]));
    let [long, urgent] = &results.tenants[..] else { unreachable!() };
    assert_eq!((long.evictions, long.completed, urgent.completed), (1, 1, 1), "{results}");
    assert!(urgent.latency_ms.max.unwrap() < 2400.0 && long.latency_ms.max.unwrap() > 11e3, "{results}");
}

#[test]
fn a_card_that_swaps_fill_to_the_last_byte_does_not_run_out() {
    let tenants = format!(r#"(name: "a", vram: "4.301GB", {EVEN}), (name: "b", vram: "5.107GB", {ODD})"#);
    let results =
        run(&parse(&format!(r#"Scenario(device: "rtx3070-laptop", duration: "50s", tenants: [{tenants}])"#)));
    assert!(results.tenants.iter().all(|it| it.completed == 4 && it.swaps > 0), "{results}");
}

#[test]
fn names_and_gigabytes_are_enough_to_learn_what_fits_and_what_switching_costs() {
    let asked = |budget: u32| {
        let tenants = r#"(name: "chat", vram: "10GiB"), (name: "images", vram: "14GiB"), (name: "speech", vram: "3GiB")"#;
        check(&parse(&format!(
            r#"Scenario(device: "a6000", vram_budget: "{budget}GiB", tenants: [{tenants}])"#
        )))
        .unwrap()
    };
    let (short, text) = (asked(22), asked(22).to_string());
    assert!(short.holds && text.contains(r#""chat" and "speech"; or "images" and "speech""#), "{text}");
    for (outlook, gib) in short.tenants.iter().zip([5, 5, 3]) {
        assert!((outlook.swap_ms.unwrap() - link_ms(gib)).abs() < 1.0, "{text}");
    }
    assert!(asked(27).to_string().contains("all fit together, in 27 GiB of 27 GiB"));
    assert!(!asked(13).holds);
}

/// Up to six services that need more than the card has, with requests for five minutes and then time to answer them.
fn services(seed: u64) -> Spec {
    let mut draw = ChaCha8Rng::seed_from_u64(seed);
    let mut service = |at: u64| {
        let (gap, solo) = (draw.random_range(3.0..80.0), draw.random_range(20..4_000));
        let mut time = 0.0;
        let times = std::iter::from_fn(|| {
            time += draw.random_range(0.0..2.0 * gap);
            (time < 300.0).then(|| format!(r#""{time:.3}s""#))
        });
        let times = times.collect::<Vec<_>>().join(", ");
        let mut pick = |field: &str, values: &[&str]| match *values.choose(&mut draw).unwrap() {
            "" => String::new(),
            value => format!("{field}: {value}, "),
        };
        let fields = [
            pick("priority", &["", "", "1", "2"]),
            pick("process", &["", &format!(r#""p{at}""#)]),
            pick("load_time", &["", r#""4s""#]),
            pick("joins", &["", "", r#""20s""#]),
            pick("yield_after", &["", "", r#""0s""#, r#""5s""#]),
            pick("max_wait", &["", "", r#""2s""#, "Never"]),
            pick("min_residency", &["", "", "", r#""3s""#]),
        ];
        let (fields, vram) = (fields.concat(), draw.random_range(500..14_000));
        format!(
            r#"(name: "s{at}", {fields} vram: "{vram}MB", arrivals: At([{times}]), work: Timed(solo: "{solo}ms", pieces: 2))"#
        )
    };
    let tenants = (0..2 + seed % 5).map(&mut service).collect::<Vec<_>>().join(", ");
    parse(&format!(r#"Scenario(device: "rtx5080", duration: "15min", tenants: [{tenants}])"#))
}

fn left_unserved(spec: &Spec) -> Option<Failure> {
    let (results, violations) = simulate(spec, ());
    let broken = violations.first().map(|first| (format!("{:?}", first.promise), first.to_string()));
    let is_over = results.vram.peak_mib > results.vram.budget_mib || results.vram.out_of_memory > 0;
    let fits = |bytes: Bytes| bytes <= Bytes::gib(13);
    let stranded = results
        .tenants
        .iter()
        .zip(&spec.tenants)
        .find(|(got, it)| got.completed < got.arrived && fits(it.vram.bytes));
    broken
        .or(is_over.then(|| ("OverBudget".to_owned(), results.to_string())))
        .or(stranded.map(|(got, _)| ("Stranded".to_owned(), got.name.clone())))
}

#[test]
fn random_services_never_pass_the_budget_and_answer_every_request() {
    let failures =
        seeds(300).into_par_iter().filter_map(|seed| Some((seed, left_unserved(&services(seed))?)));
    assert_none_fails("services", failures.collect(), services, left_unserved);
}

#[test]
fn the_services_that_check_accepts_are_served_and_seldom_wait_longer_than_it_says() {
    let judged = |seed| {
        let spec = services(seed);
        let (assessment, results) = (check(&spec).unwrap(), simulate(&spec, ()).0);
        let is_served = results.tenants.iter().all(|it| it.completed == it.arrived && it.refusals == 0);
        assert!(!assessment.holds || is_served, "seed {seed}: {assessment}\n{results}");
        let waits = assessment.tenants.iter().zip(&results.tenants).filter(|_| assessment.holds);
        waits
            .filter_map(|(said, got)| Some(got.longest_vram_wait_ms? / said.vram_wait_ms?))
            .collect::<Vec<_>>()
    };
    let mut ratios: Vec<f64> = seeds(300).into_par_iter().flat_map(judged).collect();
    ratios.sort_by(f64::total_cmp);
    let at = |share: u64| ratios[(Nanos(ratios.len() as u64) * Ratio::percent(share)).0 as usize];
    let within = ratios.partition_point(|&it| it <= 1.05);
    println!(
        "{within} of {} tenants waited no longer than check said; the worst, {:.2} times that",
        ratios.len(),
        ratios[ratios.len() - 1]
    );
    // Most never meet a busy neighbour, but those that do show that the figure is no idle bound.
    assert!(ratios.len() > 100 && within * 100 >= ratios.len() * 95 && at(95) > 0.5);
}
