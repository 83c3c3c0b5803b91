//! The verbs that checks are written in.

use std::ops::Range;
use std::path::Path;

use cotenant_core::{
    Action, Bytes, Card, Command, Cut, Demand, Event, Findings, Gpu, GpuError, Grant, GrantId, Ground, JobId,
    Kernel, Math, Nanos, Op, PieceRun, Ratio, Setup, Sms, SplitMode, TenantId, TenantSetup, Workload,
};
use cotenant_report::{AtomicFile, LogWriter, Results, Tally};
use cotenant_scenario::{Document, Folder, Profile};

use crate::run::Run;

/// A backend under test.
pub trait Subject {
    /// Its name in results and logs.
    fn backend(&self) -> &'static str;

    /// The card's limits and splits, which say what it should be able to run.
    fn layout(&self) -> &Profile;

    /// The card, ready to be prepared.
    fn fresh(&mut self) -> &mut dyn Gpu;

    /// Whether tenants of separate processes can be programs behind gates.
    fn runs_programs(&self) -> bool {
        false
    }

    /// Switches to CUDA 12.4's way of making partitions, or back. Says whether there is such a choice.
    fn act_as_cuda_12_4(&mut self, _on: bool) -> bool {
        false
    }
}

/// Why a check did not pass.
pub(super) enum Stop {
    Failed(String),
    Skipped(&'static str),
}

impl From<GpuError> for Stop {
    fn from(error: GpuError) -> Self {
        Self::Failed(error.to_string())
    }
}

/// What a check saw, if it passed.
pub(super) type Seen = Result<String, Stop>;

/// A group of checks, by name.
pub(super) type Checks = &'static [(&'static str, fn(&mut Rig) -> Seen)];

/// Fails the check, with a formatted reason, unless the condition holds.
macro_rules! ensure {
    ($holds:expr, $($reason:tt)*) => {
        match $holds {
            true => {}
            false => return Err($crate::selftest::Stop::Failed(format!($($reason)*))),
        }
    };
}
pub(super) use ensure;

pub struct Rig<'a> {
    pub subject: &'a mut dyn Subject,
    pub folder: Option<&'a Path>,
}

/// A prepared card, driven by hand.
pub struct Session<'a> {
    pub gpu: &'a mut dyn Gpu,
    pub card: Card,
    pub now: Nanos,
    grants: u64,
}

impl Rig<'_> {
    pub fn start(&mut self, tenants: Vec<TenantSetup>) -> Result<Session<'_>, GpuError> {
        self.start_split(tenants, SplitMode::default())
    }

    pub fn start_split(
        &mut self,
        tenants: Vec<TenantSetup>,
        split: SplitMode,
    ) -> Result<Session<'_>, GpuError> {
        let gpu = self.subject.fresh();
        let card = gpu.prepare(&Setup { tenants, split, mps: false })?;
        Ok(Session { gpu, card, now: Nanos::ZERO, grants: 0 })
    }

    /// Runs a scenario under the scheduler, and keeps its results as `name.json` and its log as `name.log.gz`.
    pub fn scenario(&mut self, name: &str, text: &str) -> Result<Results, Stop> {
        let failed = |error: &dyn std::fmt::Display| Stop::Failed(format!("{name}: {error}"));
        let spec = Document::parse(text, name, Folder::Disk(Default::default()))
            .and_then(|document| document.validate_for_any_card());
        let spec = spec.map_err(|error| failed(&error))?;
        let (backend, gpu) = (self.subject.backend(), self.subject.fresh());
        let run = Run::prepare(&spec, backend, gpu)?;
        let log =
            self.folder.map(|folder| LogWriter::create(folder.join(format!("{name}.log.gz")), run.header()));
        let mut observers = (Tally::new(run.header()), log.transpose().map_err(|error| failed(&error))?);
        let ending = run.drive(gpu, &mut observers)?;
        let results = observers.0.finish(&ending);
        if let Some((folder, log)) = self.folder.zip(observers.1) {
            let kept = AtomicFile::write(folder.join(format!("{name}.json")), results.to_json().as_bytes());
            kept.and(log.finish(Some(&ending))).map_err(|error| failed(&error))?;
        }
        Ok(results)
    }
}

impl Session<'_> {
    /// The tenant's job as one piece.
    pub fn job(&self, tenant: u32) -> PieceRun {
        PieceRun::joined(&self.card.tenants[tenant as usize].pieces)
    }

    pub fn pieces(&self, tenant: u32) -> u64 {
        self.card.tenants[tenant as usize].pieces.iter().map(|run| run.count).sum()
    }

    pub fn grant(&mut self, tenant: u32, pieces: Range<u64>, size: Ratio) -> Result<GrantId, GpuError> {
        let (id, tenant) = (GrantId(self.grants), TenantId(tenant));
        self.grants += 1;
        let grant = Grant {
            id,
            tenant,
            job: JobId(0),
            pieces,
            span: Nanos::ZERO,
            sms: None,
            size,
            ground: Ground::Unscheduled,
        };
        self.gpu.submit(&Command::Run(grant)).map(|()| id)
    }

    /// Grants a whole job, so many pieces at a time, and returns the grants.
    pub fn grant_job(&mut self, tenant: u32, each: u64) -> Result<Vec<GrantId>, GpuError> {
        let all = self.pieces(tenant);
        let starts = (0..all).step_by(each.min(all) as usize);
        starts
            .map(|start| self.grant(tenant, start..all.min(start.saturating_add(each)), Ratio::ONE))
            .collect()
    }

    /// Brings `now` up to date. Nothing may have happened.
    pub fn sync(&mut self) -> Result<Nanos, Stop> {
        let mut events = Vec::new();
        self.now = self.gpu.wait(self.now, &mut events)?;
        ensure!(events.is_empty(), "nothing was due, but there came {events:?}");
        Ok(self.now)
    }

    /// The next events, each with the time at which it was seen. There must be just so many.
    pub fn events(&mut self, count: usize) -> Result<Vec<(Nanos, Event)>, Stop> {
        let (until, mut seen) = (self.now + Nanos::seconds(60), Vec::new());
        while seen.len() < count {
            let mut events = Vec::new();
            let now = self.gpu.wait(until, &mut events)?;
            ensure!(now >= self.now, "the clock went back from {} to {now}", self.now);
            ensure!(!events.is_empty(), "only {} of {count} events had come by {now}", seen.len());
            self.now = now;
            seen.extend(events.into_iter().map(|event| (now, event)));
        }
        ensure!(seen.len() == count, "{count} events were due, but there came {seen:?}");
        Ok(seen)
    }

    /// Waits for these grants, which must end in this order.
    pub fn await_grants(&mut self, grants: &[GrantId]) -> Result<(), Stop> {
        for ((_, event), due) in self.events(grants.len())?.iter().zip(grants) {
            ensure!(
                matches!(event, Event::Finished { grant, .. } if grant == due),
                "{due:?} was due, not {event:?}"
            );
        }
        Ok(())
    }

    /// Runs a whole job alone, in grants of so many pieces, and returns its time.
    pub fn time_job(&mut self, tenant: u32, each: u64) -> Result<Nanos, Stop> {
        let (start, grants) = (self.sync()?, self.grant_job(tenant, each)?);
        self.await_grants(&grants)?;
        Ok(self.now - start)
    }

    /// The median of five such times.
    pub fn median_job(&mut self, tenant: u32, each: u64) -> Result<Nanos, Stop> {
        let mut times = (0..5).map(|_| self.time_job(tenant, each)).collect::<Result<Vec<_>, _>>()?;
        times.sort_unstable();
        Ok(times[2])
    }

    /// Gives a command and returns its answer.
    pub fn ask(&mut self, command: Command) -> Result<Event, Stop> {
        self.gpu.submit(&command)?;
        Ok(self.events(1)?.remove(0).1)
    }

    pub fn finish(self) -> Result<Findings, GpuError> {
        self.gpu.finish()
    }
}

/// A tenant on the whole card whose job is these actions, each so many times.
pub fn tenant(name: &str, actions: impl IntoIterator<Item = (Action, u32)>) -> TenantSetup {
    let ops = actions
        .into_iter()
        .map(|(action, repeat)| Op { action, repeat, host_gap: Nanos::ZERO, sync: None })
        .collect();
    TenantSetup {
        name: name.into(),
        work: Workload { ops, traced_on: None },
        cut: Cut::Kernels,
        sms: Sms::All,
        process: 0,
        stream_priority: 0,
        load_time: Nanos::ZERO,
        swap_time_per_gib: Nanos::ZERO,
    }
}

/// A tenant whose job is so many waves of arithmetic.
pub fn waves(name: &str, each: Nanos, count: u32) -> TenantSetup {
    tenant(name, [(Action::Wave { solo: each, memory: Ratio::ZERO }, count)])
}

pub fn counted(blocks: u32, flops: f64, math: Math, bytes: Bytes) -> Kernel {
    Kernel::plain(blocks, 256, Demand::Counted { flops, math, bytes, working_set: None })
}

pub fn once(kernel: Kernel) -> (Action, u32) {
    (Action::Kernel(kernel), 1)
}

/// `part` over `whole`.
pub fn ratio(part: Nanos, whole: Nanos) -> f64 {
    part.0 as f64 / whole.0 as f64
}
