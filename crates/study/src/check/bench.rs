//! Times single commands on an idle simulated card, for what a tenant's terms do not say.

use cotenant_core::{
    Command, Config, Gpu, GpuError, Grant, GrantId, Ground, JobId, Nanos, Ratio, ReleaseCause, TenantId,
};
use cotenant_sim::Simulator;

use super::Member;

pub(super) struct Bench {
    gpu: Simulator,
    now: Nanos,
}

impl Bench {
    /// `gpu` must be prepared.
    pub fn new(gpu: Simulator) -> Self {
        Self { gpu, now: Nanos::ZERO }
    }

    fn time(&mut self, command: Command) -> Result<Nanos, GpuError> {
        self.gpu.submit(&command)?;
        let before = std::mem::replace(&mut self.now, self.gpu.wait(Nanos::MAX / 2, &mut Vec::new())?);
        Ok(self.now - before)
    }

    /// The time of every load, beyond the tenants' own load times, and of the releases of those that leave.
    pub fn driver_time(
        &mut self,
        members: &[Member],
        leaves: impl Fn(&Member) -> bool,
    ) -> Result<Nanos, GpuError> {
        let mut total = Nanos::ZERO;
        for member in members {
            let (tenant, vram) = (TenantId(member.index as u32), &member.terms.vram);
            total += self.time(Command::Load { tenant, bytes: vram.bytes })? - vram.load_time;
            let release = self.time(Command::Release { tenant, cause: ReleaseCause::Left })?;
            total += if leaves(member) { release } else { Nanos::ZERO };
        }
        Ok(total)
    }

    /// How much longer a slice can take than its share of the kernel, as a few blocks fill the SMs less well than all.
    pub fn cost_of_cutting(&mut self, member: &Member, config: &Config) -> Result<Ratio, GpuError> {
        let (tenant, mut first, mut worst) = (TenantId(member.index as u32), 0, Ratio::ONE);
        for run in &member.terms.pieces {
            let count = (config.slice / 2 / run.estimate.0).0.clamp(1, run.count);
            let (span, ground) = (run.estimate * count, Ground::Spare);
            let pieces = first..first + count;
            let grant =
                Grant { id: GrantId(first), tenant, job: JobId(0), pieces, span, size: Ratio::ONE, ground };
            let excess = self.time(Command::Run(grant))? - span - config.handover;
            let slice = span.max(config.slice / 2);
            worst = worst.max(Ratio::of(slice + excess, slice));
            first += run.count;
        }
        Ok(worst)
    }
}
