//! Reading the card and the tenants' processes.

use crate::driver::nvml::{Card, Usage};
use crate::driver::obstacles;
use crate::registry::{Listed, Reading, Sample};
use crate::system::host_memory;
use crate::system::process::{self, Process};
use crate::system::process_tree::Scanner;

pub struct Sampler {
    scanner: Scanner,
    card: Option<Card>,
    pids_agree: bool,
}

impl Sampler {
    pub fn new(card: Option<Card>) -> Self {
        Self { scanner: Scanner::default(), card, pids_agree: false }
    }

    /// The card is read first, so that every process on it is already there for the scan to find.
    pub fn take(&mut self, sample: &mut Sample) {
        let usage = self.card.as_ref().and_then(|card| card.usage().transpose());
        let mut trees: Vec<_> = sample.tenants.iter().map(|tenant| tenant.tree.clone()).collect();
        trees.append(&mut sample.elsewhere);
        let reread = sample.tenants.iter().filter(|tenant| tenant.reread).flat_map(|it| &it.tree.members);
        self.scanner.scan(&mut trees, &reread.copied().collect());
        sample.in_doubt = self.scanner.in_doubt;
        sample.reading = usage.map(|usage| usage.map(|usage| self.identify(usage)));
        let listed = sample.reading.iter().flatten().flat_map(|reading| reading.listed.iter().flatten());
        let on_card: Vec<_> = listed.filter_map(|entry| entry.process).collect();
        for (tenant, tree) in sample.tenants.iter_mut().zip(trees) {
            let members = || tree.members.iter().copied();
            tenant.stopped =
                members().filter(|it| self.scanner.stat(it.pid).is_some_and(|it| it.stopped)).collect();
            // A container's supervisor is outside its control group.
            let mut inside = members().filter(|&it| !tree.is_container_of(Some(it)));
            tenant.host = tenant.may_swap.then(|| inside.find_map(host_memory::available_to)).flatten();
            if tenant.inspect {
                tenant.obstacle =
                    obstacles::find(&Vec::from_iter(members().filter(|it| on_card.contains(it))));
            }
            tenant.tree = tree;
        }
    }

    fn identify(&mut self, usage: Usage) -> Reading {
        let find = |(pid, bytes)| Listed { pid, process: self.scanner.stat(pid).map(|it| it.process), bytes };
        let listed: Option<Vec<_>> =
            usage.processes.map(|processes| processes.into_iter().map(find).collect());
        self.pids_agree = self.pids_agree || listed.as_deref().is_some_and(names_our_processes);
        Reading { used: usage.used, listed: listed.filter(|_| self.pids_agree) }
    }
}

/// In a container the driver may list nothing, the host's pids, or one pid for everybody. Its figures are
/// believed once it has named only processes that are here and use it.
fn names_our_processes(listed: &[Listed]) -> bool {
    let has_driver = |entry: &Listed| entry.process.map(Process::has_driver);
    let found: Vec<_> = listed.iter().map(has_driver).collect();
    if process::sees_every_pid() && found.contains(&Some(None)) {
        return true;
    }
    found.contains(&Some(Some(true))) && found.iter().all(|found| matches!(found, Some(Some(true) | None)))
}
