//! What `cotenant cdi` writes, and what the daemon lets a container's supervisor and gates do.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::UnixStream;

use serde_json::{Value, json};

use crate::live::rig::{PATIENCE, Rig, eventually};
use crate::support::Outcome;

const UUID: &str = "GPU-abababab-abab-abab-abab-abababababab";
/// In the shape that `nvidia-ctk cdi generate` writes.
const NVIDIAS: &str = r#"---
cdiVersion: 0.7.0
kind: nvidia.com/gpu
devices:
- name: "0"
  containerEdits:
    deviceNodes: [{path: /dev/nvidia7}]
- name: GPU-abababab-abab-abab-abab-abababababab
  containerEdits:
    additionalGids: [44]
    deviceNodes: [{path: /dev/nvidia0}]
    hooks: [{hookName: createContainer, path: /usr/bin/nvidia-cdi-hook}]
- name: all
  containerEdits:
    deviceNodes: [{path: /dev/nvidia0}, {path: /dev/nvidia7}]
containerEdits:
  env: [NVIDIA_VISIBLE_DEVICES=void]
  mounts:
  - {hostPath: /usr/lib64/libcuda.so.580.1, containerPath: /usr/lib64/libcuda.so.580.1, options: [ro, bind]}
"#;

fn host() -> Rig {
    let rig = Rig::idle();
    rig.sandbox.write("cdi/nvidia.yaml", NVIDIAS);
    rig.sandbox.write("cdi/another.yaml", "kind: [");
    rig
}

fn written(rig: &Rig) -> Value {
    serde_json::from_str(&rig.sandbox.read("cdi/spec.json")).unwrap()
}

#[test]
fn each_device_brings_nvidias_edits_for_its_card_and_the_hook() {
    let rig = host();
    rig.sandbox.write("cdi/cotenant.preload", "cut short");
    let preload = rig.sandbox.path("cdi/cotenant.preload");
    std::fs::set_permissions(&preload, std::fs::Permissions::from_mode(0o600)).unwrap();
    rig.run("cdi -o cdi/spec.json --priority -1")
        .exits(0)
        .prints("cotenant.dev/gpu=any")
        .complains("nvidia.yaml")
        .complains("containers cannot start while no daemon answers");
    let spec = written(&rig);
    assert_eq!([&spec["cdiVersion"], &spec["kind"]], ["0.7.0", "cotenant.dev/gpu"]);
    let [any, by_index, by_uuid] = &spec["devices"].as_array().unwrap()[..] else { panic!("{spec:#}") };
    assert_eq!([&any["name"], &by_index["name"], &by_uuid["name"]], ["any", "0", UUID]);
    assert_eq!(any["containerEdits"]["deviceNodes"].as_array().unwrap().len(), 2);
    let edits = &by_index["containerEdits"];
    assert_eq!(edits, &by_uuid["containerEdits"], "a card is matched by its UUID");
    assert_eq!(
        [&edits["deviceNodes"], &edits["additionalGids"]],
        [&json!([{"path": "/dev/nvidia0"}]), &json!([44])]
    );
    assert_eq!(
        [&edits["hooks"][0]["hookName"], &edits["hooks"][1]["hookName"]],
        ["createContainer", "createRuntime"]
    );
    let words = edits["hooks"][1]["args"].as_array().unwrap();
    assert!(
        words.contains(&format!("--socket={}", rig.socket().display()).into())
            && words.contains(&"--priority=-1".into())
    );
    let mounts = spec["containerEdits"]["mounts"].as_array().unwrap();
    let places = Vec::from_iter(mounts.iter().map(|mount| mount["containerPath"].as_str().unwrap()));
    assert_eq!(places, ["/usr/lib64/libcuda.so.580.1", "/.cotenant", "/etc/ld.so.preload"]);
    assert_eq!(mounts[2]["hostPath"], preload.to_str().unwrap());
    assert_eq!(rig.sandbox.read("cdi/cotenant.preload"), "/.cotenant/gate-of-container.so\n");
    assert_eq!(preload.metadata().unwrap().mode() & 0o777, 0o644);
}

#[test]
fn a_claim_needs_no_driver_and_holds_its_terms_on_the_hook() {
    let rig = host();
    rig.unset("capacity");
    rig.run("cdi -o cdi/spec.json").exits(3).complains("no usable GPU");
    rig.run(&format!(
        "cdi -o cdi/spec.json --claim 7-a --gpu {UUID} --program /opt/cotenant --floor 30 --pinned"
    ))
    .exits(0);
    let spec = written(&rig);
    assert_eq!([&spec["kind"], &spec["devices"][0]["name"]], ["cotenant.dev/claim", "7-a"]);
    let hook = &spec["devices"][0]["containerEdits"]["hooks"][1];
    assert_eq!(hook["path"], "/opt/cotenant");
    for word in [
        "--minimum-background-progress-pct=30",
        "--name=7-a",
        "--pinned",
        "--ignore-environment",
        &format!("--gpu={UUID}"),
    ] {
        assert!(hook["args"].as_array().unwrap().contains(&word.into()), "{word}: {hook}");
    }
}

#[test]
fn bad_input_is_named_and_leaves_the_spec_as_it_was() {
    let rig = host();
    rig.sandbox.write("cdi/spec.json", "{}");
    for (options, complaint) in [
        ("--period 5ms --lead 5ms", "the lead must be shorter"),
        ("--claim a/b --gpu 0", "cannot name a device"),
        ("--claim a --gpu GPU-cdcdcdcd", "has no device called GPU-cdcdcdcd, only 0, GPU-abab"),
        ("--claim a", "--gpu"),
        ("--unload true", "--unload"),
        ("--nvidia-spec cdi/another.yaml", "cannot use cdi/another.yaml"),
    ] {
        rig.run(&format!("cdi -o cdi/spec.json {options}")).exits(2).complains(complaint);
    }
    assert_eq!(written(&rig), json!({}));
    rig.run("cdi -o cdi/spec").exits(2).complains("*.json");
    rig.run("cdi -o cdi/nvidia.yaml").exits(2).complains("already reads it");
    rig.run("cdi-hook").exits(2).complains("not a container's state");
}

#[test]
fn no_device_is_written_that_a_neighbouring_spec_has() {
    let rig = host();
    for output in ["spec.json", "spec.json", "claim.json --claim any --gpu 0"] {
        rig.run(&format!("cdi -o cdi/{output}")).exits(0);
    }
    rig.run("cdi -o cdi/second.json")
        .exits(2)
        .complains("spec.json already has the device cotenant.dev/gpu=any");
    rig.run("cdi -o cdi/second.json --claim any --gpu 0").exits(2).complains("claim.json already has");
    assert!(!rig.sandbox.path("cdi/second.json").exists());
    rig.run("cdi -o cdi/second.json --claim other --gpu 0").exits(0);
}

#[test]
fn a_runtime_that_has_mounted_nothing_gets_nothing_written() {
    let rig = Rig::idle();
    rig.sandbox.write("bundle/config.json", json!({"root": {"path": "root"}}).to_string());
    rig.sandbox.write("bundle/root/.cotenant/own", "");
    let state = json!({"id": "a", "pid": std::process::id(), "bundle": rig.sandbox.path("bundle")});
    rig.sandbox.write("state", state.to_string());
    let state = std::fs::File::open(rig.sandbox.path("state")).unwrap();
    Outcome::of(rig.cotenant("cdi-hook").stdin(state)).exits(2).complains("none is mounted there");
    assert_eq!(rig.sandbox.path("bundle/root/.cotenant").read_dir().unwrap().count(), 1);
}

/// What the daemon says to each of `requests` on one connection, until it hangs up.
fn answers(rig: &Rig, requests: &[Value]) -> Vec<String> {
    let mut stream = UnixStream::connect(rig.socket()).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(String::from_iter(requests.iter().map(|it| format!("{it}\n"))).as_bytes()).unwrap();
    let kind =
        |line: String| serde_json::from_str::<Value>(&line).unwrap()["is"].as_str().unwrap().to_owned();
    BufReader::new(stream).lines().map_while(Result::ok).map(kind).collect()
}

#[test]
fn one_container_cannot_take_all_the_daemons_connections() {
    let rig = Rig::new("");
    let inside = rig.outsider(0);
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", inside.pid())).unwrap();
    let process =
        json!({"pid": inside.pid(), "started": stat.split(' ').nth(21).unwrap().parse::<u64>().unwrap()});
    let open = |request: &Value| {
        let mut stream = UnixStream::connect(rig.socket()).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.write_all(format!("{request}\n").as_bytes()).unwrap();
        (BufReader::new(&stream).lines().next().unwrap().unwrap(), stream)
    };
    let container = json!({"init": process, "namespace": 0});
    let join = json!({"op": "join", "version": 1, "name": "a", "timing": {}, "supervisor": true, "container": container});
    let (answer, _supervisor) = open(&join);
    assert!(answer.contains("admitted"), "{answer}");
    let gate =
        json!({"op": "gate", "version": 1, "layout": cotenant_gate::LAYOUT, "name": "a", "process": process});
    let mut gates = Vec::from_iter((0..256).map(|_| open(&gate)));
    assert!(gates.iter().all(|(answer, _)| answer.contains("mapped")));
    assert!(open(&gate).0.contains("at most 256 gates"));
    gates.pop();
    eventually("a gate that has gone makes room", || open(&gate).0.contains("mapped").then_some(()));
}

/// A container is handed such a connection, which bears its supervisor's credentials.
#[test]
fn a_gates_connection_is_good_for_nothing_else() {
    let rig = Rig::new("");
    let _tenant = rig.tenant("a", 1, "");
    let gate = |name| json!({"op": "gate", "version": 1, "layout": cotenant_gate::LAYOUT, "name": name});
    for other in [
        json!({"op": "steer", "version": 1, "name": "a", "action": {"priority": 5}}),
        json!({"op": "status", "version": 1}),
        json!({"op": "join", "version": 1, "name": "b"}),
        json!({"op": "attach", "version": 1, "name": "a"}),
        json!({"op": "leave"}),
        gate("a"),
    ] {
        assert_eq!(answers(&rig, &[gate("a"), other.clone()]), ["mapped", "error"], "{other}");
        assert_eq!(answers(&rig, &[gate("nobody"), other.clone()]), ["error"], "{other}");
    }
    let mut vouched = gate("a");
    vouched["process"] = json!({"pid": 1, "started": 0});
    assert_eq!(
        answers(&rig, &[vouched]),
        ["error"],
        "only a container's own supervisor names a gate's process"
    );
    assert_eq!(
        Vec::from_iter(rig.status().tenants.iter().map(|it| (it.name.as_str(), it.priority))),
        [("a", 0)]
    );
}
