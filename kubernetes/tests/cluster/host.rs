//! A machine with stand-in cards and the real daemon. It is a mount namespace, in which the paths that the manifests
//! name lead to folders of its own.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Process, given, output, until};

const SOCKET: &str = "/run/cotenant/cotenant.sock";
const MOUNTS: &str = r#"
    for path in /run /var/lib /var/log /usr/local/bin; do
        mkdir -p ".$path"
        mount --bind ".$path" "$path"
    done
    mount -t overlay -o lowerdir=etc:/etc overlay /etc
    touch /usr/local/bin/cotenant
    mount --bind "$COTENANT" /usr/local/bin/cotenant
    echo ready
    exec cat
"#;

pub struct Host {
    pub daemon: Option<Process>,
    namespace: Process,
    root: PathBuf,
}

/// The stand-in's UUID for a card.
pub fn uuid(card: usize) -> String {
    let byte = format!("{:x}", 0xab + card);
    format!("GPU-{}", [4, 2, 2, 2, 6].map(|count| byte.repeat(count)).join("-"))
}

impl Host {
    /// Each card has 10 GiB.
    pub fn new(name: &str, cards: usize) -> Self {
        let root = given("COTENANT_CLUSTER").join(name);
        for card in 0..cards {
            let folder = card_folder(&root, card);
            for part in ["held", "state", "busy", "dev"] {
                fs::create_dir_all(folder.join(part)).unwrap();
            }
            fs::write(folder.join("capacity"), "10240").unwrap();
            fs::write(folder.join("dev/nvidiactl"), "").unwrap();
        }
        fs::create_dir_all(root.join("etc/cdi")).unwrap();
        fs::write(root.join("etc/cdi/nvidia.json"), nvidia_spec(&root, cards).to_string()).unwrap();

        let mut command = Command::new("unshare");
        command
            .args(["--mount", "bash", "-euc", MOUNTS])
            .current_dir(&root)
            .env("COTENANT", given("COTENANT"));
        let mut namespace = Process::start(&mut command, root.join("mounts.log"));
        namespace.await_text("ready");
        let mut host = Self { daemon: None, namespace, root };
        host.start_daemon("10GiB");
        host
    }

    /// Where one of its files is, seen from outside.
    pub fn path(&self, path: &str) -> PathBuf {
        self.root.join(path)
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("nsenter");
        command.args(["--mount", "--target", &self.namespace.child.id().to_string()]).arg(program);
        command
    }

    fn cotenant(&self, verb: &str) -> Command {
        let mut command = self.command("/usr/local/bin/cotenant");
        command.args([verb, "--socket", SOCKET]);
        command
    }

    /// Kills any daemon that runs.
    pub fn start_daemon(&mut self, budget: &str) {
        self.daemon = None;
        let mut command = self.cotenant("serve");
        command.args(["--vram-budget", budget]);
        command.env("LD_LIBRARY_PATH", given("COTENANT_STUBS")).env("STUB_FOLDER", self.path("cards"));
        self.daemon = Some(Process::start(&mut command, self.path("daemon.log")));
        until("the daemon answers", || self.cotenant("status").output().unwrap().status.success());
    }

    pub fn tenants(&self) -> Vec<Value> {
        let status: Value = serde_json::from_str(&output(self.cotenant("status").arg("--json"))).unwrap();
        status["tenants"].as_array().unwrap().clone()
    }

    /// Null if there is none of that name.
    pub fn tenant(&self, name: &str) -> Value {
        self.tenants().into_iter().find(|tenant| tenant["name"] == name).unwrap_or_default()
    }

    /// How many claims are prepared.
    pub fn specs(&self) -> usize {
        let files = fs::read_dir(self.path("run/cdi")).unwrap().map(|entry| entry.unwrap().path());
        files.filter(|file| file.extension().is_some_and(|it| it == "json")).count()
    }
}

fn card_folder(root: &Path, card: usize) -> PathBuf {
    root.join(if card == 0 { "cards".into() } else { format!("cards/gpu{card}") })
}

/// What `nvidia-ctk cdi generate` would write, if the stand-in were NVIDIA's driver.
fn nvidia_spec(root: &Path, cards: usize) -> Value {
    let mount =
        |from: PathBuf, to: &Path| json!({"hostPath": from, "containerPath": to, "options": ["rbind"]});
    let device = |card| {
        let node = json!({"path": format!("/dev/nvidia{card}"), "hostPath": "/dev/null"});
        json!({"name": uuid(card), "containerEdits": {"deviceNodes": [node]}})
    };
    let folder = root.join("cards");
    json!({
        "cdiVersion": "0.5.0",
        "kind": "nvidia.com/gpu",
        "devices": (0..cards).map(device).collect::<Vec<_>>(),
        "containerEdits": {
            "env": [format!("STUB_FOLDER={}", folder.display()), "STUB_PROC=/host-proc"],
            "mounts": [
                mount(given("COTENANT_STUBS").join("libcuda.so"), "/lib/libcuda.so.1".as_ref()),
                mount(folder.clone(), &folder),
                mount("/proc".into(), "/host-proc".as_ref()),
            ],
        },
    })
}
