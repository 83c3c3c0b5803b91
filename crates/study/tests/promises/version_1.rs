//! Files that release e94d53f wrote, which must always open whole. They are never written again.

use std::path::{Path, PathBuf};

use cotenant_report::{Checker, LogReader, Results, compare};

use crate::simulate;

fn stored(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/data").join(name)
}

/// Its camera joins by evicting 2 GiB. That was instant, and is now a swap that lasts two of the camera's periods.
#[test]
fn a_scenario_with_its_profile_and_workload_runs_as_it_did_but_for_a_swap() {
    let text = std::fs::read_to_string(stored("version-1/scenario.ron")).unwrap();
    let spec = cotenant_scenario::parse(&text, "scenario.ron", stored("version-1")).unwrap();
    let then = Results::read(stored("version-1/results.json")).unwrap();
    let now = simulate(&spec, ()).0;
    let arrivals = |results: &Results| [0, 2].map(|index| results.tenants[index].arrived);
    assert_eq!(arrivals(&now), arrivals(&then));
    assert_eq!(now.deadline_misses(), then.deadline_misses() + 2);
    let [now, then] = [now, then].map(|results| results.tenants[1].progress_pct.unwrap());
    assert!((now / then - 1.0).abs() < 0.03, "the pinned tenant made {now}% progress, not {then}%");
}

#[test]
fn logs_of_the_simulator_and_of_cards_give_their_results_and_are_judged() {
    let files = |folder: PathBuf| folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let of_cards = files(stored("selftest")).flat_map(files).filter(|it| it.extension().unwrap() == "gz");
    let beside = |log: PathBuf| (log.with_extension("").with_extension("json"), log);
    let mut pairs: Vec<_> = of_cards.map(beside).collect();
    pairs.push((stored("version-1/results.json"), stored("version-1/run.log.gz")));
    assert!(pairs.len() > 6);
    for (results, log) in pairs {
        let comparison = compare(&Results::read(&log).unwrap(), &Results::read(results).unwrap(), 0.0);
        assert!(comparison.agrees, "{log:?}: {comparison}");
        let reader = LogReader::open(&log).unwrap();
        let mut checker = Checker::new(reader.header());
        let end = reader.feed(&mut checker).unwrap();
        assert_eq!((end.cut_short, checker.finish(&end.ending)), (false, Vec::new()), "{log:?}");
    }
}
