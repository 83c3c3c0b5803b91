//! Which processes belong to which tenant.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::DirEntryExt;
use std::time::{Duration, Instant};

use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use super::container::{Container, mount_namespace};
use super::mark;
use super::process::{Process, Stat};

/// A process that is started to enter a container has done so by this age.
const ENTERING: Duration = Duration::from_secs(2);

/// The process that registered, and all that descend from it or are in its container.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tree {
    pub root: Process,
    /// Who registered it.
    pub user: u32,
    pub mark: Option<String>,
    /// Those alive at the last scan, in order, the root among them.
    pub members: Vec<Process>,
    /// The container that the root supervises from outside.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub container: Option<Container>,
}

impl Tree {
    pub fn new(root: Process, user: u32, mark: Option<String>) -> Self {
        Self { root, user, mark, members: vec![root], container: None }
    }

    /// Whether this is a container, and `supervisor` speaks for it.
    pub fn is_container_of(&self, supervisor: Option<Process>) -> bool {
        self.container.is_some() && supervisor == Some(self.root)
    }

    /// Takes in processes that the container's supervisor has vouched for, which a scan may be unable to place.
    pub fn with_vouched(mut self, processes: impl Iterator<Item = Process>) -> Self {
        if self.container.is_some() {
            self.members = Vec::from_iter(self.members.into_iter().chain(processes).collect::<BTreeSet<_>>());
        }
        self
    }

    pub fn contains(&self, process: Process) -> bool {
        self.members.binary_search(&process).is_ok()
    }
}

/// The machine's processes. A scan lists them all, but reads only new ones and those that it is told to.
#[derive(Debug, Default)]
pub struct Scanner {
    seen: BTreeMap<i32, Entry>,
    /// Whether the last scan looked for a mark in a process that could not show one just then.
    pub in_doubt: bool,
}

#[derive(Clone, Copy, Debug)]
struct Entry {
    /// Of its folder in /proc; a pid that is used again gets another.
    inode: u64,
    stat: Stat,
    listed: Instant,
    /// Its mount namespace, once that has been read for good.
    namespace: Option<Option<u64>>,
}

impl Scanner {
    /// Brings the members of `trees` up to date. Trees with one root get the same members.
    pub fn refresh(&mut self, trees: &mut [Tree]) {
        let members = trees.iter().flat_map(|tree| tree.members.iter().copied()).collect();
        self.scan(trees, &members);
    }

    /// As `refresh`, but a member that has stopped, or ended and not been reaped, is noticed only if in `reread`.
    pub fn scan(&mut self, trees: &mut [Tree], reread: &BTreeSet<Process>) {
        self.take(trees, reread);
        // A process can fork and end between the listing and the reading of its entry.
        if trees.iter().any(|tree| tree.members.is_empty()) {
            let was_in_doubt = self.in_doubt;
            self.take(trees, reread);
            self.in_doubt |= was_in_doubt;
        }
    }

    /// As it was at the last scan.
    pub fn stat(&self, pid: i32) -> Option<Stat> {
        self.seen.get(&pid).map(|entry| entry.stat)
    }

    fn take(&mut self, trees: &mut [Tree], reread: &BTreeSet<Process>) {
        let known: BTreeMap<Process, Process> =
            trees.iter().flat_map(|tree| tree.members.iter().map(|&member| (member, tree.root))).collect();
        self.list(reread);
        let contained = self.find_contained(trees);
        let mut families: BTreeMap<Process, Vec<Process>> =
            trees.iter().map(|tree| (tree.root, Vec::new())).collect();
        let rootless: Vec<&Tree> = trees.iter().filter(|tree| self.get(tree.root).is_none()).collect();
        let mut in_doubt = false;
        for entry in self.seen.values().filter(|entry| !entry.stat.kernel_thread) {
            let process = entry.stat.process;
            let mut is_marked = |tree: &&&Tree| {
                let marked = bears_mark(process, tree);
                in_doubt |= marked.is_none();
                marked == Some(true)
            };
            let root = self
                .lineage(process)
                .find_map(
                    |it| if families.contains_key(&it) { Some(it) } else { contained.get(&it).copied() },
                )
                .or_else(|| self.lineage(process).find_map(|ancestor| known.get(&ancestor).copied()))
                .or_else(|| rootless.iter().find(&mut is_marked).map(|tree| tree.root));
            if let Some(family) = root.and_then(|root| families.get_mut(&root)) {
                family.push(process);
            }
        }
        self.in_doubt = in_doubt;
        for tree in trees {
            tree.members.clone_from(&families[&tree.root]);
            // A container that is restarted must not find its name taken by a supervisor that is slow to leave.
            if tree.container.is_some() && tree.members == [tree.root] {
                tree.members.clear();
            }
        }
    }

    /// The processes in the trees' containers, each with its tree's root. Of another user's containers, whose
    /// namespaces cannot be read, only the first are found.
    fn find_contained(&mut self, trees: &[Tree]) -> BTreeMap<Process, Process> {
        let containers = || trees.iter().filter_map(|tree| Some((tree.container?, tree)));
        let running: BTreeMap<u64, _> =
            containers().filter(|it| it.0.is_running()).map(|it| (it.0.namespace, it)).collect();
        let earliest = running.values().map(|it| it.0.init.started).min().unwrap_or(u64::MAX);
        let find = |entry: &mut Entry| {
            let (process, is_settled) = (entry.stat.process, entry.listed.elapsed() > ENTERING);
            let namespace = entry.namespace.unwrap_or_else(|| mount_namespace(process.pid));
            entry.namespace = is_settled.then_some(namespace);
            let &(container, tree) = running.get(&namespace?)?;
            (process.started >= container.init.started).then_some((process, tree))
        };
        let later = self.seen.values_mut().filter(|entry| entry.stat.process.started >= earliest);
        let found =
            later.filter_map(find).chain(containers().map(|(container, tree)| (container.init, tree)));
        // Naming a container must gain a user no process that is another's.
        let own = found.filter(|(process, tree)| tree.user == 0 || process.answers_to(tree.user));
        own.map(|(process, tree)| (process, tree.root)).collect()
    }

    fn list(&mut self, reread: &BTreeSet<Process>) {
        // A listing that fails must not be read as everyone's death.
        let Ok(folder) = fs::read_dir("/proc") else { return };
        let listed: BTreeMap<i32, u64> = folder
            .flatten()
            .filter_map(|entry| Some((entry.file_name().to_str()?.parse().ok()?, entry.ino())))
            .collect();
        let earlier = std::mem::take(&mut self.seen);
        for (&pid, &inode) in &listed {
            let unchanged = earlier.get(&pid).filter(|old| {
                let has_parent = old.stat.parent == 0 || earlier.contains_key(&old.stat.parent);
                old.inode == inode && has_parent && !reread.contains(&old.stat.process)
            });
            if let Some(stat) = unchanged.map(|old| old.stat).or_else(|| Stat::read(pid)) {
                let same = earlier.get(&pid).filter(|old| old.stat.process == stat.process);
                let (listed, namespace) =
                    same.map_or((Instant::now(), None), |old| (old.listed, old.namespace));
                self.seen.insert(pid, Entry { inode, stat, listed, namespace });
            }
        }
    }

    fn get(&self, process: Process) -> Option<Stat> {
        self.stat(process.pid).filter(|stat| stat.process == process)
    }

    /// The process and its ancestors, nearest first.
    fn lineage(&self, process: Process) -> impl Iterator<Item = Process> {
        let parent = |&child: &Process| {
            let parent = self.seen.get(&self.get(child)?.parent)?.stat.process;
            (parent.started <= child.started).then_some(parent)
        };
        // The bound guards against a loop made of entries read at different times.
        std::iter::successors(Some(process), parent).take(self.seen.len())
    }
}

fn bears_mark(process: Process, tree: &Tree) -> Option<bool> {
    let Some(mark) = tree.mark.as_ref().filter(|_| process.started >= tree.root.started) else {
        return Some(false);
    };
    match mark::is_on(process, mark) {
        Some(true) | None if !process.answers_to(tree.user) => Some(false),
        marked => marked,
    }
}

/// This process's descendants.
pub fn descendants() -> Vec<Process> {
    let Some(me) = Process::current() else { return Vec::new() };
    let mut trees = [Tree::new(me, 0, None)];
    Scanner::default().refresh(&mut trees);
    let [Tree { mut members, .. }] = trees;
    members.retain(|member| member.pid != Pid::this().as_raw());
    members
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};
    use std::process::{Command, Stdio};

    use nix::sys::signal::Signal;
    use nix::unistd::geteuid;

    use super::*;

    /// A shell with one child, of which the shell is killed before or after a first scan.
    fn orphan_is_found(mark: Option<&str>, seen_before: bool) -> bool {
        let mut shell = Command::new("sh")
            .args(["-c", "exec 3<&0; sh -c 'echo $$; read line' <&3 & wait"])
            .env(mark::VARIABLE, mark.unwrap_or("unused"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let _open = shell.stdin.take();
        let mut line = String::new();
        BufReader::new(shell.stdout.take().unwrap()).read_line(&mut line).unwrap();
        let orphan = Process::find(line.trim().parse().unwrap()).unwrap();
        let root = Process::find(shell.id() as i32).unwrap();
        let mut trees = [Tree::new(root, geteuid().as_raw(), mark.map(str::to_owned))];
        let mut scanner = Scanner::default();
        if seen_before {
            scanner.refresh(&mut trees);
        }
        shell.kill().unwrap();
        shell.wait().unwrap();
        scanner.refresh(&mut trees);
        orphan.signal(Signal::SIGKILL, geteuid().as_raw());
        trees[0].members == [orphan]
    }

    #[test]
    fn an_orphan_is_found_by_memory_or_by_its_mark() {
        assert!(orphan_is_found(None, true));
        assert!(orphan_is_found(Some(&format!("scan-{}", Pid::this())), false));
        assert!(!orphan_is_found(None, false));
    }

    #[test]
    fn a_supervisor_counts_only_while_its_container_runs_and_gains_its_user_no_others_process() {
        let mut children = [(); 2].map(|()| Command::new("sleep").arg("600").spawn().unwrap());
        let [root, init] = children.each_ref().map(|child| Process::find(child.id() as i32).unwrap());
        let members = |user| {
            let mut trees =
                [Tree { container: Some(Container { init, namespace: 0 }), ..Tree::new(root, user, None) }];
            Scanner::default().refresh(&mut trees);
            trees[0].members.len()
        };
        let me = geteuid().as_raw();
        let while_running = [members(me), members(me + 1)];
        let _ = (children[1].kill(), children[1].wait());
        let once_ended = members(me);
        let _ = (children[0].kill(), children[0].wait());
        assert_eq!((while_running, once_ended), ([2, 0], 0));
    }

    #[test]
    fn a_process_belongs_to_its_nearest_registered_ancestor() {
        let mut child = Command::new("sleep").arg("30").spawn().unwrap();
        let inner = Process::find(child.id() as i32).unwrap();
        let mut trees = [Process::current().unwrap(), inner].map(|root| Tree::new(root, 0, None));
        Scanner::default().refresh(&mut trees);
        assert!(descendants().contains(&inner));
        child.kill().unwrap();
        child.wait().unwrap();
        assert!(!trees[0].contains(inner));
        assert_eq!(trees[1].members, [inner]);
    }
}
