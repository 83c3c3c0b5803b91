//! Request logs as servers and benchmarks write them, through a scenario of 30 s.

use cotenant_scenario::{Arrivals, Spec};

use crate::{edited, parse};

fn with_log(name: &str, options: &str) -> Result<Spec, String> {
    let path = format!("{}/tests/format/logs/{name}", env!("CARGO_MANIFEST_DIR"));
    parse(&edited("Backlogged", &format!("File(path: {path:?}, {options})")))
        .map_err(|error| error.to_string())
}

#[test]
fn each_log_gives_its_arrivals_and_says_how_it_was_read() {
    for (name, options, seconds, note) in [
        ("queue-delay.csv", "", &[0.0, 0.5, 1.7, 2.5][..], r#"column "time", as seconds since 1970"#),
        ("nginx.jsonl", "", &[0.0, 0.5, 1.7, 2.5], r#"column "msec", as seconds since 1970"#),
        (
            "ms-offsets.jsonl",
            r#"unit: "ms""#,
            &[0.0, 0.0, 3.0, 3.0, 5.999, 9.0, 12.0, 15.0],
            "8 requests in 15 s",
        ),
        ("newest-first-clock.csv", "", &[0.0, 2.0, 3.0, 5.0], "as times of day"),
        ("access.log", "", &[0.0, 3.0, 4.0, 10.0], "an access log"),
        ("gin.log", "", &[0.0, 10.0, 20.0], "lines that run no model: 2"),
    ] {
        let spec = with_log(name, options).unwrap();
        let Arrivals::At(arrivals) = &spec.tenants[1].arrivals else { panic!("{name}") };
        assert_eq!(arrivals.iter().map(|(at, _)| at.as_seconds()).collect::<Vec<_>>(), seconds, "{name}");
        let notes = spec.request_log_notes();
        assert!(notes.first().unwrap().contains(note), "{notes:?}");
        assert_eq!(spec.request_log_warnings().count(), 0, "{name}");
    }
}

#[test]
fn logs_that_cannot_be_replayed_are_refused_with_the_cause() {
    for (name, options, cause) in [
        ("ms-offsets.jsonl", "", r#"unit: "ms""#),
        ("ms-offsets.jsonl", "time_scale: 0.02", "is not clear"),
        ("epoch0.csv", "", r#"line 4: "0" is far from the other times"#),
        ("bench-columns.json", "", "it holds no arrival times"),
    ] {
        let error = with_log(name, options).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn requests_that_come_too_late_are_counted() {
    let warning = |spec: &Spec| spec.request_log_warnings().next().unwrap();
    let mut spec = with_log("access.log", "time_scale: 3").unwrap();
    assert!(warning(&spec).starts_with("1 of the 4 requests"), "{}", warning(&spec));
    spec.tenants[1].leaves = Some(cotenant_core::Nanos::seconds(10));
    assert!(warning(&spec).starts_with("2 of the 4 requests") && warning(&spec).contains("raise `leaves`"));
}
