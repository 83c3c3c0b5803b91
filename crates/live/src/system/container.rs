//! Which processes are a container's.

use std::fs;
use std::os::unix::fs::MetadataExt;

use serde::{Deserialize, Serialize};

use super::process::{Process, Stat};

/// A running container. What `podman exec` starts does not descend from its first process, and its PID namespace may
/// be a pod's or the host's, so it is known by its mount namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Container {
    /// Its first process. The container ends with it.
    pub init: Process,
    /// The number of its mount namespace, which another can have once `init` has ended.
    pub namespace: u64,
}

impl Container {
    /// The container whose first process is `pid`.
    pub fn of(pid: i32) -> Option<Self> {
        let container = Self { init: Process::find(pid)?, namespace: mount_namespace(pid)? };
        container.is_running().then_some(container)
    }

    /// Whether `namespace` is still this container's.
    pub fn is_running(self) -> bool {
        mount_namespace(self.init.pid) == Some(self.namespace) && self.init.is_alive()
    }

    /// Whether `process` is in the container, or descends from one that is.
    pub fn holds(self, process: Process) -> bool {
        let parent =
            |child: &Stat| Stat::read(child.parent).filter(|it| it.process.started <= child.process.started);
        let is_running = self.is_running();
        std::iter::successors(process.stat(), parent)
            .take_while(|it| it.process.started >= self.init.started)
            .any(|it| {
                it.process == self.init
                    || is_running && mount_namespace(it.process.pid) == Some(self.namespace)
            })
    }
}

/// Nothing if the process has ended, or is another user's.
pub fn mount_namespace(pid: i32) -> Option<u64> {
    let of = |folder: &str| fs::metadata(format!("{folder}/ns/mnt")).ok().map(|found| found.ino());
    // A first thread that has ended has no namespaces, while the others run on.
    of(&format!("/proc/{pid}")).or_else(|| {
        fs::read_dir(format!("/proc/{pid}/task")).ok()?.flatten().find_map(|task| of(task.path().to_str()?))
    })
}
