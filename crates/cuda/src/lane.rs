//! One tenant's stream: its grants go in a launch at a time, and their ends are seen by polling markers.

use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::Arc;

use cotenant_core::{Bytes, Event, GpuError, Grant, GrantId, Ground, Launch, Losses, Nanos, TenantId};

use crate::draft::Task;
use crate::driver::{DriverError, Marker, Stream};
use crate::hardware::Hardware;
use crate::link::{Link, longest_copy};
use crate::plan::Plan;
use crate::workspace::{Loaded, Portion, Workspace};

/// The most calls that may be queued and not seen done. Past about a thousand the driver blocks the caller.
const AHEAD: u32 = 192;
/// A long grant is marked this often, so that the host sees room for more.
const MARK_EVERY: u32 = 32;

/// A grant with launches still to make.
struct Waiting {
    id: GrantId,
    launches: VecDeque<Launch>,
    size: f64,
    foreground: bool,
    given: Nanos,
    starts_job: bool,
    /// How much of the copy at the front has been queued.
    copied: Bytes,
    failed: bool,
}

impl Waiting {
    /// The operation that its next launch begins, unless that goes on with one.
    fn next_op(&self) -> Option<usize> {
        let starts = |launch: &&Launch| {
            self.copied.is_zero() && launch.blocks.as_ref().is_none_or(|blocks| blocks.start == 0)
        };
        self.launches.front().filter(starts).map(|launch| launch.op)
    }
}

/// A marker that the card has yet to be seen to reach.
struct Mark {
    marker: Marker,
    /// The calls since the previous mark, itself included.
    calls: u32,
    /// The estimated time of the work since the previous mark.
    work: Nanos,
    /// The grant that it ends, and whether that failed.
    ends: Option<(GrantId, bool)>,
}

/// A tenant's stream and what is on it.
pub struct Lane {
    pub plan: Plan,
    kernels: Vec<Loaded>,
    stream: Stream,
    workspace: Workspace,
    /// To the card, and to the host.
    links: [Option<Link>; 2],
    spare_markers: Vec<Marker>,
    waiting: VecDeque<Waiting>,
    marks: VecDeque<Mark>,
    /// Calls not yet seen done, and those of them after the last mark.
    ahead: u32,
    unmarked_calls: u32,
    unmarked_work: Nanos,
    last_issued: Nanos,
    /// When a wait for the card that the next launch follows was seen to end.
    synced: Cell<Option<Nanos>>,
    /// When the stream would run dry if it had the card to itself.
    dry_at: Nanos,
}

impl Lane {
    pub fn new(
        hardware: &Arc<Hardware>,
        plan: Plan,
        stream: Stream,
        workspace: Workspace,
    ) -> Result<Self, DriverError> {
        let link = |to_host| {
            let longest = longest_copy(plan.tasks.iter().map(|(task, _)| task), to_host);
            longest.map(|longest| Link::new(hardware, longest, to_host)).transpose()
        };
        let lane = Self {
            kernels: plan
                .recipes
                .iter()
                .map(|recipe| Loaded::new(hardware, *recipe))
                .collect::<Result<_, _>>()?,
            workspace,
            links: [link(false)?, link(true)?],
            spare_markers: (0..8).map(|_| stream.marker()).collect::<Result<_, _>>()?,
            plan,
            stream,
            waiting: VecDeque::new(),
            marks: VecDeque::new(),
            ahead: 0,
            unmarked_calls: 0,
            unmarked_work: Nanos::ZERO,
            last_issued: Nanos::ZERO,
            synced: Cell::new(None),
            dry_at: Nanos::ZERO,
        };
        lane.rehearse()
    }

    /// The first launch of a kernel in a context, and on a stream, takes far longer than the rest.
    fn rehearse(mut self) -> Result<Self, DriverError> {
        let mut rehearsed: Vec<&Loaded> = Vec::new();
        for kernel in &self.kernels {
            if !rehearsed.iter().any(|other| Arc::ptr_eq(&other.function, &kernel.function)) {
                let first = Portion { blocks: Some(0..kernel.recipe.geometry.cluster), size: 0.0, stamp: 0 };
                self.workspace.launch(&self.stream, kernel, first)?;
                rehearsed.push(kernel);
            }
        }
        self.spare_markers.iter().try_for_each(|marker| self.stream.mark(marker))?;
        self.stream.drain(Nanos::millis(1))?;
        self.workspace.clear()?;
        Ok(self)
    }

    pub fn id(&self) -> TenantId {
        self.plan.id
    }

    pub fn accept(&mut self, grant: &Grant, now: Nanos) {
        self.waiting.push_back(Waiting {
            id: grant.id,
            launches: self.plan.map.launches(grant.pieces.clone()).collect(),
            size: grant.size.as_f64(),
            foreground: grant.ground == Ground::Deadline,
            given: now,
            starts_job: grant.pieces.start == 0,
            copied: Bytes::ZERO,
            failed: false,
        });
    }

    /// Grants given and not yet reported.
    pub fn grants(&self) -> usize {
        self.waiting.len() + self.marks.iter().filter(|mark| mark.ends.is_some()).count()
    }

    pub fn is_idle(&self) -> bool {
        self.waiting.is_empty() && self.marks.is_empty()
    }

    /// The estimated time of what is on the card, if anything is.
    pub fn in_flight(&self) -> Option<Nanos> {
        (!self.marks.is_empty())
            .then(|| self.marks.iter().map(|mark| mark.work).sum::<Nanos>() + self.unmarked_work)
    }

    /// Its place in line if it can issue something now; the least goes first. Streams about to run
    /// dry come before those with work in hand, and among them the most urgent.
    pub fn claim(&self, now: Nanos) -> Option<impl Ord + use<>> {
        const SOON: Nanos = Nanos::micros(30);
        let grant = self.waiting.front().filter(|_| self.ahead < AHEAD)?;
        let (op, mut from) = (grant.next_op(), self.last_issued);
        if let Some(before) = self.sync_of(grant) {
            let seen = self.synced.get().or(self.marks.is_empty().then_some(now))?;
            self.synced.set(Some(seen));
            from = seen.max(from + before);
        }
        let gap = op.map(|op| self.plan.setup.work.ops[op].host_gap).unwrap_or_default();
        let hidden = op.filter(|_| !grant.starts_job).map(|op| self.plan.hidden_gaps[op]).unwrap_or_default();
        let due = from.max(grant.given - hidden) + gap;
        let urgency = std::cmp::Reverse((grant.foreground, self.plan.setup.stream_priority));
        (due <= now).then_some((self.dry_at.max(now + SOON), urgency, self.last_issued))
    }

    fn sync_of(&self, grant: &Waiting) -> Option<Nanos> {
        self.plan.setup.work.ops[grant.next_op()?].sync
    }

    /// Makes the next launch, and marks the end of its grant.
    pub fn issue(&mut self, now: Nanos) -> Result<(), DriverError> {
        let Some(mut grant) = self.waiting.pop_front() else { return Ok(()) };
        match self.launch(&mut grant) {
            Ok(work) => {
                self.unmarked_work += work;
                self.dry_at = self.dry_at.max(now) + work;
            }
            Err(error) if error.is_passing() => (grant.launches, grant.failed) = (VecDeque::new(), true),
            Err(error) => return Err(error),
        }
        self.ahead += 1;
        self.unmarked_calls += 1;
        self.last_issued = now;
        self.synced.set(None);
        if grant.launches.is_empty() {
            return self.mark(Some((grant.id, grant.failed)));
        }
        let is_waited_for = self.sync_of(&grant).is_some();
        self.waiting.push_front(grant);
        if is_waited_for || self.unmarked_calls >= MARK_EVERY { self.mark(None) } else { Ok(()) }
    }

    /// Returns the estimated time of what it queued.
    fn launch(&mut self, grant: &mut Waiting) -> Result<Nanos, DriverError> {
        let Some(launch) = grant.launches.front_mut() else { return Ok(Nanos::ZERO) };
        let (task, time) = self.plan.tasks[launch.op];
        let share = match task {
            Task::Kernel(position) => {
                let kernel = &self.kernels[position];
                let all = kernel.recipe.geometry.blocks;
                let portion = Portion { blocks: launch.blocks.clone(), size: grant.size, stamp: 0 };
                self.workspace.launch(&self.stream, kernel, portion)?;
                grant.size * launch.blocks.as_ref().map_or(1.0, |blocks| blocks.len() as f64 / f64::from(all))
            }
            Task::Copy { bytes, to_host } => {
                let link =
                    self.links[usize::from(to_host)].as_mut().expect("each direction in use has a link");
                let chunk = link.copy(&self.stream, bytes - grant.copied)?;
                grant.copied = if grant.copied + chunk < bytes { grant.copied + chunk } else { Bytes::ZERO };
                chunk.0 as f64 / bytes.0.max(1) as f64
            }
        };
        if grant.copied.is_zero() {
            launch.repeat = launch.repeat.saturating_sub(1);
            if launch.repeat == 0 {
                grant.launches.pop_front();
            }
        }
        Ok(Nanos((time.0 as f64 * share) as u64))
    }

    fn mark(&mut self, ends: Option<(GrantId, bool)>) -> Result<(), DriverError> {
        let marker = self.spare_markers.pop().map_or_else(|| self.stream.marker(), Ok)?;
        self.stream.mark(&marker)?;
        self.ahead += 1;
        let (calls, work) =
            (std::mem::take(&mut self.unmarked_calls) + 1, std::mem::take(&mut self.unmarked_work));
        self.marks.push_back(Mark { marker, calls, work, ends });
        Ok(())
    }

    /// Reports the grants that have ended, and says whether the card got any further.
    pub fn poll(&mut self, events: &mut Vec<Event>) -> Result<bool, DriverError> {
        let (tenant, before) = (self.id(), self.ahead);
        while self.marks.front().map_or(Ok(false), |mark| mark.marker.is_reached())? {
            let Some(Mark { marker, calls, ends, .. }) = self.marks.pop_front() else { break };
            events.extend(ends.map(|(grant, failed)| match failed {
                false => Event::Finished { tenant, grant, worth: None, losses: Losses::default() },
                true => Event::GrantFailed { tenant, grant },
            }));
            self.ahead -= calls;
            self.spare_markers.push(marker);
        }
        Ok(self.ahead < before)
    }

    /// Waits for what was launched; `on_card` is the estimated time of all lanes' work.
    pub fn drain(&self, on_card: Nanos) -> Result<(), DriverError> {
        self.stream.drain(on_card + self.unmarked_work)
    }

    /// Checks the output, once drained, and returns the SMs that its blocks ran on.
    pub fn audit(&mut self) -> Result<Vec<u32>, GpuError> {
        let name = &self.plan.setup.name;
        self.links.iter().flatten().try_for_each(|link| link.audit(name))?;
        self.workspace.audit(name)
    }
}
