//! A stand-in for the container runtime under a real kubelet. It keeps the books that the kubelet asks for, and
//! starts nothing: a test runs a container with what the kubelet asked for it.

use std::collections::BTreeMap;
use std::future::ready;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{SystemTime, UNIX_EPOCH};

use cotenant_dra::grpc::{self, Answer, Call};
use prost::Message;
use tokio::net::UnixListener;

use crate::cri::*;
use crate::support::TOKIO;

#[derive(Default)]
struct Books {
    sandboxes: BTreeMap<String, Sandbox>,
    containers: BTreeMap<String, (Container, ContainerConfig)>,
    made: u64,
}

#[derive(Clone, Default)]
pub struct Runtime(Arc<Mutex<Books>>);

#[allow(clippy::disallowed_methods, reason = "the kubelet compares these times with its own clock")]
fn now() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_nanos() as i64
}

fn has(labels: &Labels, wanted: &Labels) -> bool {
    wanted.iter().all(|(name, value)| labels.get(name) == Some(value))
}

fn of_pod(name: &str) -> Labels {
    [("io.kubernetes.pod.name".into(), name.into())].into()
}

impl Runtime {
    pub fn listen(socket: &Path) -> Self {
        let (runtime, _context) = (Self::default(), TOKIO.enter());
        let served = runtime.clone();
        TOKIO
            .spawn(grpc::serve(UnixListener::bind(socket).unwrap(), move |call| served.clone().answer(call)));
        runtime
    }

    /// What the kubelet asked for the pod's container, if it has started it.
    pub fn started(&self, pod: &str) -> Option<ContainerConfig> {
        let (wanted, books) = (of_pod(pod), self.0.lock().unwrap());
        let found = books.containers.values().find(|(it, _)| it.state == RUNNING && has(&it.labels, &wanted));
        found.map(|(_, config)| config.clone())
    }

    /// The pod's container ends well.
    pub fn finish(&self, pod: &str) {
        let (wanted, mut books) = (of_pod(pod), self.0.lock().unwrap());
        books
            .containers
            .values_mut()
            .filter(|(it, _)| has(&it.labels, &wanted))
            .for_each(|it| it.0.state = EXITED);
    }

    async fn with<In, Out>(&self, call: Call, method: fn(&mut Books, In) -> Out) -> Answer
    where
        In: Message + Default + 'static,
        Out: Message + 'static,
    {
        grpc::unary(call, |message| ready(method(&mut self.0.lock().unwrap(), message))).await
    }

    async fn answer(self, call: Call) -> Answer {
        match call.uri().path().rsplit('/').next().unwrap() {
            "Version" => self.with(call, |_, ()| version()).await,
            "Status" => self.with(call, |_, ()| status()).await,
            "ImageStatus" => self.with(call, |_, ()| image()).await,
            "PullImage" => self.with(call, |_, ()| Id { id: "image".into() }).await,
            "ImageFsInfo" => self.with(call, |_, ()| image_store()).await,
            "ListImages" | "ReopenContainerLog" | "ListContainerStats" | "UpdateRuntimeConfig" => {
                self.with(call, |_, ()| ()).await
            }
            "RunPodSandbox" => self.with(call, Books::run_sandbox).await,
            "ListPodSandbox" => self.with(call, Books::list_sandboxes).await,
            "PodSandboxStatus" => self.with(call, Books::sandbox_status).await,
            "CreateContainer" => self.with(call, Books::create_container).await,
            "ListContainers" => self.with(call, Books::list_containers).await,
            "ContainerStatus" => self.with(call, Books::container_status).await,
            "StartContainer" => self.with(call, |books, id| books.set_state(id, RUNNING)).await,
            "StopContainer" | "StopPodSandbox" => {
                self.with(call, |books, id| books.set_state(id, EXITED)).await
            }
            "RemoveContainer" | "RemovePodSandbox" => self.with(call, Books::remove).await,
            _ => grpc::unimplemented(&call),
        }
    }
}

fn version() -> Version {
    let [version, name, runtime_version, api] = ["0.1.0", "stand-in", "1.0.0", "v1"].map(String::from);
    Version { version, name, runtime_version, api }
}

fn status() -> One<Many<Condition>> {
    let items =
        ["RuntimeReady", "NetworkReady"].map(|kind| Condition { kind: kind.into(), holds: true }).into();
    One::of(Many { items })
}

fn image() -> One<Image> {
    One::of(Image { id: "image".into(), size: 1 })
}

fn image_store() -> Many<Filesystem> {
    Many { items: vec![Filesystem { timestamp: now(), mountpoint: Some(Id { id: "/tmp".into() }) }] }
}

impl Books {
    fn new_id(&mut self) -> String {
        self.made += 1;
        format!("{:016x}", self.made)
    }

    fn run_sandbox(&mut self, request: One<SandboxConfig>) -> Id {
        let (SandboxConfig { metadata, labels, annotations }, id) = (request.item.unwrap(), self.new_id());
        let sandbox =
            Sandbox { id: id.clone(), metadata, is_stopped: false, created_at: now(), labels, annotations };
        self.sandboxes.insert(id.clone(), sandbox);
        Id { id }
    }

    fn list_sandboxes(&mut self, request: One<SandboxFilter>) -> Many<Sandbox> {
        let filter = request.item.unwrap_or_default();
        let passes = |it: &&Sandbox| {
            has(&it.labels, &filter.labels)
                && filter.state.as_ref().is_none_or(|wanted| wanted.state == i32::from(it.is_stopped))
        };
        Many { items: self.sandboxes.values().filter(passes).cloned().collect() }
    }

    fn sandbox_status(&mut self, Id { id }: Id) -> One<SandboxStatus> {
        let Sandbox { id, metadata, is_stopped, created_at, .. } =
            self.sandboxes.get(&id).cloned().unwrap_or_default();
        One::of(SandboxStatus {
            id,
            metadata,
            is_stopped,
            created_at,
            network: Some(Id { id: "10.1.0.1".into() }),
        })
    }

    fn create_container(&mut self, CreateContainer { sandbox, config }: CreateContainer) -> Id {
        let (config, id) = (config.unwrap(), self.new_id());
        let ContainerConfig { metadata, image, labels, annotations, .. } = config.clone();
        let container = Container {
            id: id.clone(),
            sandbox,
            metadata,
            image,
            state: 0,
            created_at: now(),
            labels,
            annotations,
        };
        self.containers.insert(id.clone(), (container, config));
        Id { id }
    }

    fn list_containers(&mut self, request: One<ContainerFilter>) -> Many<Container> {
        let filter = request.item.unwrap_or_default();
        let passes = |it: &Container| {
            has(&it.labels, &filter.labels)
                && filter.state.as_ref().is_none_or(|wanted| wanted.state == it.state)
        };
        Many { items: self.containers.values().map(|it| it.0.clone()).filter(passes).collect() }
    }

    fn container_status(&mut self, Id { id }: Id) -> One<ContainerStatus> {
        let Container { id, metadata, image, state, created_at, labels, annotations, .. } =
            self.containers.get(&id).map(|it| it.0.clone()).unwrap_or_default();
        let (started_at, image_ref) = (created_at, "image".into());
        // The kubelet deletes every file whose path begins with this, so it must never be empty.
        let log_path = format!("/var/log/pods/{id}.log");
        One::of(ContainerStatus {
            id,
            metadata,
            state,
            created_at,
            started_at,
            image,
            image_ref,
            labels,
            annotations,
            log_path,
        })
    }

    fn set_state(&mut self, Id { id }: Id, state: i32) {
        self.sandboxes.entry(id.clone()).and_modify(|it| it.is_stopped = true);
        self.containers.entry(id).and_modify(|it| it.0.state = state);
    }

    fn remove(&mut self, Id { id }: Id) {
        self.sandboxes.remove(&id);
        self.containers.remove(&id);
    }
}
