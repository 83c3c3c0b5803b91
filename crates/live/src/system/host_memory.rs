//! Whether the host can take a suspended process's memory without calling in the out-of-memory killer.

use std::fs;
use std::path::Path;

use cotenant_core::Bytes;

use super::process::Process;

/// What `process` could still allocate: the least that the machine and its control groups allow.
pub fn available_to(process: Process) -> Option<Bytes> {
    let machine = field(&fs::read_to_string("/proc/meminfo").ok()?, "MemAvailable:").map(Bytes::kib)?;
    let groups = fs::read_to_string(format!("/proc/{}/cgroup", process.pid)).unwrap_or_default();
    let group = groups.lines().find_map(|line| line.strip_prefix("0::/")).unwrap_or_default();
    let limits =
        Path::new(group).ancestors().filter_map(|group| room_in(&Path::new("/sys/fs/cgroup").join(group)));
    Some(limits.fold(machine, Bytes::min))
}

fn room_in(group: &Path) -> Option<Bytes> {
    let read = |name| fs::read_to_string(group.join(name)).ok();
    let number = |name| read(name)?.trim().parse().ok().map(Bytes);
    let reclaimable = read("memory.stat").and_then(|stat| field(&stat, "inactive_file")).unwrap_or(0);
    Some(number("memory.max")? - (number("memory.current")? - Bytes(reclaimable)))
}

fn field(table: &str, name: &str) -> Option<u64> {
    table.lines().find_map(|line| {
        let mut words = line.split_ascii_whitespace();
        (words.next()? == name).then(|| words.next()?.parse().ok())?
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_control_group_has_its_limit_less_what_it_cannot_reclaim() {
        let group = tempfile::tempdir().unwrap();
        let write = |name, text| fs::write(group.path().join(name), text).unwrap();
        write("memory.current", "700\n");
        write("memory.stat", "anon 500\ninactive_file 200\n");
        write("memory.max", "max\n");
        assert_eq!(room_in(group.path()), None);
        write("memory.max", "1000\n");
        assert_eq!(room_in(group.path()), Some(Bytes(500)));
    }
}
