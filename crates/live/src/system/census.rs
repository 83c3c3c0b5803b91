//! Which processes belong to which tenant.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::DirEntryExt;

use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use super::process::{Process, Stat};

/// A supervisor sets this in what it starts, so that orphans are still found if it is killed.
pub const MARK_VARIABLE: &str = "COTENANT_MARK";

/// The process that registered, and all that descend from it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tree {
    pub root: Process,
    /// Who registered it.
    pub user: u32,
    pub mark: Option<String>,
    /// Those alive at the last census, in order, the root among them.
    pub members: Vec<Process>,
}

impl Tree {
    pub fn new(root: Process, user: u32, mark: Option<String>) -> Self {
        Self { root, user, mark, members: vec![root] }
    }

    pub fn contains(&self, process: Process) -> bool {
        self.members.binary_search(&process).is_ok()
    }
}

/// The machine's processes. Only new ones and tenants' are read again, so a census of a busy machine is cheap.
#[derive(Debug, Default)]
pub struct Census {
    seen: BTreeMap<i32, Sighting>,
    /// Whether the last census looked for a mark in a process that could not show one just then.
    pub in_doubt: bool,
}

#[derive(Clone, Copy, Debug)]
struct Sighting {
    /// Of its folder in /proc; a pid that is used again gets another.
    inode: u64,
    stat: Stat,
}

impl Census {
    /// Brings the members of `trees` up to date. Trees with one root get the same members.
    pub fn refresh(&mut self, trees: &mut [Tree]) {
        self.take(trees);
        // A process can fork and end between the listing and the reading of its entry.
        if trees.iter().any(|tree| tree.members.is_empty()) {
            self.take(trees);
        }
    }

    fn take(&mut self, trees: &mut [Tree]) {
        let known: BTreeMap<Process, Process> =
            trees.iter().flat_map(|tree| tree.members.iter().map(|&member| (member, tree.root))).collect();
        self.list(&known);
        let mut families: BTreeMap<Process, Vec<Process>> =
            trees.iter().map(|tree| (tree.root, Vec::new())).collect();
        let bereft: Vec<&Tree> = trees.iter().filter(|tree| self.get(tree.root).is_none()).collect();
        let mut in_doubt = false;
        for sighting in self.seen.values().filter(|sighting| !sighting.stat.kernel_thread) {
            let process = sighting.stat.process;
            let mut is_marked = |tree: &&&Tree| {
                let marked = bears_mark(process, tree);
                in_doubt |= marked.is_none();
                marked == Some(true)
            };
            let root = self
                .lineage(process)
                .find(|ancestor| families.contains_key(ancestor))
                .or_else(|| self.lineage(process).find_map(|ancestor| known.get(&ancestor).copied()))
                .or_else(|| bereft.iter().find(&mut is_marked).map(|tree| tree.root));
            if let Some(family) = root.and_then(|root| families.get_mut(&root)) {
                family.push(process);
            }
        }
        self.in_doubt = in_doubt;
        for tree in trees {
            tree.members.clone_from(&families[&tree.root]);
        }
    }

    fn list(&mut self, known: &BTreeMap<Process, Process>) {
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
                old.inode == inode && has_parent && !known.contains_key(&old.stat.process)
            });
            if let Some(stat) = unchanged.map(|old| old.stat).or_else(|| Stat::read(pid)) {
                self.seen.insert(pid, Sighting { inode, stat });
            }
        }
    }

    fn get(&self, process: Process) -> Option<Stat> {
        self.seen.get(&process.pid).map(|sighting| sighting.stat).filter(|stat| stat.process == process)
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
    match process.started_with(&format!("{MARK_VARIABLE}={mark}")) {
        Some(true) | None if !process.answers_to(tree.user) => Some(false),
        marked => marked,
    }
}

/// This process's descendants.
pub fn descendants() -> Vec<Process> {
    let Some(me) = Process::current() else { return Vec::new() };
    let mut trees = [Tree::new(me, 0, None)];
    Census::default().refresh(&mut trees);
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

    /// A shell with one child, of which the shell is killed before or after a first census.
    fn orphan_is_found(mark: Option<&str>, seen_before: bool) -> bool {
        let mut shell = Command::new("sh")
            .args(["-c", "exec 3<&0; sh -c 'echo $$; read line' <&3 & wait"])
            .env(MARK_VARIABLE, mark.unwrap_or("unused"))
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
        let mut census = Census::default();
        if seen_before {
            census.refresh(&mut trees);
        }
        shell.kill().unwrap();
        shell.wait().unwrap();
        census.refresh(&mut trees);
        orphan.signal(Signal::SIGKILL, geteuid().as_raw());
        trees[0].members == [orphan]
    }

    #[test]
    fn an_orphan_is_found_by_memory_or_by_its_mark() {
        assert!(orphan_is_found(None, true));
        assert!(orphan_is_found(Some(&format!("census-{}", Pid::this())), false));
        assert!(!orphan_is_found(None, false));
    }

    #[test]
    fn a_process_belongs_to_its_nearest_registered_ancestor() {
        let mut child = Command::new("sleep").arg("30").spawn().unwrap();
        let inner = Process::find(child.id() as i32).unwrap();
        let mut trees = [Process::current().unwrap(), inner].map(|root| Tree::new(root, 0, None));
        Census::default().refresh(&mut trees);
        assert!(descendants().contains(&inner));
        child.kill().unwrap();
        child.wait().unwrap();
        assert!(!trees[0].contains(inner));
        assert_eq!(trees[1].members, [inner]);
    }
}
