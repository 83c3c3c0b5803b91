//! Language models' servers, between the scheduler and any card.
//!
//! The scheduler sees a server's steps as jobs of varying size, as it would those of a real one. The card has two
//! operations for it, one bound by bandwidth and one by arithmetic, and each grant is turned into pieces of one of them.

mod batch;
mod server;

use std::collections::BTreeMap;

use cotenant_core::{
    Action, Card, Command, Cut, Event, Findings, Gpu, GpuError, Nanos, Note, Op, PieceRun, Queue, Ratio,
    Rhythm, Setup, TenantId, Terms,
};
use cotenant_scenario::{Llm, Spec, TenantSpec};

use self::server::Server;

/// A card with the scenario's servers in front of it.
pub(super) struct Served<'a, G: ?Sized> {
    gpu: &'a mut G,
    servers: BTreeMap<TenantId, Server>,
}

impl<'a, G: Gpu + ?Sized> Served<'a, G> {
    pub fn new(spec: &Spec, gpu: &'a mut G) -> Self {
        let server = |index: usize| Some((TenantId(index as u32), Server::new(spec, index)?));
        Self { gpu, servers: (0..spec.tenants.len()).filter_map(server).collect() }
    }
}

impl<G: Gpu + ?Sized> Gpu for Served<'_, G> {
    fn prepare(&mut self, setup: &Setup) -> Result<Card, GpuError> {
        self.gpu.prepare(setup)
    }

    fn hear(&mut self, event: &Event) {
        if let Event::Joined { tenant } = event {
            self.servers.get_mut(tenant).into_iter().for_each(Server::open);
        }
        self.gpu.hear(event);
    }

    fn submit(&mut self, command: &Command) -> Result<(), GpuError> {
        match (command, self.servers.get_mut(&command.tenant())) {
            (Command::Run(grant), Some(server)) => {
                return self.gpu.submit(&Command::Run(server.translate(grant)));
            }
            (&Command::Note { note: Note::Dropped { cause, .. }, .. }, Some(server)) => {
                server.step_dropped(cause)
            }
            _ => {}
        }
        self.gpu.submit(command)
    }

    /// A step's end and the next step reach the scheduler together, so a busy server never seems idle.
    fn wait(&mut self, until: Nanos, events: &mut Vec<Event>) -> Result<Nanos, GpuError> {
        let (wake, seen) =
            (self.servers.values_mut().map(Server::next_wake).fold(until, Nanos::min), events.len());
        let now = self.gpu.wait(wake, events)?;
        for event in &events[seen..] {
            if let Event::Finished { tenant, grant, .. } | Event::GrantFailed { tenant, grant } = event
                && let Some(server) = self.servers.get_mut(tenant)
            {
                server.grant_ended(*grant, matches!(event, Event::GrantFailed { .. }), now);
            }
        }
        let seen = events.len();
        for server in self.servers.values_mut() {
            if server.next_wake() <= now {
                server.advance(now, events);
            }
        }
        events[seen..].iter().for_each(|event| self.gpu.hear(event));
        Ok(now)
    }

    fn is_closed(&self) -> bool {
        self.gpu.is_closed()
    }

    fn finish(&mut self) -> Result<Findings, GpuError> {
        self.gpu.finish()
    }
}

/// Gives each language model's `terms` the pieces of a whole request, and returns its terms for a step.
pub(super) fn describe(spec: &Spec, terms: &mut [Terms]) -> Vec<(usize, Terms)> {
    let server = |(index, (tenant, terms)): (usize, (&TenantSpec, &mut Terms))| {
        let llm = tenant.llm.as_ref()?;
        let steps = std::mem::take(&mut terms.pieces);
        terms.pieces = request_pieces(tenant, llm, &steps);
        Some((index, step_terms(tenant, llm, &steps, terms)))
    };
    spec.tenants.iter().zip(terms).enumerate().filter_map(server).collect()
}

/// The pieces of the tenant's `work`, given those that the card has timed for the `llm`'s steps.
fn request_pieces(tenant: &TenantSpec, llm: &Llm, steps: &[PieceRun]) -> Vec<PieceRun> {
    let plain = llm.steps().ops;
    let run = |op: &Op| {
        let (solo, memory) = wave(op)?;
        let kind = usize::from(memory != wave(&plain[0])?.1);
        let (run, size) = (*steps.get(kind).or(steps.first())?, Ratio::of(solo, wave(&plain[kind])?.0));
        let parts = if tenant.cut == Cut::Never { u64::from(llm.kernels()) } else { 1 };
        let (estimate, worth) = (run.estimate * size * parts, run.worth * size * parts);
        Some(PieceRun { count: u64::from(op.repeat) / parts, estimate, worth, ..run })
    };
    tenant.work.ops.iter().filter_map(run).collect()
}

fn wave(op: &Op) -> Option<(Nanos, Ratio)> {
    if let Action::Wave { solo, memory } = op.action { Some((solo, memory)) } else { None }
}

/// `terms` for a whole request as those for a step, which the card has timed as the first of `steps`.
fn step_terms(tenant: &TenantSpec, llm: &Llm, steps: &[PieceRun], terms: &Terms) -> Terms {
    let step: Vec<_> =
        steps.iter().take(1).map(|&run| PieceRun { count: llm.kernels().into(), ..run }).collect();
    let (whole, request) = (PieceRun::joined(&step), PieceRun::joined(&terms.pieces));
    let (requests, gap) = match terms.rhythm {
        Rhythm::Bounded { burst, gap, largest } => {
            (request.estimate * largest * u64::from(burst), gap / largest)
        }
        Rhythm::Periodic { period: gap, .. } | Rhythm::Random { gap } => (request.estimate, gap),
        Rhythm::Backlogged => (request.estimate, Nanos::ZERO),
    };
    // As if all the work that the requests bring came in the longest steps.
    let (batch, prompt) = (u64::from(llm.max_batch), llm.prompt_tokens.longest());
    let longest = llm.pass((prompt * batch).min(llm.prompt_chunk.into()), batch - 1).solo;
    let largest = Ratio::of(longest, llm.pass(0, 1).solo).max(Ratio::ONE);
    let longest = (whole.estimate * largest).max(Nanos(1));
    let burst = requests.0.div_ceil(longest.0).try_into().unwrap_or(u32::MAX);
    Terms {
        rhythm: Rhythm::Bounded {
            burst,
            gap: longest * Ratio::of(gap, request.estimate).max(Ratio::ONE),
            largest,
        },
        queue: Queue::default(),
        pieces: if tenant.cut == Cut::Never { vec![whole] } else { step },
        ..terms.clone()
    }
}
