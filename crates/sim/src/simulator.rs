//! The simulated card, behind the same trait as a real one.

use std::sync::Arc;

use cotenant_core::{Card, Command, Event, Findings, Gpu, GpuError, Nanos, Ratio, Setup, TenantId};
use cotenant_scenario::{Fault, Profile};

use crate::gated::Daemon;
use crate::memo::Memo;
use crate::preparation::Preparation;
use crate::world::World;

/// See [`Layout::spare_banks`](crate::engine::Layout::spare_banks).
const SPARE_BANKS: i32 = 4;

/// A card that behaves as its profile says. The same commands at the same times give the same events.
#[derive(Clone, Debug)]
pub struct Simulator {
    profile: Arc<Profile>,
    seed: u64,
    faults: Vec<Fault>,
    shortcuts: bool,
    spare_banks: i32,
    memo: Memo,
    world: Option<Box<World>>,
    /// Only with several processes.
    daemon: Option<Box<Daemon>>,
}

impl Simulator {
    /// A card on which `faults` happen; `seed` decides whom their chances strike.
    pub fn new(profile: Arc<Profile>, seed: u64, faults: &[Fault]) -> Self {
        Self {
            profile,
            seed,
            faults: faults.to_vec(),
            shortcuts: true,
            spare_banks: SPARE_BANKS,
            memo: Memo::default(),
            world: None,
            daemon: None,
        }
    }

    /// The same card, which shares what it works out of traced workloads with all others that have this `memo`.
    pub fn with_memo(self, memo: &Memo) -> Self {
        Self { memo: memo.clone(), ..self }
    }

    /// The same card without its shortcuts: every block is placed by itself, every SM is kept apart and
    /// no wave or launch is skipped. It is far slower, and serves to check them.
    pub fn block_by_block(self) -> Self {
        Self { shortcuts: false, ..self.unbounded() }
    }

    /// The same card with no bound on the number of different states that its SMs are in.
    pub(crate) fn unbounded(self) -> Self {
        Self { spare_banks: i32::MAX / 2, ..self }
    }

    /// The most that tenants on other SMs can multiply a job's time by, through bandwidth, power, the
    /// host's launch calls, the host link, a shared hardware queue or their processes' turns.
    ///
    /// It is exactly one if they cannot slow it, and until the card is [prepared](Gpu::prepare).
    pub fn worst_slowdown(&self, tenant: TenantId) -> Ratio {
        let world = self.world.as_ref().filter(|world| tenant.index() < world.streams.len());
        world.map_or(Ratio::ONE, |world| world.worst_slowdown(tenant.index()))
    }

    /// How much longer each tenant's job takes at the lowest clock that any of them sustains. That also reaches
    /// tenants that take turns: the clock that one leaves is the one that the next finds.
    pub fn worst_throttling(&self) -> Vec<Ratio> {
        self.world.as_deref().map(World::worst_throttling).unwrap_or_default()
    }

    #[inline]
    fn world(&mut self) -> Result<&mut World, GpuError> {
        self.world
            .as_deref_mut()
            .ok_or_else(|| GpuError::Failed("the simulator has not been prepared".into()))
    }
}

impl Gpu for Simulator {
    fn prepare(&mut self, setup: &Setup) -> Result<Card, GpuError> {
        let unsound = |error: cotenant_scenario::profile::ProfileError| GpuError::Unsupported {
            tenant: None,
            reason: format!("the profile is unsound: {}", error.message),
        };
        self.profile.validate().map_err(unsound)?;
        let preparation = Preparation {
            profile: &self.profile,
            seed: self.seed,
            faults: &self.faults,
            shortcuts: self.shortcuts,
            spare_banks: self.spare_banks,
            memo: &self.memo,
        };
        let (world, card) = preparation.prepare(setup)?;
        self.daemon = (world.clients.len() > 1).then(|| Box::new(Daemon::new(setup, card.handover)));
        self.world = Some(Box::new(world));
        Ok(card)
    }

    fn gates_programs(&self) -> bool {
        self.daemon.is_some()
    }

    #[inline]
    fn hear(&mut self, event: &Event) {
        if let (Some(daemon), Some(world)) = (&mut self.daemon, &self.world) {
            daemon.hear(event, world);
        }
    }

    #[inline]
    fn submit(&mut self, command: &Command) -> Result<(), GpuError> {
        let tenant = command.tenant();
        let gated = self.daemon.as_mut().zip(self.world.as_mut());
        if gated.is_some_and(|(daemon, world)| daemon.command(command, world))
            || matches!(command, Command::Note { .. })
        {
            return Ok(());
        }
        let world = self.world()?;
        if tenant.index() >= world.streams.len() {
            return Err(GpuError::Failed(format!(
                "a command names tenant {}, which the setup does not have",
                tenant.0
            )));
        }
        match command {
            Command::Run(grant) => world.grant(grant),
            Command::Load { bytes, .. } => world.load(tenant.index(), *bytes),
            Command::Release { cause, bytes, .. } => world.release(tenant.index(), *cause, *bytes),
            Command::Note { .. } => {}
        }
        if world.processes.len() > 1 {
            world.review_turns();
        }
        Ok(())
    }

    #[inline]
    fn wait(&mut self, until: Nanos, events: &mut Vec<Event>) -> Result<Nanos, GpuError> {
        if let (Some(daemon), Some(world)) = (&mut self.daemon, &mut self.world) {
            return Ok(daemon.wait(world, until, events));
        }
        Ok(self.world()?.wait(until, events))
    }

    fn finish(&mut self) -> Result<Findings, GpuError> {
        let world = self.world()?;
        let visited = world.streams.iter().map(|stream| {
            let on_engine = world.processes[stream.process].engine.visited(stream.slot);
            (stream.visited | on_engine).iter().map(|sm| sm as u32).collect()
        });
        Ok(Findings { sm_ids: visited.collect() })
    }
}
