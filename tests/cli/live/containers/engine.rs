//! A Podman of the test's own, with one image, on the stub card.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use serde_json::json;

use crate::live::rig::{Program, Rig};
use crate::stub_driver::STUBS;
use crate::support::{Outcome, in_repository};

pub const ANY: &str = "--device cotenant.dev/gpu=any";

pub struct Engine {
    pub rig: Rig,
}

impl Engine {
    /// A daemon with `options`, and the spec that `cotenant cdi` writes for it.
    pub fn new(options: &str) -> Self {
        Self::on(Rig::new(options))
    }

    pub fn on(rig: Rig) -> Self {
        let engine = Self { rig };
        engine.make_image();
        engine.write_nvidias_spec();
        engine.rig.run("cdi --output cdi/cotenant.json").exits(0);
        engine
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.rig.sandbox.path(name)
    }

    /// The stub's programs, a few tools and the libraries that they need: nothing of cotenant's, and no driver.
    fn make_image(&self) {
        let image = self.path("image");
        for folder in ["bin", "etc", "run"] {
            fs::create_dir_all(image.join(folder)).unwrap();
        }
        let tools = ["/bin/sh", "/bin/bash", "/bin/ls", "/usr/bin/env", "/sbin/ldconfig"].map(PathBuf::from);
        let programs = ["program", "server", "launcher"].map(|name| STUBS.join(name));
        for program in tools.iter().chain(&programs) {
            fs::copy(program, image.join("bin").join(program.file_name().unwrap())).unwrap();
        }
        let needed =
            Outcome::of(Command::new("ldd").args(tools).args(programs).env_remove("LD_LIBRARY_PATH")).stdout;
        for library in needed.split_whitespace().filter(|word| word.starts_with('/') && word.contains(".so"))
        {
            let copy = image.join(&library[1..]);
            fs::create_dir_all(copy.parent().unwrap()).and_then(|()| fs::copy(library, copy)).unwrap();
        }
        // Containers of other users come this way, and write to the card.
        fs::set_permissions(self.path(""), fs::Permissions::from_mode(0o755)).unwrap();
        for record in ["card/levels", "card/faults", "card/suspensions"] {
            fs::File::options().append(true).create(true).open(self.path(record)).unwrap();
        }
        Outcome::of(Command::new("chmod").args(["-R", "a+rwX"]).args([self.path("card"), image])).exits(0);
    }

    /// As NVIDIA's does for a real card, it brings the driver and the device.
    fn write_nvidias_spec(&self) {
        let mount =
            |from: PathBuf, to: &str| json!({"hostPath": from, "containerPath": to, "options": ["rbind"]});
        let driver = |name| mount(STUBS.join("libcuda.so"), &format!("/lib/{name}"));
        let card = json!({"mounts": [mount(self.path("card"), "/card")]});
        let devices = ["all", "0", "1"].map(|name| json!({"name": name, "containerEdits": card}));
        let spec = json!({
            "cdiVersion": "0.5.0",
            "kind": "nvidia.com/gpu",
            "devices": devices,
            "containerEdits": {
                "env": ["STUB_FOLDER=/card", "STUB_PROC=/host-proc"],
                "mounts": [driver("libcuda.so.1"), driver("libnvidia-ml.so.1"), mount("/proc".into(), "/host-proc")],
            },
        });
        self.rig.sandbox.write("cdi/nvidia.json", spec.to_string());
    }

    pub fn podman(&self, line: &str) -> Command {
        let mut command = Command::new("podman");
        for (flag, folder) in [
            ("--root", "storage"),
            ("--runroot", "run"),
            ("--tmpdir", "tmp"),
            ("--network-config-dir", "networks"),
            ("--cdi-spec-dir", "cdi"),
        ] {
            command.arg(flag).arg(self.path(folder));
        }
        command.args(["--storage-driver", "vfs"]).args(shlex::split(line).unwrap());
        // The supervisor is the host's, and needs the host's driver to resume a container when there is no daemon.
        command.env("LD_LIBRARY_PATH", &*STUBS).env("STUB_FOLDER", self.path("card"));
        command
            .env("CONTAINERS_CONF", in_repository("tests/cli/live/containers/containers.conf"))
            .current_dir(self.path(""));
        command.env("PODMAN_IGNORE_CGROUPSV1_WARNING", "1");
        command
    }

    fn run_line(&self, options: &str, program: &str) -> String {
        format!(
            "run --interactive --network none {options} --rootfs {} {program}",
            self.path("image").display()
        )
    }

    /// Runs a container to its end.
    pub fn run(&self, options: &str, program: &str) -> Outcome {
        Outcome::of(&mut self.podman(&self.run_line(options, program)))
    }

    pub fn start(&self, options: &str, program: &str) -> Program {
        Program::start(self.podman(&self.run_line(options, program)))
    }

    /// Starts a container whose name is its tenant's too.
    pub fn tenant(&self, name: &str, options: &str, program: &str) -> Program {
        self.start(&format!("{ANY} --name {name} -e COTENANT_NAME={name} {options}"), program)
    }

    /// Starts a server that goes idle at once, and waits until it has carried out `commands`.
    #[track_caller]
    pub fn server(&self, name: &str, options: &str, commands: &str) -> Program {
        let options = format!("-e COTENANT_YIELD_AFTER=0s {options}");
        let mut server = self.tenant(name, &options, &format!("server {commands} ping"));
        server.await_done("ping");
        assert!(!server.said.to_lowercase().contains("error"), "{}", server.said);
        server
    }

    /// The hooks' processes that are left.
    pub fn supervisors(&self) -> Vec<i32> {
        let socket = format!("cdi-hook\0--socket={}\0", self.rig.socket().display());
        let is_one = |pid: &i32| {
            fs::read_to_string(format!("/proc/{pid}/cmdline")).is_ok_and(|it| it.contains(&socket))
        };
        fs::read_dir("/proc")
            .unwrap()
            .flatten()
            .filter_map(|it| it.file_name().to_str()?.parse().ok())
            .filter(is_one)
            .collect()
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        let _ = self.podman("rm --all --force --time 0").output();
    }
}
