//! The API server that `kubernetes/cluster` started, as its administrator sees it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use serde_json::{Value, json};

use crate::support::{TOKIO, eventually, given, in_crate, output, until};

pub const SLICES: &str = "/apis/resource.k8s.io/v1/resourceslices";

pub static ADMIN: LazyLock<Api> = LazyLock::new(|| Api::open(&admin_kubeconfig()));

fn admin_kubeconfig() -> PathBuf {
    given("COTENANT_CLUSTER").join("kubeconfig")
}

pub fn kubectl() -> Command {
    let mut command = Command::new("kubectl");
    command.arg("--kubeconfig").arg(admin_kubeconfig());
    command
}

pub struct Api(Client);

impl Api {
    pub fn open(kubeconfig: &Path) -> Self {
        let (file, options) = (Kubeconfig::read_from(kubeconfig).unwrap(), KubeConfigOptions::default());
        Self(TOKIO.block_on(async {
            Config::from_custom_kubeconfig(file, &options).await.unwrap().try_into().unwrap()
        }))
    }

    /// The answer, or the server's reason for refusing.
    pub fn call(&self, method: &str, path: &str, body: &Value) -> Result<Value, String> {
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        let kind = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let request =
            http::Request::builder().method(method).uri(path).header("content-type", kind).body(body);
        TOKIO.block_on(self.0.request(request.unwrap())).map_err(|error| match error {
            kube::Error::Api(status) => status.message,
            other => panic!("{method} {path}: {other}"),
        })
    }

    pub fn get(&self, path: &str) -> Option<Value> {
        self.call("GET", path, &Value::Null).ok()
    }

    pub fn list(&self, path: &str) -> Vec<Value> {
        self.get(path).unwrap()["items"].as_array().unwrap().clone()
    }

    #[track_caller]
    pub fn create(&self, path: &str, object: Value) -> Value {
        self.call("POST", path, &object).unwrap()
    }

    #[track_caller]
    pub fn delete(&self, path: &str) {
        self.call("DELETE", path, &Value::Null).unwrap();
    }
}

/// A node that is labelled for the driver, and takes pods even with no kubelet.
pub fn add_node(name: &str, group: &str) {
    let room = json!({"cpu": "8", "memory": "8Gi", "pods": "100"});
    let metadata = json!({"name": name, "labels": {"cotenant.dev/gpu": "true", "group": group}});
    ADMIN.create(
        "/api/v1/nodes",
        json!({"metadata": metadata, "status": {"capacity": room, "allocatable": room}}),
    );
}

/// The pod that the shipped DaemonSet has on the node.
pub fn driver_pod(node: &str) -> Value {
    let path = format!("/api/v1/namespaces/cotenant/pods?fieldSelector=spec.nodeName={node}");
    eventually(&format!("the DaemonSet has a pod on {node}"), || ADMIN.list(&path).pop())
}

/// Writes a kubeconfig with the token that a kubelet would mount in that pod.
pub fn write_kubeconfig_of(pod: &Value, file: &Path) {
    let account = pod["spec"]["serviceAccountName"].as_str().unwrap();
    let binding = json!({"kind": "Pod", "apiVersion": "v1", "name": pod["metadata"]["name"]});
    let path = format!("/api/v1/namespaces/cotenant/serviceaccounts/{account}/token");
    let token = &ADMIN.create(&path, json!({"spec": {"boundObjectRef": binding}}))["status"]["token"];
    let admin = fs::read_to_string(admin_kubeconfig()).unwrap();
    let (cluster, _) = admin.split_once("{token: ").unwrap();
    fs::write(file, format!("{cluster}{{token: {token}}}}}]\n")).unwrap();
}

pub fn slices_of(node: &str) -> Vec<Value> {
    ADMIN.list(&format!("{SLICES}?fieldSelector=spec.nodeName={node}"))
}

/// The node's slices that have a card, once there are so many.
#[track_caller]
pub fn await_cards(node: &str, count: usize) -> Vec<Value> {
    eventually(&format!("{node} offers {count} cards"), || {
        let offers = slices_of(node).into_iter().filter(|slice| slice["spec"]["devices"].is_array());
        Some(Vec::from_iter(offers)).filter(|offers| offers.len() == count)
    })
}

#[track_caller]
pub fn await_budget(node: &str, budget: &str) {
    until(&format!("{node} offers {budget}"), || {
        await_cards(node, 1)[0]["spec"]["devices"][0]["capacity"]["vram"]["value"] == budget
    });
}

/// A namespace whose pods go only to the nodes of the group with its name.
pub struct Namespace(pub &'static str);

impl Namespace {
    pub fn new(name: &'static str) -> Self {
        let annotations = json!({"scheduler.alpha.kubernetes.io/node-selector": format!("group={name}")});
        ADMIN.create("/api/v1/namespaces", json!({"metadata": {"name": name, "annotations": annotations}}));
        let namespace = Self(name);
        until("it has an account", || ADMIN.get(&namespace.path("serviceaccounts/default")).is_some());
        namespace
    }

    pub fn path(&self, rest: &str) -> String {
        let group = if rest.starts_with("resourceclaims") { "apis/resource.k8s.io" } else { "api" };
        format!("/{group}/v1/namespaces/{}/{rest}", self.0)
    }

    pub fn apply(&self, example: &str) {
        let file = in_crate("examples").join(example);
        output(
            kubectl().args(["apply", "--warnings-as-errors", "--namespace", self.0, "--filename"]).arg(file),
        );
    }

    /// A claim, and a pod of the same name that uses it. The pod's environment tries to raise its terms.
    pub fn ask(&self, name: &str, capacity: Value, parameters: Value) {
        let exactly = json!({"deviceClassName": "gpu.cotenant.dev", "capacity": {"requests": capacity}});
        let config = json!([{"opaque": {"driver": "gpu.cotenant.dev", "parameters": parameters}}]);
        let devices = json!({"requests": [{"name": "gpu", "exactly": exactly}], "config": config});
        ADMIN.create(
            &self.path("resourceclaims"),
            json!({"metadata": {"name": name}, "spec": {"devices": devices}}),
        );
        self.add_pod(name, name);
    }

    pub fn add_pod(&self, name: &str, claim: &str) {
        let env = [("COTENANT_VRAM", "9GiB"), ("COTENANT_FLOOR", "99"), ("COTENANT_PRIORITY", "99")];
        let env = env.map(|(name, value)| json!({"name": name, "value": value}));
        let spec = json!({
            "resourceClaims": [{"name": "gpu", "resourceClaimName": claim}],
            "containers": [{"name": "main", "image": "any", "env": env, "resources": {"claims": [{"name": "gpu"}]}}],
        });
        ADMIN.create(&self.path("pods"), json!({"metadata": {"name": name}, "spec": spec}));
    }

    pub fn pod(&self, name: &str) -> Value {
        ADMIN.get(&self.path(&format!("pods/{name}"))).unwrap_or_default()
    }

    /// The card that the scheduler gives the pod's claim.
    #[track_caller]
    pub fn await_card(&self, pod: &str) -> String {
        until(&format!("{pod} has a node"), || self.pod(pod)["spec"]["nodeName"].is_string());
        let claim = ADMIN.get(&self.path(&format!("resourceclaims/{}", self.claim_of(pod)))).unwrap();
        claim["status"]["allocation"]["devices"]["results"][0]["device"].as_str().unwrap().into()
    }

    pub fn claim_of(&self, pod: &str) -> String {
        let pod = self.pod(pod);
        let [named, made] = [&pod["spec"]["resourceClaims"], &pod["status"]["resourceClaimStatuses"]]
            .map(|claims| claims[0]["resourceClaimName"].as_str());
        named.or(made).unwrap().into()
    }

    /// Waits until the scheduler has tried the pod, and found no room for its claim.
    #[track_caller]
    pub fn await_pending(&self, name: &str) {
        until(&format!("{name} waits for room"), || {
            let pod = self.pod(name);
            assert!(pod["spec"]["nodeName"].is_null(), "{name} was scheduled");
            pod["status"]["conditions"].to_string().contains("cannot allocate all claims")
        });
    }

    /// The error on a pod whose claim the driver refuses.
    #[track_caller]
    pub fn await_refusal(&self, pod: &str, text: &str) {
        let selector = format!("involvedObject.name={pod},reason=FailedPrepareDynamicResources");
        let path = self.path(&format!("events?fieldSelector={selector}"));
        until(&format!("{pod} has an event with {text:?}"), || {
            ADMIN.list(&path).iter().any(|event| event["message"].as_str().unwrap().contains(text))
        });
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let listed =
                kubectl().args(["get", "pods,resourceclaims,events", "--namespace", self.0]).output();
            eprintln!("{}", String::from_utf8_lossy(&listed.unwrap().stdout));
        }
    }
}
