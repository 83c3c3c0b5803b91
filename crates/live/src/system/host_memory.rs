//! Whether the host can take a process's memory from the card without calling in the out-of-memory killer.

use std::fs;
use std::path::Path;

use cotenant_core::Bytes;
use procfs::{Current, Meminfo, ProcessCGroup};

use super::process::Process;

/// In each version of control groups: the files of the limit and of the use, and the part that can be reclaimed.
const VERSION_1: [&str; 3] = ["memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"];
const VERSION_2: [&str; 3] = ["memory.max", "memory.current", "inactive_file"];

pub fn total() -> Option<Bytes> {
    Meminfo::current().ok().map(|memory| Bytes(memory.mem_total))
}

/// What `process` could still allocate: the least that the machine and its control groups allow.
pub fn available_to(process: Process) -> Option<Bytes> {
    let machine = Meminfo::current().ok().and_then(|memory| memory.mem_available).map(Bytes);
    let groups = process.in_proc().and_then(|process| process.cgroups().ok()).into_iter().flatten();
    groups.filter_map(|group| room_under(Path::new("/sys/fs/cgroup"), &group)).chain(machine).min()
}

/// A container sees its own group at the root, whatever path it is told, so every ancestor is tried.
fn room_under(root: &Path, group: &ProcessCGroup) -> Option<Bytes> {
    let (root, names) = match group.hierarchy {
        0 => (root.to_owned(), VERSION_2),
        _ if group.controllers.iter().any(|name| name == "memory") => (root.join("memory"), VERSION_1),
        _ => return None,
    };
    let folders = Path::new(group.pathname.trim_start_matches('/')).ancestors();
    folders.filter_map(|folder| room_in(&root.join(folder), names)).min()
}

fn room_in(group: &Path, [limit, used, reclaimable]: [&str; 3]) -> Option<Bytes> {
    let read = |name| fs::read_to_string(group.join(name)).unwrap_or_default();
    let number = |text: &str| text.trim().parse().ok().map(Bytes);
    let reclaimable = read("memory.stat").lines().find_map(|line| number(line.strip_prefix(reclaimable)?));
    Some(number(&read(limit))? - (number(&read(used))? - reclaimable.unwrap_or_default()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn room(files: &[(&str, &str)], hierarchy: u32, controller: &str) -> Option<Bytes> {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in files {
            fs::create_dir_all(root.path().join(name).parent().unwrap()).unwrap();
            fs::write(root.path().join(name), text).unwrap();
        }
        let group =
            ProcessCGroup { hierarchy, controllers: vec![controller.into()], pathname: "/a/b".into() };
        room_under(root.path(), &group)
    }

    #[test]
    fn a_control_group_has_its_limit_less_what_it_cannot_reclaim() {
        let used = [("a/memory.current", "700\n"), ("a/memory.stat", "anon 500\ninactive_file 200\n")];
        assert_eq!(room(&[used[0], used[1], ("a/memory.max", "max\n")], 0, ""), None);
        assert_eq!(room(&[used[0], used[1], ("a/memory.max", "1000\n")], 0, ""), Some(Bytes(500)));
    }

    #[test]
    fn a_version_1_group_counts_too_and_the_tightest_ancestor_decides() {
        let files = [
            ("memory/a/b/memory.limit_in_bytes", "9223372036854771712\n"),
            ("memory/a/b/memory.usage_in_bytes", "100\n"),
            ("memory/memory.limit_in_bytes", "1000\n"),
            ("memory/memory.usage_in_bytes", "700\n"),
            ("memory/memory.stat", "inactive_file 10\ntotal_inactive_file 200\n"),
        ];
        assert_eq!(room(&files, 4, "memory"), Some(Bytes(500)));
        assert_eq!(room(&files, 3, "cpu"), None);
    }
}
