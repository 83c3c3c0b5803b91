use crate::support::Sandbox;

#[test]
fn the_rtx3070_splits_as_published() {
    let listing = Sandbox::new().run(&["devices", "rtx3070-laptop", "--json"]).exits(0).json();
    let splits = listing["devices"][0]["splits"]["coscheduled"].as_array().unwrap();
    for (asked, published) in [(2, [10, 4, 0]), (4, [10, 4, 0]), (8, [5, 8, 0]), (16, [2, 16, 8])] {
        let split = splits.iter().find(|split| split["sms_each"].as_u64().unwrap() >= asked).unwrap();
        assert_eq!(["groups", "sms_each", "left_over"].map(|key| split[key].as_u64().unwrap()), published);
    }
}

#[test]
fn every_built_in_card_is_listed_with_its_splits() {
    Sandbox::new().run(&["devices"]).exits(0).prints("h100").prints("rtx5080").prints("2x16+8");
}

#[test]
fn a_printed_profile_reads_back() {
    let sandbox = Sandbox::new();
    sandbox.write("card.ron", sandbox.run(&["devices", "h200", "--ron"]).exits(0).stdout);
    sandbox.run(&["devices", "card.ron"]).exits(0).prints("132 SMs");
}

#[test]
fn an_unknown_card_gets_the_nearest() {
    Sandbox::new().run(&["devices", "rtx4099"]).exits(2).complains("did you mean `rtx4090`?");
}

#[test]
fn timed_work_takes_its_time_and_keeps_its_promises_on_every_card() {
    for card in cotenant_scenario::profile::Datasheet::all() {
        let text = format!(
            r#"Scenario(device: {:?}, duration: "100ms", tenants: [
                (name: "a", arrivals: Every("30fps"), deadline: "30fps", work: Timed(solo: "10ms", pieces: 10, memory_pct: 50)),
                (name: "b", arrivals: Backlogged, work: Kernels([(blocks: 64, threads: 256, flops: 1e8, bytes: "1MiB")])),
            ])"#,
            card.id
        );
        let sandbox = Sandbox::new();
        sandbox.write("s.ron", text);
        let results =
            cotenant::Scenario::load(sandbox.path("s.ron")).unwrap().run(cotenant::Backend::Sim).unwrap();
        let latency = results.tenants[0].latency_ms.p50.unwrap();
        assert!(results.verdict().ok && (9.99..10.5).contains(&latency), "{results}");
    }
}
