//! Nodes with no kubelet, each with a driver's process of its own.

use std::fs;

use serde_json::{Value, json};

use crate::api::{
    ADMIN, Api, Namespace, SLICES, add_node, await_budget, await_cards, driver_pod, slices_of,
    write_kubeconfig_of,
};
use crate::host::{Host, uuid};
use crate::support::{Process, until};

/// With the token of the node's own pod, and so only the rights that the manifests give.
fn start_driver(host: &Host, node: &str, options: &[&str]) -> Process {
    let folder = host.path(node);
    fs::create_dir_all(&folder).unwrap();
    write_kubeconfig_of(&driver_pod(node), &folder.join("kubeconfig"));
    let mut command = host.command(env!("CARGO_BIN_EXE_cotenant-dra"));
    command.args(["--node", node]).args(options).arg("--kubeconfig").arg(folder.join("kubeconfig"));
    Process::start(command.arg("--registry-dir").arg(&folder), folder.join("driver.log"))
}

#[test]
#[ignore = "needs the cluster that .ci/kubernetes starts"]
fn two_hundred_nodes_publish_without_error() {
    let host = Host::new("fleet", 2);
    let names: Vec<_> = (0..200).map(|number| format!("fleet-{number}")).collect();
    let mut drivers = Vec::new();
    // They share one daemon and one machine, so they start a rack at a time.
    for rack in names.chunks(20) {
        rack.iter().for_each(|node| add_node(node, "fleet"));
        let mut started = Vec::from_iter(rack.iter().map(|node| start_driver(&host, node, &[])));
        started.iter_mut().for_each(|driver| driver.await_text("\n"));
        drivers.extend(started);
    }
    let slices = ADMIN.list(SLICES);
    for (node, driver) in names.iter().zip(&drivers) {
        let own = slices.iter().map(|slice| &slice["spec"]).filter(|spec| spec["nodeName"] == **node);
        let offered = own.map(|spec| {
            json!([spec["devices"][0]["attributes"]["uuid"]["string"], spec["pool"]["generation"]])
        });
        assert_eq!(Vec::from_iter(offered), [json!([uuid(0), 1]), json!([uuid(1), 1])]);
        assert_eq!(driver.said(), "offering 2 cards\n");
    }
    drop(drivers);

    let team = Namespace::new("fleet");
    team.ask("model", json!({"vram": "8Gi"}), json!({}));
    assert!((0..2).any(|card| uuid(card).to_lowercase() == team.await_card("model")));
}

#[test]
#[ignore = "needs the cluster that .ci/kubernetes starts"]
fn the_scheduler_counts_each_capacity_and_the_offer_follows_the_node() {
    let (mut host, team) = (Host::new("counted", 1), Namespace::new("counted"));
    add_node("counted", "counted");
    let driver = start_driver(&host, "counted", &[]);
    let first = await_cards("counted", 1).remove(0);
    let device = &first["spec"]["devices"][0];
    assert_eq!(device["attributes"]["uuid"]["string"], uuid(0));
    assert_eq!(
        ["vram", "time", "foreground"].map(|name| &device["capacity"][name]["value"]),
        ["10Gi", "70", "1"]
    );

    team.ask("camera", json!({"vram": "6Gi", "time": 40, "foreground": 1}), json!({"period": "33ms"}));
    team.await_card("camera");
    let waiting = [
        ("memory", json!({"vram": "4097Mi"})),
        ("time", json!({"vram": "1Gi", "time": 31})),
        ("foreground", json!({"vram": "1Gi", "time": 1, "foreground": 1})),
        ("whole", json!({"time": 1})),
    ];
    for (name, capacity) in waiting {
        team.ask(name, capacity, json!({}));
        team.await_pending(name);
    }
    team.ask("rest", json!({"vram": "2Gi", "time": 29}), json!({}));
    team.await_card("rest");

    // More to offer lets a waiting pod in.
    drop(driver);
    let mut driver = start_driver(&host, "counted", &["--foregrounds=2"]);
    team.await_card("foreground");
    assert_eq!(await_cards("counted", 1)[0]["spec"]["pool"]["generation"], 2);
    driver.await_text("offering 1 card");

    host.start_daemon("9500MiB");
    await_budget("counted", "9500Mi");
    ADMIN.delete("/api/v1/nodes/counted");
    until("the slice has gone with its node", || slices_of("counted").is_empty());
}

#[test]
#[ignore = "needs the cluster that .ci/kubernetes starts"]
fn a_driver_can_write_nothing_but_its_own_slices() {
    let host = Host::new("rights", 1);
    let [(own, _own_driver), (other, _other_driver)] = ["own", "other"].map(|node| {
        add_node(node, "rights");
        let driver = start_driver(&host, node, &[]);
        (await_cards(node, 1).remove(0), driver)
    });
    let api = Api::open(&host.path("own/kubeconfig"));
    let replace = |slice: &Value| {
        let name = slice["metadata"]["name"].as_str().unwrap();
        api.call("PUT", &format!("{SLICES}/{name}?dryRun=All"), slice)
    };
    let is_denied =
        |answer: Result<Value, String>| answer.is_err_and(|why| why.contains("only its own node's slice"));
    until("the policy is in force", || is_denied(replace(&other)));
    replace(&own).unwrap();
    for pointer in ["/metadata/name", "/spec/nodeName", "/spec/pool/name", "/spec/driver"] {
        let mut changed = json!({"metadata": {"name": own["metadata"]["name"]}, "spec": own["spec"]});
        *changed.pointer_mut(pointer).unwrap() = json!("other.example.com");
        assert!(is_denied(api.call("POST", &format!("{SLICES}?dryRun=All"), &changed)), "{pointer}");
    }

    // Beyond what every account may do, which is to ask about itself.
    let review = json!({"spec": {"namespace": "cotenant"}});
    let review = api.create("/apis/authorization.k8s.io/v1/selfsubjectrulesreviews", review);
    let rules = review["status"]["resourceRules"].as_array().unwrap().iter();
    let rules = rules.map(|rule| format!("{} {}", rule["resources"], rule["verbs"]).replace('"', ""));
    let mut rules: Vec<_> = rules.filter(|rule| !rule.starts_with("[selfsubject")).collect();
    rules.sort();
    assert_eq!(
        rules,
        ["[nodes] [get]", "[resourceclaims] [get]", "[resourceslices] [list,watch,create,update]"]
    );
}
