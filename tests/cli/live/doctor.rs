//! `cotenant doctor`.

use serde_json::Value;

use super::rig::Rig;
use crate::stub_driver::{STUBS, Stubbed};
use crate::support::Outcome;

/// The state of the check or feature of that name, and all that is said of it.
#[track_caller]
fn finding(outcome: &Outcome, name: &str) -> (String, String) {
    let json = outcome.json();
    let mut all = ["checks", "features"].into_iter().flat_map(|list| json[list].as_array().unwrap());
    let found: &Value = all.find(|it| it["name"] == name).unwrap();
    (found["state"].as_str().unwrap().to_owned(), format!("{} {}", found["detail"], found["remedy"]))
}

#[track_caller]
fn assert_finds(outcome: &Outcome, name: &str, state: &str, words: &str) {
    let found = finding(outcome, name);
    assert!(found.0 == state && found.1.contains(words), "{name}: {found:?}");
}

/// On a card small enough for any host, with these variables set.
fn doctor(rig: &Rig, variables: &[(&str, &str)]) -> Outcome {
    Outcome::of(rig.cotenant("doctor --json").env("STUB_MIB", "128").envs(variables.iter().copied()))
}

#[test]
fn on_a_whole_machine_every_feature_works() {
    let mut rig = Rig::idle();
    let found = doctor(&rig, &[]).exits(0);
    assert!(found.json()["features"].as_array().unwrap().iter().all(|it| it["state"] == "yes"), "{found:#?}");
    assert_finds(&found, "card", "yes", "Stub sm90, sm90, 128 MiB");
    assert_finds(&found, "daemon", "no", "cotenant serve");

    rig.serve("--vram-budget 4GiB");
    let _tenant = rig.tenant("a", 1, "");
    assert_finds(&doctor(&rig, &[]), "daemon", "yes", "1 tenant, 1024 of 4096 MiB");
    Outcome::of(rig.cotenant("doctor").env("STUB_MIB", "128")).prints("Every feature works here.");
}

#[test]
fn what_is_missing_is_named_with_its_remedy() {
    let rig = Rig::idle();
    let old = doctor(&rig, &[("STUB_VERSION", "12080"), ("PATH", "")]).exits(0);
    assert_finds(&old, "suspension", "no", "575");
    assert_finds(&old, "space sharing", "no", "nvidia-compute-utils");
    assert_finds(&old, "fast swapping", "yes", "");
    assert_finds(&doctor(&rig, &[("STUB_CARD", "sm75")]), "own kernels", "no", "sm80");
    assert_finds(&doctor(&rig, &[("STUB_MIB", "100000000")]), "fast swapping", "partly", "host memory");
    assert_finds(&doctor(&rig, &[("STUB_FAIL", "cuInit:803:1+")]).exits(3), "driver", "no", "reboot");
    assert_finds(
        &doctor(&rig, &[("STUB_FAIL", "cuInit:100:1+")]).exits(3),
        "card",
        "no",
        "CUDA_VISIBLE_DEVICES",
    );
    assert_finds(&rig.run("doctor --json --gpu 9").exits(3), "card", "no", "card 9");

    let lacking = Stubbed::without(&["cuMemCreate"]);
    let folder = lacking.sandbox.path("driver");
    std::os::unix::fs::symlink("libcuda.so", folder.join("libcuda.so.1")).unwrap();
    std::os::unix::fs::symlink(STUBS.join("libcuda.so"), folder.join("libnvidia-ml.so.1")).unwrap();
    let found = doctor(&rig, &[("LD_LIBRARY_PATH", folder.to_str().unwrap())]);
    assert_finds(&found, "fast swapping", "no", "virtual memory calls");
}

#[test]
fn with_no_driver_only_prediction_works() {
    let rig = Rig::idle();
    // These hide any real driver, and do not load.
    for library in ["libcuda.so.1", "libnvidia-ml.so.1"] {
        rig.sandbox.write(&format!("broken/{library}"), "not a library");
    }
    let found = doctor(&rig, &[("LD_LIBRARY_PATH", "broken")]).exits(3);
    assert_finds(&found, "driver", "no", "install NVIDIA's driver");
    let features = found.json()["features"].as_array().unwrap().clone();
    let working: Vec<_> = features.iter().filter(|it| it["state"] != "no").map(|it| &it["name"]).collect();
    assert_eq!(working, ["prediction"]);
}

#[test]
fn every_card_of_the_host_is_listed() {
    let rig = Rig::four("--gpu 1,2");
    let found = doctor(&rig, &[]).exits(0);
    assert_finds(&found, "other cards", "yes", "card 3: Stub sm90");
    assert_finds(&found, "daemon", "yes", "running on cards 1, 2;");
    let hidden = doctor(&rig, &[("CUDA_VISIBLE_DEVICES", "1,2,3")]);
    assert_finds(&hidden, "other cards", "partly", "card 2: CUDA does not see it");
}
