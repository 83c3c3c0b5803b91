//! A host in the cluster, with a real kubelet. Podman runs the containers that the kubelet asks for: the driver's, as
//! the shipped DaemonSet describes it, and the tenants'.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::json;

use crate::api::{add_node, await_cards, driver_pod, write_kubeconfig_of};
use crate::host::Host;
use crate::runtime::Runtime;
use crate::support::{Process, eventually, given, in_crate, output};

const DRIVER: &str = env!("CARGO_BIN_EXE_cotenant-dra");

pub struct Node {
    pub name: &'static str,
    pub runtime: Runtime,
    driver: Option<Process>,
    pub kubelet: Option<Process>,
    pub host: Host,
}

impl Node {
    /// Its group has the same name.
    pub fn start(name: &'static str, cards: usize) -> Self {
        let host = Host::new(name, cards);
        make_image(&host.path("image"));
        let runtime = Runtime::listen(&host.path("run/runtime.sock"));
        add_node(name, name);
        let mut node = Self { name, runtime, driver: None, kubelet: None, host };
        node.start_kubelet();
        node.start_driver();
        await_cards(name, cards);
        node
    }

    /// Kills any kubelet that runs.
    pub fn start_kubelet(&mut self) {
        self.kubelet = None;
        let mut command = self.host.command("unshare");
        command
            .args(["--map-root-user", "--mount", "bash"])
            .arg(in_crate("tests/cluster/kubelet"))
            .arg(self.name);
        self.kubelet = Some(Process::start(&mut command, self.host.path("kubelet.log")));
    }

    pub fn start_driver(&mut self) {
        let (pod, kubeconfig) = (driver_pod(self.name), self.host.path("kubeconfig"));
        write_kubeconfig_of(&pod, &kubeconfig);
        let granted = json!({
            "runAsUser": 0, "allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true,
            "capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"},
        });
        assert_eq!(
            pod["spec"]["containers"][0]["securityContext"], granted,
            "the flags below no longer match"
        );
        let mut command = self.podman_run(pod["metadata"]["name"].as_str().unwrap());
        command.args([
            "--name=driver",
            "--security-opt=no-new-privileges",
            "--read-only",
            "--read-only-tmpfs=false",
            "--cap-drop=ALL",
        ]);
        for file in [Path::new(DRIVER), &kubeconfig, &given("COTENANT_CLUSTER").join("apiserver.crt")] {
            command.arg(format!("--volume={0}:{0}:ro", file.display()));
        }
        command.args(["--network=host", "--rootfs"]).arg(self.new_root());
        command.args([DRIVER, "--kubeconfig"]).arg(kubeconfig);
        let driver = self.driver.insert(Process::start(&mut command, self.host.path("driver.log")));
        driver.await_text("registered with the kubelet");
    }

    /// Returns whether it ended well.
    pub fn stop_driver(&mut self, signal: &str) -> bool {
        output(self.podman().args(["kill", "--signal", signal, "driver"]));
        self.driver.take().unwrap().child.wait().unwrap().success()
    }

    /// Runs the pod's container once the kubelet has started it.
    pub fn run(&self, pod: &str) -> Program {
        let mut command = self.podman_run(pod);
        command.args(["--network=none", "--rootfs"]).arg(self.new_root()).arg("/server");
        Program(Process::start(&mut command, self.host.path(&format!("{pod}.log"))))
    }

    /// A copy of the image for one container. Two that start at once in one folder race to make its mount points.
    fn new_root(&self) -> PathBuf {
        let mut folders = (0..).map(|number| self.host.path(&format!("root-{number}")));
        let root = folders.find(|folder| !folder.exists()).unwrap();
        output(Command::new("cp").args(["--archive", "--link"]).arg(self.host.path("image")).arg(&root));
        root
    }

    fn podman(&self) -> Command {
        let mut command = self.host.command("podman");
        command.arg("--storage-driver=vfs").env("PODMAN_IGNORE_CGROUPSV1_WARNING", "1");
        command.env("CONTAINERS_CONF", in_crate("../tests/cli/live/containers/containers.conf"));
        command
    }

    fn podman_run(&self, pod: &str) -> Command {
        let config = eventually(&format!("the kubelet starts {pod}"), || self.runtime.started(pod));
        let mut command = self.podman();
        command.args(["run", "--rm", "--interactive"]);
        command.args(config.environment.iter().map(|it| format!("--env={}={}", it.name, it.value)));
        command.args(config.cdi_devices.iter().map(|device| format!("--device={}", device.id)));
        command.args(config.mounts.iter().map(|it| {
            format!("--volume={}:{}:{}", it.source, it.target, if it.is_read_only { "ro" } else { "rw" })
        }));
        command
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        let _ = self.podman().args(["rm", "--all", "--force", "--time=0"]).output();
    }
}

/// The C library and the stand-in's `server`, which knows nothing of cotenant.
fn make_image(image: &Path) {
    let needed = output(Command::new("ldd").arg(DRIVER).arg(given("COTENANT")));
    for library in needed.split_whitespace().filter(|word| word.starts_with('/') && !word.ends_with(':')) {
        let copy = image.join(&library[1..]);
        fs::create_dir_all(copy.parent().unwrap()).unwrap();
        fs::copy(library, copy).unwrap();
    }
    fs::copy(given("COTENANT_STUBS").join("server"), image.join("server")).unwrap();
}

/// A container that runs `server`, whose commands are listed in its source.
pub struct Program(pub Process);

impl Program {
    /// Its answer to a command.
    #[track_caller]
    pub fn ask(&mut self, command: &str) -> String {
        let heard = self.0.said().len();
        let done = format!("done {} in ", command.split('=').next().unwrap());
        writeln!(self.0.child.stdin.as_mut().unwrap(), "{command}").unwrap();
        eventually(&format!("it answers {command}"), || {
            assert!(self.0.child.try_wait().unwrap().is_none(), "the container has ended");
            let said = self.0.said();
            let (line, _) = said[heard..].split_once(&done)?.1.split_once('\n')?;
            Some(line.split_once(':')?.1.to_owned())
        })
    }

    /// Ends its input, and returns whether it ended well, and what it and its engine said.
    #[track_caller]
    pub fn end(mut self) -> (bool, String) {
        self.0.child.stdin = None;
        (eventually("the container ends", || self.0.child.try_wait().unwrap()).success(), self.0.said())
    }
}
