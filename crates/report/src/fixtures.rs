//! Files that earlier releases wrote, which must always open. They are never written again.

use std::path::{Path, PathBuf};

use crate::{Checker, LogReader, Page, Recorder, Results, Tally, TraceWriter, compare, replay};

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures").join(name)
}

#[test]
fn version_1_results_lose_nothing() {
    let stored = std::fs::read_to_string(fixture("v1.results.json")).unwrap();
    let written = Results::read(fixture("v1.results.json")).unwrap().to_json();
    let read = serde_json::to_string_pretty(&serde_json::from_str::<Results>(&written).unwrap()).unwrap();
    let mut lines = read.lines().map(|line| line.trim_end_matches(','));
    for line in stored.lines().filter(|line| !line.contains("\"version\"")) {
        assert!(lines.any(|read| read == line.trim_end_matches(',')), "{line}");
    }
}

#[test]
fn version_1_logs_give_the_results_stored_beside_them_and_break_no_promise() {
    for (log, results) in
        [("v1.log.jsonl", "v1.results.json"), ("v1.daemon.log.gz", "v1.daemon.results.json")]
    {
        let [logged, stored] = [log, results].map(|name| Results::read(fixture(name)).unwrap());
        let comparison = compare(&logged, &stored, 0.0);
        assert!(comparison.agrees && comparison.metrics.len() > 20, "{comparison}");
        assert_eq!((logged.verdict(), &logged.vram), (stored.verdict(), &stored.vram));
        let open = || LogReader::open(fixture(log)).unwrap();
        let mut checker = Checker::new(open().header());
        let end = open().feed(&mut checker).unwrap();
        assert_eq!(checker.finish(&end.ending), []);
        replay(open()).unwrap();
    }
}

/// Gives the log to everything that reads one, and says whether it could be read.
fn read_in_every_way(path: &Path) -> bool {
    let Ok(log) = LogReader::open(path) else { return false };
    let header = log.header();
    let trace = TraceWriter::create(path.with_extension("trace"), header).unwrap();
    let mut readers = ((Tally::new(header), Recorder::new(header)), (Checker::new(header), trace));
    let Ok(end) = log.feed(&mut readers) else { return false };
    let ((tally, recorder), (checker, trace)) = readers;
    let results = tally.finish(&end.ending);
    assert!(Page::of_run(&results, &recorder.finish(&end.ending)).to_html().len() < 1 << 20);
    assert!(results.to_string().contains("OK: "));
    checker.finish(&end.ending);
    trace.finish(&end.ending).unwrap();
    replay(LogReader::open(path).unwrap()).is_ok()
}

/// The line with one of its numbers at an extreme, or else left out or repeated.
fn damaged(line: &str, choice: usize) -> String {
    let digit = |at: usize| line.as_bytes()[at].is_ascii_digit();
    let starts: Vec<usize> = (1..line.len()).filter(|&at| digit(at) && line[..at].ends_with(':')).collect();
    let start = starts[choice / 7 % starts.len()];
    let rest = line[start..].trim_start_matches(|c: char| c.is_ascii_digit());
    match ["0", "1", "4294967295", "9223372036854775807", "18446744073709551615"].get(choice % 7) {
        Some(extreme) => format!("{}{extreme}{rest}", &line[..start]),
        None => line.repeat(choice % 2 * 2),
    }
}

#[test]
fn no_damage_to_a_log_makes_its_readers_panic() {
    let log = std::fs::read_to_string(fixture("v1.log.jsonl")).unwrap();
    let lines: Vec<&str> = log.split_inclusive('\n').collect();
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("log");
    let rounds = 42;
    let is_read = |&round: &usize| {
        // Half of the damage goes to the header and to the tenants' terms.
        let place = if round % 2 == 0 { round / 2 % 2 } else { round * 31 % lines.len() };
        let edited = damaged(lines[place], round * 7919 / 4);
        std::fs::write(&path, [lines[..place].concat(), edited, lines[place + 1..].concat()].concat())
            .unwrap();
        read_in_every_way(&path)
    };
    assert!((0..rounds).filter(is_read).count() > rounds / 3);
}
