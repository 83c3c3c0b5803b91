//! From `kubectl apply` to a tenant, through a real scheduler and a real kubelet.

use serde_json::{Value, json};

use crate::api::{ADMIN, Namespace, await_budget, await_cards};
use crate::host::uuid;
use crate::node::{Node, Program};
use crate::support::{eventually, until};

const OUT_OF_MEMORY: &str = "error 2";

/// It can allocate most of `mib`, and no more than that.
#[track_caller]
fn assert_capped(program: &mut Program, mib: u64) {
    assert_eq!(program.ask(&format!("untouched={}", mib - 64)), "");
    assert_eq!(program.ask("untouched=128"), OUT_OF_MEMORY);
    program.ask("free");
}

#[track_caller]
fn assert_ends_well(program: Program) {
    let (ended_well, said) = program.end();
    assert!(ended_well, "{said}");
}

/// Some fields of a tenant, once its gate has joined.
fn terms(node: &Node, name: &str, pointers: &[&str]) -> Value {
    let tenant = eventually(&format!("{name} has a gate"), || {
        Some(node.host.tenant(name)).filter(|tenant| tenant["gate"]["processes"] == 1)
    });
    pointers.iter().map(|pointer| tenant.pointer(pointer).unwrap().clone()).collect()
}

#[test]
#[ignore = "needs the cluster that .ci/kubernetes starts"]
fn the_examples_share_a_card_and_what_does_not_fit_waits_for_a_pod_to_end() {
    let (node, team) = (Node::start("examples", 1), Namespace::new("examples"));
    team.apply("camera.yaml");
    assert_eq!(team.await_card("camera"), uuid(0).to_lowercase());
    team.apply("training.yaml");
    team.apply("notebook.yaml");
    let await_job_pod = |other_than: &str| {
        eventually("the job has a new pod", || {
            let pods = ADMIN.list(&team.path("pods?labelSelector=job-name=training"));
            let mut names = pods.iter().map(|pod| pod["metadata"]["name"].as_str().unwrap());
            names.find(|&name| name != other_than).map(String::from)
        })
    };
    let first = await_job_pod("");
    assert_eq!(team.await_card(&first), uuid(0).to_lowercase());

    // Memory would do for a second pod, but time does not.
    let job = "/apis/batch/v1/namespaces/examples/jobs/training";
    ADMIN.call("PATCH", job, &json!({"spec": {"parallelism": 2}})).unwrap();
    let second = await_job_pod(&first);
    team.await_pending(&second);
    // It asks for a kind of card that the node does not have.
    team.await_pending("notebook");

    let (mut camera, mut job) = (node.run("camera"), node.run(&first));
    assert_capped(&mut camera, 2048);
    assert_capped(&mut job, 4096);
    let fields = ["/state", "/reserved_mib", "/priority", "/gate/period_ms", "/gate/deadline_ms"];
    assert_eq!(terms(&node, "examples/camera", &fields), json!(["resident", 2048, 5, 33.0, 25.0]));
    let tenant = format!("examples/{}", team.claim_of(&first));
    assert_eq!(terms(&node, &tenant, &["/reserved_mib", "/gate/floor_pct"]), json!([4096, 30.0]));
    assert_eq!(node.host.specs(), 2);
    team.await_pending(&second);

    assert_ends_well(job);
    node.runtime.finish(&first);
    assert_capped(&mut node.run(&second), 4096);
    until("the first job's tenant has gone", || node.host.tenant(&tenant).is_null());
    until("its spec has gone", || node.host.specs() == 2);
}

#[test]
#[ignore = "needs the cluster that .ci/kubernetes starts"]
fn a_claim_gets_no_more_than_its_allocation_and_a_bad_one_is_told_why() {
    let (mut node, team) = (Node::start("limits", 1), Namespace::new("limits"));
    let sized = |time: u32| json!({"vram": "256Mi", "time": time});
    let bad = [
        ("greedy", sized(10), json!({"floor": 50}), "its `floor` of 50% is more than its `time` of 10%"),
        ("urgent", sized(10), json!({"deadline": "5ms"}), "it must ask for `foreground: 1`"),
        ("typo", sized(0), json!({"peroid": "33ms"}), "there is no parameter \"peroid\"; there are period, "),
        ("bytes", json!({"vram": 8}), json!({}), "write a size with its unit"),
        (
            "unitless",
            sized(10),
            json!({"progressWindow": "long"}),
            "invalid value 'long' for '--progress-window",
        ),
        (
            "short",
            json!({"vram": "1Gi", "time": 1, "foreground": 1}),
            json!({"period": "1us"}),
            "between 100 us and",
        ),
    ];
    for (name, capacity, parameters, _) in &bad {
        team.ask(name, capacity.clone(), parameters.clone());
    }
    for (name, .., complaint) in bad {
        team.await_refusal(name, complaint);
        assert!(node.runtime.started(name).is_none());
    }
    assert_eq!(node.host.specs(), 0);

    // The scheduler rounds up, and the pod's environment asks for far more.
    team.ask("model", json!({"vram": "1G", "time": "19.5"}), json!({}));
    let mut model = node.run("model");
    assert_capped(&mut model, 954);
    let fields = ["/reserved_mib", "/priority", "/eviction", "/gate/floor_pct"];
    assert_eq!(terms(&node, "limits/model", &fields), json!([954, 0, "never", 20.0]));

    // Kubernetes lets a second pod use the same allocation.
    team.add_pod("twin", "model");
    let (ended_well, said) = node.run("twin").end();
    assert!(!ended_well && said.contains("a tenant of that name is already present"), "{said}");
    assert_eq!(node.host.tenants().len(), 1);

    // As when a container is restarted.
    assert_ends_well(model);
    let mut model = node.run("model");
    assert_capped(&mut model, 954);
    assert_ends_well(model);

    // The budget is lowered between a claim's allocation and its pod's start.
    node.kubelet = None;
    team.ask("late", json!({"vram": "6Gi"}), json!({}));
    team.await_card("late");
    node.host.start_daemon("5GiB");
    await_budget(node.name, "5Gi");
    node.start_kubelet();
    team.await_refusal("late", "its 6144 MiB are more than the card's budget now is, 5120 MiB");
}

#[test]
#[ignore = "needs the cluster that .ci/kubernetes starts"]
fn no_restart_loses_a_tenant() {
    let (mut node, team) = (Node::start("restarts", 2), Namespace::new("restarts"));
    let mut programs = ["one", "two"].map(|name| {
        team.ask(name, json!({"vram": "6Gi", "time": 25}), json!({"priority": 3}));
        let mut program = node.run(name);
        assert_eq!(program.ask("plain=10"), "");
        let card = (0..2).find(|&card| uuid(card).to_lowercase() == team.await_card(name)).unwrap();
        (format!("restarts/{name}"), card, program)
    });
    assert_ne!(programs[0].1, programs[1].1);
    let check = |node: &Node, programs: &mut [(String, usize, Program)]| {
        for (name, card, program) in programs {
            let fields = ["/state", "/gpu", "/reserved_mib", "/priority", "/gate/floor_pct"];
            assert_eq!(terms(node, name, &fields), json!(["resident", card, 6144, 3, 25.0]));
            program.ask("check");
            assert_capped(program, 6144 - 10);
        }
    };
    check(&node, &mut programs);

    assert!(!node.stop_driver("KILL"));
    check(&node, &mut programs);
    node.start_driver();

    node.host.daemon = None;
    await_cards(node.name, 0);
    assert_eq!(programs[0].2.ask("untouched=6144"), OUT_OF_MEMORY, "its cap holds with no daemon");
    node.host.start_daemon("10GiB");
    let slices = await_cards(node.name, 2);
    check(&node, &mut programs);

    node.start_kubelet();
    until("the slices that the kubelet deletes are back", || {
        await_cards(node.name, 2)[0]["metadata"]["uid"] != slices[0]["metadata"]["uid"]
    });
    check(&node, &mut programs);

    // Both allocations still count, and a driver that did not prepare one releases it.
    team.ask("three", json!({"vram": "6Gi"}), json!({}));
    team.await_pending("three");
    let [(_, card, one), (.., two)] = programs;
    assert_ends_well(one);
    ADMIN.delete(&team.path("pods/one"));
    assert_eq!(team.await_card("three"), uuid(card).to_lowercase());
    assert_capped(&mut node.run("three"), 6144);
    assert_eq!(node.host.specs(), 2);

    assert!(node.stop_driver("TERM"));
    assert_eq!(node.host.path("var/lib/kubelet/plugins_registry").read_dir().unwrap().count(), 0);
    assert_ends_well(two);
}
