//! Logs written by hand, for tests.

use cotenant_core::*;

use crate::{Checker, Results, Tally, Violation};

pub(crate) const fn ms(count: u64) -> Nanos {
    Nanos::millis(count)
}

/// A background tenant whose job is ten pieces of 1 ms.
pub(crate) fn background(name: &str) -> Terms {
    Terms {
        name: name.to_owned(),
        priority: 0,
        deadline: None,
        floor: None,
        window: ms(100),
        rhythm: Rhythm::Random { gap: ms(100) },
        queue: Queue::Fifo(2),
        pieces: vec![PieceRun { blocks: 7, ..PieceRun::timed(10, ms(1)) }],
        process: 0,
        partition: 0,
        joins: Nanos::ZERO,
        leaves: None,
        lane: 0,
        sms: SmCount(40),
        vram: VramTerms::default(),
    }
}

/// The same work with a deadline of 15 ms, unannounced.
pub(crate) fn foreground(name: &str) -> Terms {
    Terms { deadline: Some(ms(15)), ..background(name) }
}

pub(crate) fn periodic(name: &str, first: u64) -> Terms {
    Terms {
        rhythm: Rhythm::Periodic { period: ms(50), jitter: Nanos::ZERO, first: Some(ms(first)) },
        ..foreground(name)
    }
}

pub(crate) fn holding(name: &str, priority: i32, gib: u64) -> Terms {
    Terms { priority, vram: VramTerms { bytes: Bytes::gib(gib), ..VramTerms::default() }, ..background(name) }
}

/// A log on a card with 8 GiB. Tenants are numbered as they are declared, and times are in milliseconds.
#[derive(Clone)]
pub(crate) struct Script {
    pub(crate) header: Header,
    pub(crate) steps: Vec<Step>,
    terms: Vec<Terms>,
    arrivals: Vec<Vec<Nanos>>,
    flights: Vec<Grant>,
    grants: u64,
}

impl Script {
    pub(crate) fn new() -> Self {
        let (budget, timeouts) = (Bytes::gib(8), Timeouts::default());
        let vram = VramConfig {
            governed: true,
            budget,
            capacity: budget,
            contexts: Bytes::ZERO,
            max_tenants: 4,
            timeouts,
        };
        let config = Config {
            policy: Policy::Sliced,
            slice: ms(1),
            handover: Nanos::ZERO,
            turn: Config::usual_turn(),
            vram,
        };
        let (backend, device, warnings) = ("sim".to_owned(), "test card".to_owned(), Vec::new());
        let header = Header {
            scheduler_revision: REVISION,
            backend,
            device,
            sms: SmCount(40),
            seed: 1,
            config,
            warnings,
        };
        Self {
            header,
            steps: vec![Step::default()],
            terms: Vec::new(),
            arrivals: Vec::new(),
            flights: Vec::new(),
            grants: 0,
        }
    }

    /// A log in which `tenants` have joined and loaded at time zero.
    pub(crate) fn resident(tenants: impl IntoIterator<Item = Terms>) -> Self {
        let mut script = Self::new();
        for (id, terms) in (0..).zip(tenants) {
            script.join(terms).load(id).at(0).event(Event::Loaded { tenant: TenantId(id) });
        }
        script
    }

    pub(crate) fn at(&mut self, millis: u64) -> &mut Self {
        self.steps.push(Step { at: ms(millis), ..Step::default() });
        self
    }

    fn step(&mut self) -> &mut Step {
        self.steps.last_mut().unwrap()
    }

    pub(crate) fn event(&mut self, event: Event) -> &mut Self {
        self.step().events.push(event);
        self
    }

    pub(crate) fn command(&mut self, command: Command) -> &mut Self {
        self.step().commands.push(command);
        self
    }

    pub(crate) fn note(&mut self, tenant: u32, note: Note) -> &mut Self {
        self.command(Command::Note { tenant: TenantId(tenant), note })
    }

    pub(crate) fn join(&mut self, terms: Terms) -> &mut Self {
        let tenant = TenantId(self.terms.len() as u32);
        self.terms.push(terms.clone());
        self.arrivals.push(Vec::new());
        self.event(Event::Declared { tenant, terms: Box::new(terms) }).event(Event::Joined { tenant })
    }

    pub(crate) fn load(&mut self, tenant: u32) -> &mut Self {
        self.command(Command::Load {
            tenant: TenantId(tenant),
            bytes: self.terms[tenant as usize].vram.bytes,
        })
    }

    pub(crate) fn drain(&mut self, victim: u32, by: u32) -> &mut Self {
        self.note(victim, Note::Draining { by: TenantId(by) })
    }

    pub(crate) fn evict(&mut self, victim: u32, by: u32) -> &mut Self {
        self.command(Command::Release {
            tenant: TenantId(victim),
            cause: ReleaseCause::EvictedFor(TenantId(by)),
            bytes: None,
        })
    }

    pub(crate) fn arrive(&mut self, tenant: u32) -> &mut Self {
        let at = self.step().at;
        self.arrivals[tenant as usize].push(at);
        self.event(Event::Arrived { tenant: TenantId(tenant), at, size: Ratio::ONE })
    }

    /// A grant whose span is what its pieces are estimated to take.
    pub(crate) fn grant(
        &mut self,
        tenant: u32,
        job: u64,
        pieces: std::ops::Range<u64>,
        ground: Ground,
    ) -> &mut Self {
        let span = self.terms[tenant as usize].pieces[0].estimate * (pieces.end - pieces.start);
        let (id, tenant, job) = (GrantId(self.grants), TenantId(tenant), JobId(job));
        self.grants += 1;
        self.flights.push(Grant { id, tenant, job, pieces, span, sms: None, size: Ratio::ONE, ground });
        self.command(Command::Run(self.flights.last().unwrap().clone()))
    }

    /// Finishes the tenant's oldest grant.
    pub(crate) fn finish(&mut self, tenant: u32) -> &mut Self {
        self.finish_with(tenant, Losses::default())
    }

    pub(crate) fn finish_with(&mut self, tenant: u32, losses: Losses) -> &mut Self {
        let grant = self.flights.remove(self.flights.iter().position(|it| it.tenant.0 == tenant).unwrap());
        self.event(Event::Finished { tenant: grant.tenant, grant: grant.id, worth: None, losses })
    }

    pub(crate) fn complete(&mut self, tenant: u32, job: u64) -> &mut Self {
        self.note(
            tenant,
            Note::Completed { job: JobId(job), arrived: self.arrivals[tenant as usize][job as usize] },
        )
    }

    pub(crate) fn drop_job(&mut self, tenant: u32, job: u64, cause: DropCause) -> &mut Self {
        let arrived = self.arrivals[tenant as usize][job as usize];
        self.note(tenant, Note::Dropped { job: JobId(job), arrived, cause })
    }

    /// Shows `observer` every step, and gives the ending: the time of the last one.
    pub(crate) fn play(&self, observer: &mut impl Observer) -> Ending {
        self.steps.iter().for_each(|step| observer.step(step));
        Ending { at: self.steps.last().unwrap().at, ..Ending::default() }
    }

    /// The same log from programs that list no pieces: theirs are measured, and they end their own jobs.
    pub(crate) fn unlisted(&self) -> Self {
        let (mut script, mut spans) = (self.clone(), Vec::new());
        for Step { events, commands, .. } in &mut script.steps {
            let mut added = Vec::new();
            for event in events.iter_mut() {
                match event {
                    Event::Declared { tenant, terms } => {
                        added.push(Event::Retimed {
                            tenant: *tenant,
                            pieces: std::mem::take(&mut terms.pieces),
                            lead: Nanos::ZERO,
                        });
                    }
                    Event::Finished { grant, worth, .. } => *worth = Some(spans[grant.0 as usize]),
                    _ => {}
                }
            }
            for command in commands {
                match command {
                    Command::Run(grant) => {
                        spans.push(grant.span);
                        grant.pieces = 0..0;
                    }
                    Command::Note { tenant, note: Note::Completed { .. } } => {
                        added.push(Event::JobEnded { tenant: *tenant, at: None, late_anyway: false })
                    }
                    _ => {}
                }
            }
            events.extend(added);
        }
        script
    }

    pub(crate) fn violations(&self) -> Vec<Violation> {
        let mut checker = Checker::new(&self.header);
        let ending = self.play(&mut checker);
        checker.finish(&ending)
    }

    pub(crate) fn results(&self) -> Results {
        let mut tally = Tally::new(&self.header);
        let ending = self.play(&mut tally);
        tally.finish(&ending)
    }
}
