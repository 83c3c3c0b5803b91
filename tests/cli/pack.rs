//! `cotenant pack`.

use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use crate::support::{Outcome, Sandbox};

fn pack(sandbox: &Sandbox, fields: &str, tenants: &[String], options: &[&str]) -> Outcome {
    sandbox.write(
        "fleet.ron",
        format!("Scenario(device: \"h100\", {fields}, tenants: [{}])", tenants.join(",\n")),
    );
    sandbox.run(&[&["pack", "fleet.ron"], options].concat())
}

/// Each card's names, joined by spaces.
fn cards(packing: &Value) -> Vec<String> {
    let names = |card: &Value| {
        card["tenants"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it.as_str().unwrap())
            .collect::<Vec<_>>()
            .join(" ")
    };
    packing["cards"].as_array().unwrap().iter().map(names).collect()
}

/// A foreground that takes `pct` of the card, with more fields.
fn camera(name: &str, pct: u32, fields: &str) -> String {
    format!(
        r#"(name: "{name}", arrivals: Every("100ms"), deadline: "100ms", work: Timed(solo: "{pct}ms", pieces: 10), {fields})"#
    )
}

/// Cameras, services with random requests and jobs with floors, and how many cards of 20 GiB their time and memory fill.
fn mixed(count: usize, seed: u64) -> (Vec<String>, f64) {
    let (mut random, mut time, mut gib) = (ChaCha8Rng::seed_from_u64(seed), 0.0, 0);
    let mut tenant = |index| {
        let (share, vram) = (random.random_range(0.05..0.35), random.random_range(1..=6));
        let span = *[20.0, 33.0, 50.0, 100.0].choose(&mut random).unwrap();
        let (promise, job) = match index % 4 {
            0 => (format!("arrivals: Backlogged, minimum_background_progress_pct: {}", share * 100.0), span),
            1 => (format!(r#"arrivals: Poisson(per_second: {}), deadline: "300ms""#, share * 100.0), 10.0),
            _ => (format!(r#"arrivals: Every("{span}ms"), deadline: "{span}ms""#), span * share),
        };
        (time, gib) = (time + share, gib + vram);
        let work = format!(r#"Timed(solo: "{job:.3}ms", pieces: {})"#, f64::ceil(job));
        format!(r#"(name: "s{index}", process: "s{index}", vram: "{vram}GiB", {promise}, work: {work})"#)
    };
    ((0..count).map(&mut tenant).collect(), f64::max(time, f64::from(gib) / 20.0))
}

#[test]
fn thirty_mixed_services_take_at_most_one_card_more_than_their_sums_and_each_card_runs_clean() {
    for seed in 0..2 {
        let (sandbox, (tenants, bound)) = (Sandbox::new(), mixed(30, seed));
        let fields = r#"duration: "3s", vram_budget: "20GiB""#;
        let cards = cards(&pack(&sandbox, fields, &tenants, &["--json", "-o", "cards"]).exits(0).json());
        assert!(cards.len() as f64 <= bound.ceil() + 1.0, "{bound}: {cards:?}");
        let mut placed: Vec<usize> =
            cards.join(" ").split(' ').map(|name| name[1..].parse().unwrap()).collect();
        placed.sort_unstable();
        assert_eq!(placed, Vec::from_iter(0..30));
        for (number, names) in (1..).zip(&cards) {
            let run = sandbox.run(&["run", &format!("cards/card-{number}.ron")]).exits(0);
            assert!(
                run.stdout.starts_with("OK") && names.split(' ').all(|name| run.stdout.contains(name)),
                "{run:#?}"
            );
        }
    }
}

#[test]
fn a_thousand_services_cost_no_more_each_than_a_hundred_and_threads_change_nothing() {
    let (sandbox, mut random) = (Sandbox::new(), ChaCha8Rng::seed_from_u64(1));
    let mut service = |index| {
        let fields = format!(r#"vram: "{}GiB""#, random.random_range(1..30));
        camera(&format!("s{index}"), random.random_range(5..35), &fields)
    };
    let tenants: Vec<_> = (0..1000).map(&mut service).collect();
    let packed = |count, option| {
        pack(&sandbox, r#"duration: "300ms""#, &tenants[..count], &["--json", option]).exits(0).json()
    };
    let (few, many) = (packed(125, "-j1"), packed(1000, "-j2"));
    let figure = |packing: &Value, name: &str| packing[name].as_f64().unwrap();
    let growth = figure(&many, "tenants_simulated") / figure(&few, "tenants_simulated");
    assert!(growth < 8.0 * 1.5, "{growth}");
    assert_eq!(cards(&many).join(" ").split(' ').count(), 1000);
    // The sums allow for no margin, and a tenth to spare on these deadlines leaves a tenth of each card idle.
    for (packing, spare) in [(packed(1000, "--margin=0"), 1.0), (many, 1.1)] {
        let count = cards(&packing).len();
        assert!(count as f64 <= figure(&packing, "least_cards") * spare * 1.05, "{count} cards");
    }
    assert_eq!(packed(125, "-j3"), few);
}

#[test]
fn each_card_says_what_limits_it() {
    let uncut = r#"(name: "job", arrivals: Backlogged, minimum_background_progress_pct: 20, work: Timed(solo: "300ms", pieces: 1))"#;
    let pair = |pct, fields| vec![camera("a", pct, fields), camera("b", pct, fields)];
    for (limit, fields, tenants) in [
        ("time", "seed: 0", pair(60, "")),
        ("memory", "seed: 0", pair(5, r#"vram: "50GiB""#)),
        ("sms", "seed: 0", pair(5, "sms: Count(80)")),
        ("places", "max_tenants: 1", pair(5, "")),
        ("promises", "seed: 0", vec![camera("a", 20, ""), uncut.to_owned()]),
    ] {
        let packing = pack(&Sandbox::new(), &format!(r#"duration: "3s", {fields}"#), &tenants, &["--json"])
            .exits(0)
            .json();
        let limits: Vec<_> = packing["cards"].as_array().unwrap().iter().map(|card| &card["limit"]).collect();
        assert_eq!(limits, [limit, limit]);
    }
}

#[test]
fn a_process_stays_together_and_each_pays_for_its_context() {
    let member = |name, process, gib| camera(name, 5, &format!(r#"process: "{process}", vram: "{gib}GiB""#));
    let packed = |tenants: &[String]| {
        cards(
            &pack(&Sandbox::new(), r#"duration: "1s", vram_budget: "10GiB""#, tenants, &["--json"])
                .exits(0)
                .json(),
        )
    };
    assert_eq!(
        packed(&[member("a", "p", 6), member("b", "q", 6), member("c", "q", 1), member("d", "p", 1)]),
        ["a d", "b c"]
    );
    assert_eq!(packed(&[member("a", "p", 5), member("b", "q", 5)]), ["a", "b"]);
    assert_eq!(packed(&[member("a", "p", 5), member("b", "p", 5)]), ["a b"]);
}

#[test]
fn tenants_share_memory_only_if_they_are_never_present_together() {
    let service = |name, at, fields| {
        format!(
            r#"(name: "{name}", vram: "50GiB", arrivals: At(["{at}"]), work: Timed(solo: "10ms"), {fields})"#
        )
    };
    let packed = |tenants: &[String]| {
        cards(&pack(&Sandbox::new(), r#"duration: "60s""#, tenants, &["--json"]).exits(0).json())
    };
    // These two would run clean on one card, by swapping.
    assert_eq!(packed(&[service("a", "1s", ""), service("b", "40s", "")]), ["a", "b"]);
    assert_eq!(
        packed(&[service("a", "1s", r#"leaves: "20s""#), service("b", "1s", r#"joins: "30s""#)]),
        ["a b"]
    );
}

#[test]
fn a_background_with_requests_must_keep_up_with_them() {
    let batch =
        |name| format!(r#"(name: "{name}", arrivals: Every("10ms"), work: Timed(solo: "4.9ms", pieces: 5))"#);
    let slow = r#"duration: "5s", faults: [(kind: SlowKernels(1.5), tenant: "b")]"#;
    for (fields, count) in [(r#"duration: "5s""#, 1), (slow, 2)] {
        assert_eq!(
            cards(&pack(&Sandbox::new(), fields, &[batch("a"), batch("b")], &["--json"]).json()).len(),
            count
        );
    }
}

#[test]
fn language_models_share_a_card_by_batching() {
    // By itself a request takes over a second, so each would seem to need a whole card.
    let work = "Llm(prompt_tokens_per_second: 20000, output_tokens_per_second: 80, prompt_tokens: 200, output_tokens: 100)";
    let model = |name| format!(r#"(name: "{name}", arrivals: Every("1s"), deadline: "8s", work: {work})"#);
    let packing = pack(&Sandbox::new(), r#"duration: "20s""#, &[model("a"), model("b")], &["--json"]);
    assert_eq!(cards(&packing.exits(0).json()), ["a b"]);
}

#[test]
fn what_fails_alone_is_named_and_the_rest_is_packed() {
    let (sandbox, fields) = (Sandbox::new(), r#"duration: "1s""#);
    let tenants = [camera("slow", 150, ""), camera("fine", 10, ""), camera("huge", 10, r#"vram: "90GiB""#)];
    let packing = pack(&sandbox, fields, &tenants, &["--json"]).exits(1).json();
    assert_eq!(
        (cards(&packing), &packing["unplaced"][1]["tenants"]),
        (vec!["fine".to_owned()], &json!(["huge"]))
    );
    pack(&sandbox, fields, &tenants, &[])
        .prints("NOT OK: no card keeps the promises of slow and huge")
        .prints("With slow alone on a card, slow missed")
        .prints("more VRAM than a card has");
    pack(&sandbox, fields, &tenants[..1], &["--html", "none.html"]).exits(1);
}

#[test]
fn bad_input_is_pointed_out_and_no_card_replaces_an_input() {
    let (sandbox, fields) = (Sandbox::new(), r#"duration: "1s""#);
    let tenants = [camera("a", 1, ""), camera("wide", 1, "sms: Count(500)")];
    pack(&sandbox, fields, &tenants, &[]).exits(2).complains("fleet.ron:2:");
    pack(&sandbox, fields, &[camera("a", 60, ""), camera("b", 60, "")], &[]).exits(0);
    let text = sandbox.read("fleet.ron");
    sandbox.write("card-2.ron", &text);
    sandbox.run(&["pack", "card-2.ron", "-o", "."]).exits(2).complains("already reads it");
    assert_eq!(sandbox.read("card-2.ron"), text);
}

#[test]
fn tenants_share_a_card_only_with_a_margin_and_what_has_none_is_pointed_out() {
    let packed = |tenants: &[String], options: &[&str]| {
        pack(&Sandbox::new(), r#"duration: "3s""#, tenants, &[options, &["--json"]].concat()).exits(0).json()
    };
    let reason = |packing: &Value| packing["cards"][0]["reason"].as_str().unwrap().to_owned();
    // The second of them would end after 94 ms of 100.
    let pair = [camera("a", 47, ""), camera("b", 47, "")];
    let apart = packed(&pair, &[]);
    assert!(cards(&apart) == ["a", "b"] && reason(&apart).contains("leaves no margin"), "{apart}");
    assert_eq!(cards(&packed(&pair, &["--margin", "0"])), ["a b"]);

    // These have time to spare, on a card that is all but full.
    let patient = pair.map(|it| it.replace(r#"deadline: "100ms""#, r#"deadline: "130ms""#));
    let (full, strict) = (packed(&patient, &[]), packed(&patient, &["--strict-margin"]));
    assert_eq!(cards(&full), ["a b"]);
    assert!(full["notes"][0].as_str().unwrap().contains("10% longer, card 1 would fail"), "{full}");
    assert!(cards(&strict) == ["a", "b"] && reason(&strict).contains("if work takes 10% longer"), "{strict}");
    let easy = packed(&[camera("a", 44, ""), camera("b", 44, "")], &[]);
    assert!(cards(&easy) == ["a b"] && easy["cards"][0]["holds_if_slower"] == true, "{easy}");

    let narrow = packed(&[camera("tight", 94, ""), camera("small", 1, "")], &[]);
    assert_eq!(cards(&narrow), ["tight", "small"]);
    assert_eq!([&narrow["cards"][0]["has_margin"], &narrow["cards"][1]["has_margin"]], [false, true]);
}
