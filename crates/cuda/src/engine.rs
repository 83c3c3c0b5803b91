//! Runs the tenants of one process. No call here waits for the card, except the last.

use std::sync::Arc;

use cotenant_core::{Bytes, Command, Event, GpuError, Nanos, ReleaseCause, TenantId};

use crate::clock::Patience;
use crate::driver::DriverError;
use crate::hardware::Hardware;
use crate::lane::Lane;
use crate::residency::{Change, Residency};

/// How often a card that shows no progress is weighed against the work that it has.
const CHECK_EVERY: Nanos = Nanos::millis(50);

/// The lanes of one process, and their memory.
pub struct Engine {
    hardware: Arc<Hardware>,
    /// In the order of their tenants.
    lanes: Vec<Lane>,
    residency: Residency,
    /// When the card last got further or had nothing to do.
    progressed: Nanos,
    checked: Nanos,
    sluggish: bool,
}

impl Engine {
    pub fn new(hardware: &Arc<Hardware>, lanes: Vec<Lane>) -> Result<Self, GpuError> {
        let (hardware, residency) = (hardware.clone(), Residency::new(&hardware.device)?);
        Ok(Self {
            hardware,
            lanes,
            residency,
            progressed: Nanos::ZERO,
            checked: Nanos::ZERO,
            sluggish: false,
        })
    }

    /// Takes a command for one of its tenants. An idle stream gets its first launch at once.
    pub fn submit(&mut self, command: &Command, now: Nanos) -> Result<(), GpuError> {
        let Some(tenant) = addressee(command) else { return Ok(()) };
        if let Some((by, bytes)) = swap_for(command) {
            self.residency.room_is_made(by, bytes);
        }
        let Ok(index) = self.lanes.binary_search_by_key(&tenant, Lane::id) else { return Ok(()) };
        if self.lanes.iter().all(Lane::is_idle) {
            self.progressed = now;
        }
        let lane = &mut self.lanes[index];
        match *command {
            Command::Run(ref grant) => {
                let was_idle = lane.is_idle();
                lane.accept(grant, now);
                if was_idle && lane.claim(now).is_some() {
                    lane.issue(now)?;
                }
            }
            Command::Load { bytes, .. } => {
                self.residency.request(tenant, Change::Load { bytes, given: now }, &lane.plan.setup);
            }
            Command::Release { bytes, .. } => {
                let change = Change::Release { bytes, after_grants: lane.grants() };
                self.residency.request(tenant, change, &lane.plan.setup)
            }
            Command::Note { .. } => {}
        }
        Ok(())
    }

    /// Appends what has happened.
    pub fn poll(&mut self, now: Nanos, events: &mut Vec<Event>) -> Result<(), GpuError> {
        for lane in &mut self.lanes {
            let before = events.len();
            if lane.poll(events)? {
                (self.progressed, self.sluggish) = (now, false);
                self.residency.grants_ended(lane.id(), events.len() - before);
            }
        }
        self.residency.poll(now, events)?;
        if now - self.progressed.max(self.checked) >= CHECK_EVERY {
            self.check(now)?;
        }
        Ok(())
    }

    /// Makes at most one launch, and says whether it did.
    pub fn pump(&mut self, now: Nanos) -> Result<bool, GpuError> {
        let claims = self.lanes.iter_mut().filter_map(|lane| Some((lane.claim(now)?, lane)));
        let Some((_, lane)) = claims.min_by(|a, b| a.0.cmp(&b.0)) else { return Ok(false) };
        lane.issue(now)?;
        Ok(true)
    }

    /// Whether nothing needs prompt polling: nothing is under way, or the card is long overdue.
    pub fn can_rest(&self) -> bool {
        self.sluggish || self.residency.is_idle() && self.lanes.iter().all(Lane::is_idle)
    }

    fn in_flight(&self) -> Option<Nanos> {
        self.lanes.iter().filter_map(Lane::in_flight).reduce(|a, b| a + b)
    }

    fn check(&mut self, now: Nanos) -> Result<(), DriverError> {
        self.checked = now;
        let Some(patience) = self.in_flight().map(Patience::with) else {
            self.progressed = now;
            return Ok(());
        };
        let waited = now - self.progressed;
        self.sluggish = patience.is_thin(waited);
        if patience.is_spent(waited) {
            self.hardware.device.give_up();
            return Err(DriverError::Hung(waited));
        }
        Ok(())
    }

    fn drain(&self) -> Result<(), DriverError> {
        let on_card = self.in_flight().unwrap_or_default();
        self.lanes.iter().try_for_each(|lane| lane.drain(on_card))
    }

    /// Lets what was launched end and checks it. Returns the SMs that each tenant ran on.
    pub fn finish(mut self) -> Result<Vec<(TenantId, Vec<u32>)>, GpuError> {
        self.drain()?;
        self.lanes.iter_mut().map(|lane| Ok((lane.id(), lane.audit()?))).collect()
    }
}

impl Drop for Engine {
    /// Freeing memory would wait for the card without a time limit, so this waits first, with one.
    fn drop(&mut self) {
        if !self.hardware.device.is_wedged() {
            self.drain().ok();
        }
    }
}

/// The tenant for which a command swaps memory out, and how much. Its process must hear of that too.
pub fn swap_for(command: &Command) -> Option<(TenantId, Bytes)> {
    match *command {
        Command::Release { cause: ReleaseCause::EvictedFor(by), bytes: Some(bytes), .. } => Some((by, bytes)),
        _ => None,
    }
}

/// The tenant that a command asks something for.
pub fn addressee(command: &Command) -> Option<TenantId> {
    match *command {
        Command::Run(ref grant) => Some(grant.tenant),
        Command::Load { tenant, .. } | Command::Release { tenant, .. } => Some(tenant),
        Command::Note { .. } => None,
    }
}
