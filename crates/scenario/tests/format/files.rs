use std::fs;
use std::path::Path;

use cotenant_core::{Nanos, Ratio};
use cotenant_scenario::{Arrivals, Profile, Unwritable, load, to_text, to_text_moved};

use crate::{TWO_TENANTS, edited, parse};

const WORKLOAD: &str = "Workload(version: 1, ops: [Kernel(solo_us: 100.0, blocks: 80, threads: 128)])";

#[test]
fn paths_are_relative_to_the_scenario_and_follow_it_when_it_moves() {
    let root = tempfile::tempdir().unwrap();
    let (home, away) = (root.path().join("home"), root.path().join("far/away"));
    [&home, &away].iter().for_each(|folder| fs::create_dir_all(folder).unwrap());
    let text = edited("rtx3070-laptop", "card.ron")
        .replace("Backlogged", r#"File(path: "requests.csv", times: Timestamps, unit: "s")"#)
        .replace(r#"Timed(solo: "90ms", pieces: 180)"#, r#"File("model.ron")"#);
    let profile = Profile::built_in("h200").unwrap().to_ron();
    for (name, text) in
        [("s.ron", &*text), ("card.ron", &profile), ("model.ron", WORKLOAD), ("requests.csv", "0\n2\n")]
    {
        fs::write(home.join(name), text).unwrap();
    }
    let mut spec = load(home.join("s.ron")).unwrap();
    assert_eq!(
        spec.tenants[1].arrivals,
        Arrivals::At([(Nanos::ZERO, Ratio::ONE), (Nanos::seconds(2), Ratio::ONE)].into())
    );

    fs::write(away.join("s.ron"), to_text_moved(&spec, &home, &away).unwrap()).unwrap();
    let moved = load(away.join("s.ron")).unwrap();
    assert_eq!(moved.tenants[1].work_file.as_deref(), Some("../../home/model.ron"));
    assert_eq!((&moved.profile, &moved.tenants[1].work), (&spec.profile, &spec.tenants[1].work));
    assert_eq!(moved.tenants[1].arrivals, spec.tenants[1].arrivals);

    spec.tenants[1].work_file = None;
    assert_eq!(to_text(&spec), Err(Unwritable));
}

#[test]
fn files_as_windows_saves_them_load() {
    let folder = tempfile::tempdir().unwrap();
    let utf16 = || "\u{feff}".encode_utf16().chain(TWO_TENANTS.encode_utf16());
    let latin1 = [b"// 500 \xb5s\r\n", TWO_TENANTS.as_bytes()].concat();
    for bytes in
        [utf16().flat_map(u16::to_le_bytes).collect(), utf16().flat_map(u16::to_be_bytes).collect(), latin1]
    {
        fs::write(folder.path().join("s.ron"), bytes).unwrap();
        assert_eq!(load(folder.path().join("s.ron")), parse(TWO_TENANTS));
    }
}

#[cfg(unix)]
#[test]
fn what_is_not_a_file_is_refused_without_waiting() {
    let folder = tempfile::tempdir().unwrap();
    let fifo = folder.path().join("fifo");
    assert!(std::process::Command::new("mkfifo").arg(&fifo).status().unwrap().success());
    for path in [&fifo, Path::new("/dev/zero"), folder.path(), &folder.path().join("absent")] {
        let name = path.to_str().unwrap();
        let file = format!("File({name:?})");
        for error in [
            load(path),
            parse(&edited("rtx3070-laptop", name)),
            parse(&edited("Backlogged", &file)),
            parse(&edited(r#"Timed(solo: "90ms", pieces: 180)"#, &file)),
        ] {
            assert!(error.unwrap_err().to_string().contains("cannot read"), "{name}");
        }
    }
}
