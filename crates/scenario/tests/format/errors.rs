use cotenant_core::TenantId;

use crate::{EVERYTHING, TWO_TENANTS, document, edited, parse, with};

/// Replaces `from` with `to`, where a `^` marks the place that the one error must name.
#[track_caller]
fn refused(from: &str, to: &str, says: &str) {
    let marked = edited(from, to);
    let before = marked.split_once('^').expect("a mark").0;
    let (line, column) =
        (before.split('\n').count(), before.rsplit('\n').next().unwrap().chars().count() + 1);
    let error = parse(&marked.replace('^', "")).expect_err(to);
    let shown = error.to_string();
    assert_eq!(error.problems().len(), 1, "{shown}");
    assert!(shown.contains(&format!("test.ron:{line}:{column}\n")), "not at {line}:{column}: {shown}");
    assert!(shown.contains(says) && shown.contains("help: "), "no {says:?} in {shown}");
}

#[test]
fn bad_values_are_refused_at_their_place() {
    refused("deadline", "^dedline", "did you mean `deadline`?");
    refused("duration", "^duraton", "did you mean `duration`?");
    refused("Backlogged", "^Backloged", "did you mean `Backlogged`?");
    refused("\"30s\"", "^\"30\"", "has no unit");
    refused("\"30s\"", "^30", "has no unit");
    refused("\"30s\"", "^30s", "put it in quotes");
    refused("\"30s\"", "^\"99999999999999999999s\"", "too large");
    refused("\"30s\"", "\"30s\", ^duration: \"1s\"", "given twice");
    refused("\"30s\"", "\"30s\", seed: ^18446744073709551616", "out of range");
    refused("\"30s\"", "\"30s\", version: ^2, novelty: 1", "upgrade");
    refused("Every(\"33ms\")", "Every(^\"0ms\")", "the period is zero");
    refused("Every(\"33ms\")", "Every(period: \"3ms\", jitter: ^\"3ms\")", "less than");
    refused("Every(\"33ms\")", "Poisson(per_second: ^NaN)", "not a finite number");
    refused("Every(\"33ms\")", "Poisson(per_second: ^0)", "out of range");
    refused("Every(\"33ms\")", "Bursts(every: \"1ms\", size: 3, gap: ^\"1ms\")", "a burst lasts 2 ms");
    refused("\"vlm\"", "^\"detector\"", "duplicate name");
    refused("\"vlm\"", "^\"\\u{1b}[2J\"", "control character");
    refused("\"vlm\"", "\"ünï\", vram: ^\"4 gigs\"", "no unit of size");
    refused("\"vlm\"", "\"vlm\", joins: \"2s\", leaves: ^\"1s\"", "no later than it joins");
    refused("\"vlm\"", "\"vlm\", queue: Fifo(^0)", "from 1 to");
    refused("\"vlm\"", "\"vlm\", cut: ^Blocks", "raise `pieces`");
    refused("\"vlm\"", "\"vlm\", minimum_background_progress_pct: ^101", "from 0 to 100");
    refused("\"detector\"", "\"detector\", minimum_background_progress_pct: ^5", "is foreground");
    refused("(name: \"vlm\", ", "^(", "`name` is missing");
    refused("pieces: 100", "pieces: ^0", "from 1 to");
    refused("pieces: 100", "pieces: ^1.5", "whole number");
    refused("\"rtx3070-laptop\"", "^\"rtx3070-lapto\"", "did you mean `rtx3070-laptop`?");
    refused("\"30s\"", "\"30s\", faults: [(kind: Crash, tenant: ^\"vml\")]", "did you mean `vlm`?");
}

#[test]
fn what_the_card_cannot_run_is_refused() {
    let kernel = |fields: &str, says| {
        refused("Timed(solo: \"90ms\", pieces: 180)", &format!("Kernels([{fields}])"), says)
    };
    refused("\"vlm\"", "\"vlm\", sms: ^Count(41)", "40");
    kernel("(blocks: 1, threads: ^2048)", "from 1 to 1024");
    kernel("(blocks: 1, threads: 32, flops: ^inf)", "not a finite number");
    kernel("(blocks: ^10, threads: 32, cluster: 4)", "such as 12");
    kernel("(blocks: 16, threads: 32, cluster: ^16)", "non_portable_cluster");
    kernel("(blocks: 1, threads: 32), ^(blocks: 8, threads: 32, cluster: 2)", "sm86");
    kernel("^(blocks: 1, threads: 32, shared_memory: \"200KiB\")", "shared memory");
    kernel("^(blocks: 1000, threads: 256, cooperative: true)", "resident at once");
}

#[test]
fn a_real_card_judges_the_fit_itself() {
    let document = document(&edited("\"vlm\"", "\"vlm\", sms: Count(64)")).unwrap();
    assert!(document.validate().is_err() && document.validate_for_any_card().is_ok());
    assert!(document.blame(Some(TenantId(1)), "no room").to_string().contains("test.ron:6:16"));
}

#[test]
fn bad_syntax_is_refused_at_its_place() {
    refused("\"30s\",", "\"30s\" ^seed: 1,", "add a comma");
    refused("\"30s\"", "30 ^s", "in quotes");
    refused("\"30s\"", "^\"30s", "never ends");
    refused("\"30s\"", "^\u{201c}30s\u{201d}", "straight double quotes");
    refused("duration:", "duration ^=", "takes `:`");
    refused("    ],\n)", "^)", "opened on line 4");
    refused("Scenario(", "Scenario(^/*", "never ends");
    refused("Scenario(", "^{", "not JSON");
    refused("Scenario(", "Scenario(\n^# note", "starts with `//`");
}

#[test]
fn every_problem_is_reported_at_once() {
    let text = edited("30s", "30").replace("deadline", "dedline").replace("180", "-1");
    let places: Vec<_> =
        parse(&text).unwrap_err().problems().iter().map(|problem| problem.place.unwrap().0).collect();
    assert_eq!(places, [3, 5, 6]);
    let flood =
        parse(&edited("Backlogged", &format!("At([{}])", "1,".repeat(5000)))).unwrap_err().to_string();
    assert!(flood.ends_with("and more, past these 20") && flood.len() < 5000, "{flood}");
}

#[test]
fn the_limits_are_kept() {
    let says = |error: Result<_, cotenant_scenario::ScenarioError>, text| {
        let shown = error.map(drop).unwrap_err().to_string();
        assert!(shown.contains(text), "{shown}");
    };
    says(with(&["duration=365d", "detector.arrivals.period=1ns"]), "jobs, past the limit");
    says(with(&["duration=30d"]), "launches, past the limit");
    let blocks = ["vlm.cut=Blocks", "vlm.work=Kernels([(blocks: 100000, threads: 256, flops: 1e12)])"];
    for work in [&["vlm.work.pieces=9000"][..], &blocks] {
        says(with(&[work, &["duration=10h", "slice=1us"]].concat()), "lengthen `slice`");
        assert!(with(&[work, &["duration=10h"]].concat()).is_ok());
        assert!(with(&[work, &["duration=10s", "slice=1us"]].concat()).is_ok());
    }
    says(with(&["duration=400d"]), "366 days");
    says(parse(&"[".repeat(100_000)), "nested deeper");
    says(parse(&"Some(".repeat(100_000)), "nested deeper");
    says(parse(&" ".repeat(17 << 20)), "16 MiB");
    says(parse(&edited("tenants: [", &format!("tenants: [{}", "(),".repeat(4095)))), "limit of 4096");
}

#[test]
fn no_damage_panics_or_fails_without_a_reason() {
    let check = |text: &str| {
        if let Err(error) = parse(text) {
            assert!(error.to_string().contains("test.ron:"), "{text}");
        }
    };
    for (at, character) in TWO_TENANTS.char_indices() {
        let (before, after) = (&TWO_TENANTS[..at], &TWO_TENANTS[at + character.len_utf8()..]);
        check(before);
        ["", "é", "\"", "(", "\n"].iter().for_each(|damage| check(&format!("{before}{damage}{after}")));
    }
    for (at, _) in EVERYTHING.match_indices(": ") {
        let end = at + EVERYTHING[at..].find([',', ')']).unwrap();
        ["None", "[]", "()", "-1"]
            .iter()
            .for_each(|value| check(&format!("{}: {value}{}", &EVERYTHING[..at], &EVERYTHING[end..])));
    }
}
