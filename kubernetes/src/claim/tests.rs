use serde_json::json;

use super::*;

const UID: &str = "0b9c1f6e-58a4-4c53-9d0e-3f2b7a1c4d5e";

fn result(time: u32, foreground: u32) -> Value {
    json!({
        "driver": DRIVER, "pool": "node/gpu-a", "device": "gpu-a", "request": "gpu",
        "consumedCapacity": {"vram": "4Gi", "time": time.to_string(), "foreground": foreground.to_string()},
    })
}

fn config(source: &str, requests: &[&str], parameters: Value) -> Value {
    json!({"source": source, "requests": requests, "opaque": {"driver": DRIVER, "parameters": parameters}})
}

fn claim(results: &[Value], configs: &[Value]) -> ResourceClaim {
    serde_json::from_value(json!({
        "metadata": {"namespace": "team", "name": "model", "uid": UID},
        "spec": {},
        "status": {"allocation": {"devices": {"results": results, "config": configs}}},
    }))
    .unwrap()
}

/// The options after the name and the memory.
fn timing_of(results: &[Value], configs: &[Value]) -> Result<String, BadClaim> {
    Share::of(&claim(results, configs), "node").map(|share| share.options[3..].join(" "))
}

fn asking(time: u32, foreground: u32, parameters: Value) -> Result<String, BadClaim> {
    timing_of(&[result(time, foreground)], &[config("FromClaim", &[], parameters)])
}

fn with(mut result: Value, pointer: &str, value: Value) -> Value {
    let (parent, name) = pointer.rsplit_once('/').unwrap();
    result.pointer_mut(parent).unwrap()[name] = value;
    result
}

#[test]
fn the_allocation_alone_makes_a_background_whose_floor_is_its_time() {
    let share = Share::of(&claim(&[result(30, 0)], &[]), "node").unwrap();
    assert_eq!((&*share.request, &*share.device, share.vram_mib), ("gpu", "gpu-a", 4096));
    let options = ["--name=team/model", "--vram=4096MiB", "--pinned", "--floor=30"];
    assert_eq!(share.options, options);
    assert_eq!(timing_of(&[result(0, 0)], &[]).unwrap(), "");
}

#[test]
fn every_parameter_becomes_its_option() {
    let foreground = json!({"period": "30fps", "deadline": "20ms", "lead": "2ms", "priority": -3});
    assert_eq!(asking(30, 1, foreground).unwrap(), "--priority=-3 --period=30fps --deadline=20ms --lead=2ms");
    let background = json!({"floor": "12.5%", "progressWindow": "2s"});
    assert_eq!(asking(30, 0, background).unwrap(), "--floor=12.5 --progress-window=2s");
}

#[test]
fn no_parameter_adds_to_the_allocation() {
    let above = |floor, time| Err(BadClaim::FloorAboveTime { floor, time });
    assert_eq!(asking(30, 0, json!({"floor": 30.5})), above(30.5, 30));
    assert_eq!(asking(0, 0, json!({"floor": 1})), above(1.0, 0));
    assert_eq!(asking(30, 0, json!({"deadline": "5ms"})), Err(BadClaim::NoForeground));
    assert_eq!(asking(0, 1, json!({"period": "5ms"})), Err(BadClaim::NoTime));
    assert_eq!(asking(30, 0, json!({"vram": "9Gi"})), Err(BadClaim::UnknownParameter("vram".into())));

    let configs = [config("FromClaim", &[], json!({"period": "5ms --vram=9GiB"}))];
    let share = Share::of(&claim(&[result(30, 1)], &configs), "node").unwrap();
    assert_eq!(share.options[3..], ["--period=5ms --vram=9GiB"]);
}

#[test]
fn parameters_that_contradict_each_other_are_refused() {
    assert_eq!(asking(30, 1, json!({"period": "5ms", "floor": 10})), Err(BadClaim::BothKinds));
    assert_eq!(asking(30, 1, json!({"deadline": "5ms", "lead": "1ms"})), Err(BadClaim::LeadWithoutPeriod));
    assert_eq!(asking(30, 1, json!({"priority": 1})), Err(BadClaim::NoDeadline));
}

#[test]
fn a_value_of_the_wrong_kind_is_named() {
    for (name, value) in [
        ("period", json!(33)),
        ("deadline", json!("5\0ms")),
        ("floor", json!("NaN")),
        ("floor", json!(-1)),
        ("floor", json!([20])),
        ("priority", json!(1.5)),
        ("priority", json!(1_u64 << 32)),
    ] {
        let message = asking(30, 0, json!({name: value})).unwrap_err().to_string();
        assert!(message.starts_with(&format!("the parameter `{name}` is {value}; write ")), "{message}");
    }
    assert_eq!(asking(30, 0, json!("period=33ms")), Err(BadClaim::NotAnObject));
}

#[test]
fn a_claim_overrides_its_class_and_only_what_applies_is_read() {
    let configs = [
        config("FromClaim", &["gpu"], json!({"priority": 2, "lead": null})),
        config("FromClaim", &["gpu/small"], json!({"deadline": "9ms"})),
        config("FromClaim", &["gpu/large", "nic"], json!({"deadline": "1ms"})),
        config("FromClass", &[], json!({"priority": 1, "period": "33ms", "lead": "2ms"})),
        with(config("FromClaim", &[], json!({"mtu": 9000})), "/opaque/driver", json!("nic.example.com")),
    ];
    let results = [
        with(result(0, 0), "/driver", json!("nic.example.com")),
        with(result(30, 1), "/request", json!("gpu/small")),
    ];
    assert_eq!(timing_of(&results, &configs).unwrap(), "--priority=2 --period=33ms --deadline=9ms");
    assert_eq!(Share::of(&claim(&results, &configs), "node").unwrap().request, "gpu");
}

#[test]
fn an_allocation_that_is_not_one_share_on_this_node_is_refused() {
    let changed = |pointer, value| timing_of(&[with(result(30, 0), pointer, value)], &[]).unwrap_err();
    assert_eq!(changed("/pool", json!("other/gpu-a")), BadClaim::OtherNode("other/gpu-a".into()));
    assert_eq!(changed("/adminAccess", json!(true)), BadClaim::AdminAccess);
    assert_eq!(changed("/consumedCapacity", Value::Null), BadClaim::NoCapacity(VRAM));
    assert_eq!(changed("/consumedCapacity/time", json!("500m")), BadClaim::NoCapacity(TIME));
    assert_eq!(changed("/consumedCapacity/vram", json!("1Mi")), BadClaim::TooLittleVram(1));
    assert_eq!(timing_of(&[result(0, 0), result(0, 0)], &[]), Err(BadClaim::SeveralShares(2)));
    assert_eq!(timing_of(&[], &[]), Err(BadClaim::NotAllocated));
    assert_eq!(Share::of(&ResourceClaim::default(), "node"), Err(BadClaim::NotAllocated));
}

#[test]
fn a_long_name_fits_the_daemon_and_stays_unique() {
    let mut long = claim(&[], &[]);
    long.metadata.name = Some("x".repeat(253));
    let name = tenant_name(&long);
    assert!(name.len() == LONGEST_NAME && name.starts_with("team/xx") && name.ends_with(UID), "{name}");
}
