//! Which of a scenario's tenants the simulator runs as programs under `cotenant exec`.

use cotenant_core::{Cut, Policy, Sms, Terms};
use cotenant_scenario::Spec;

use super::setup::processes;

/// Clears the pieces of each tenant that has a process and the whole card to itself. No gate can cut a kernel into blocks.
pub(super) fn unlist(spec: &Spec, terms: &mut [Terms]) {
    // With no promise to keep, gates only count launches.
    if spec.policy != Policy::Sliced || terms.iter().all(|it| it.deadline.is_none() && it.floor.is_none()) {
        return;
    }
    let mut tenants_in = vec![0; terms.len()];
    let processes = processes(spec);
    processes.iter().for_each(|&process| tenants_in[process as usize] += 1);
    for ((tenant, terms), process) in spec.tenants.iter().zip(terms).zip(processes) {
        let is_alone = tenants_in[process as usize] == 1;
        if is_alone && tenant.sms == Sms::All && tenant.cut != Cut::Blocks {
            terms.pieces.clear();
        }
    }
}
