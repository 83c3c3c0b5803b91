//! Times single commands on an idle simulated card, for what a tenant's terms do not say.

use std::ops::Range;

use cotenant_core::analysis::Shape;
use cotenant_core::{
    Command, Config, Gpu, GpuError, Grant, GrantId, Ground, JobId, Nanos, Ratio, ReleaseCause, TenantId,
};
use cotenant_sim::Simulator;

use super::member::Member;

/// The part of long host gaps that is allowed for beyond what they are timed to cost.
const BARE_GAPS: Ratio = Ratio::percent(30);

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
            let release = self.time(Command::Release { tenant, cause: ReleaseCause::Left, bytes: None })?;
            total += if leaves(member) { release } else { Nanos::ZERO };
        }
        Ok(total)
    }

    /// How much longer than `span` these pieces take as a grant of their own.
    fn excess(
        &mut self,
        member: &Member,
        pieces: Range<u64>,
        span: Nanos,
        config: &Config,
    ) -> Result<Nanos, GpuError> {
        let (id, tenant) = (GrantId(pieces.start), TenantId(member.index as u32));
        let grant = Grant {
            id,
            tenant,
            job: JobId(0),
            pieces,
            span,
            sms: None,
            size: Ratio::ONE,
            ground: Ground::Spare,
        };
        Ok(self.time(Command::Run(grant))? - span - config.handover)
    }

    /// How much longer a slice can take than its share of the kernel, as a few blocks fill the SMs less well than all.
    pub fn cost_of_cutting(&mut self, member: &Member, config: &Config) -> Result<Ratio, GpuError> {
        let (mut first, mut worst) = (0, Ratio::ONE);
        for run in &member.terms.pieces {
            let count = (config.slice / 2 / run.estimate.0).0.clamp(1, run.count);
            let span = run.estimate * count;
            let excess = self.excess(member, first..first + count, span, config)?;
            let slice = span.max(config.slice / 2);
            worst = worst.max(Ratio::of(slice + excess, slice));
            first += run.count;
        }
        Ok(worst)
    }

    /// How much longer a job can take in slices, as the host cannot work ahead on one that it has not been granted.
    /// What slice after slice loses counts for the whole job, since the scheduler comes to expect it of every piece.
    pub fn cost_of_gaps(&mut self, member: &Member, config: &Config) -> Result<Ratio, GpuError> {
        let (runs, least) = (&member.terms.pieces, config.slice / 2);
        let (mut lost, mut learned) = (Nanos::ZERO, Ratio::ONE);
        // The slice that short runs are being gathered into.
        let (mut slice, mut span) = (0..0, Nanos::ZERO);
        for (index, run) in runs.iter().enumerate() {
            let count = (least / run.estimate.0).0.max(1);
            let slices = run.count / count;
            if slices > 1 {
                let (first, span) = (slice.end, run.estimate * count);
                let excess = self.excess(member, first..first + count, span, config)?;
                lost += excess * slices;
                learned = learned.max(Ratio::of(span + excess, span));
            } else {
                slice.end += run.count;
                span += run.estimate * run.count;
            }
            if slices > 1 || span >= least || index + 1 == runs.len() {
                let next = slice.end + if slices > 1 { run.count } else { 0 };
                if !slice.is_empty() {
                    lost += self.excess(member, slice, span, config)?;
                }
                (slice, span) = (next..next, Nanos::ZERO);
            }
        }
        // Where slices end is not known here, and a gap as long as one can be left bare by it.
        let long = member.written.work.ops.iter().filter(|op| op.host_gap >= config.slice);
        lost += long.map(|op| op.host_gap * u64::from(op.repeat)).sum::<Nanos>() * BARE_GAPS;
        let job = Shape::of(runs).job;
        Ok(learned.max(Ratio::of(job + lost, job)))
    }
}
