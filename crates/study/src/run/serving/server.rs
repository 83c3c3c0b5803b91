//! One language model's server: requests in, and one step at a time out as the scheduler's job.

use std::iter::Peekable;
use std::sync::Arc;

use cotenant_core::{
    Cut, DropCause, Event, Grant, GrantId, JobId, Nanos, Queue, Ratio, RequestNews, TenantId, Wait,
};
use cotenant_scenario::{Arrivals, Llm, Pass, Spec, arrivals, stream};

use super::batch::{Batch, News, Request};

/// The job that the scheduler has.
#[derive(Clone, Copy, Debug)]
struct Step {
    pass: Pass,
    /// Its first grant, and the one that ends it unless any fails.
    first: Option<GrantId>,
    last: Option<GrantId>,
    has_failed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    Future,
    Open,
    /// It serves what it has, and then leaves.
    Closing,
    Gone,
}

pub(super) struct Server {
    tenant: TenantId,
    llm: Arc<Llm>,
    deadline: Option<(Nanos, Wait)>,
    queue: Queue,
    /// Whether the scheduler has each step as one piece.
    is_uncut: bool,
    /// How many requests are kept open, and when the others come.
    clients: usize,
    arrivals: Peekable<Box<dyn Iterator<Item = (Nanos, Ratio)>>>,
    /// The lengths of each request's prompt and answer.
    lengths: Box<dyn Iterator<Item = [u64; 2]>>,
    leaves: Nanos,
    stage: Stage,
    batch: Batch,
    requests: u64,
    step: Option<Step>,
    /// Whether something has happened that it has yet to act on.
    is_stirred: bool,
    news: News,
}

impl Server {
    /// For the tenant at `index`, if that has a language model.
    pub fn new(spec: &Spec, index: usize) -> Option<Self> {
        let tenant = &spec.tenants[index];
        let llm = tenant.llm.clone()?;
        let (model, mut prompts, mut answers) = (
            llm.clone(),
            stream(spec.seed, &tenant.name, "prompts"),
            stream(spec.seed, &tenant.name, "answers"),
        );
        let lengths = (0..).map(move |at| {
            [model.prompt_tokens.draw(at, &mut prompts), model.output_tokens.draw(at, &mut answers)]
        });
        let times: Box<dyn Iterator<Item = _>> = Box::new(arrivals(tenant, spec.seed, spec.duration));
        Some(Self {
            tenant: TenantId(index as u32),
            deadline: tenant.deadline.map(|deadline| (deadline, tenant.deadline_for)),
            queue: tenant.queue,
            is_uncut: tenant.cut == Cut::Never,
            clients: if tenant.arrivals == Arrivals::Backlogged { llm.clients as usize } else { 0 },
            arrivals: times.peekable(),
            lengths: Box::new(lengths),
            leaves: tenant.leaves.unwrap_or(Nanos::MAX),
            stage: Stage::Future,
            batch: Batch::new(llm.clone()),
            requests: 0,
            step: None,
            is_stirred: false,
            news: News::new(),
            llm,
        })
    }

    pub fn open(&mut self) {
        (self.stage, self.is_stirred) = (Stage::Open, true);
    }

    /// When [`advance`](Self::advance) is due.
    pub fn next_wake(&mut self) -> Nanos {
        match self.stage {
            Stage::Future => Nanos::MAX,
            _ if self.is_stirred => Nanos::ZERO,
            _ => self.arrivals.peek().map_or(self.leaves, |&(at, _)| at),
        }
    }

    /// The scheduler's `grant` in the pieces of [`Llm::steps`].
    pub fn translate(&mut self, grant: &Grant) -> Grant {
        let kernels = u64::from(self.llm.kernels());
        let pieces = if self.is_uncut { 0..kernels } else { grant.pieces.clone() };
        let Some(step) = &mut self.step else { return Grant { pieces, ..grant.clone() } };
        step.first.get_or_insert(grant.id);
        step.last = (pieces.end == kernels).then_some(grant.id);
        let kind = usize::from(step.pass.is_prefill);
        let (offset, size) =
            (kernels * kind as u64, Ratio::of(step.pass.solo, self.llm.plain_passes()[kind].solo));
        Grant { pieces: pieces.start + offset..pieces.end + offset, size, ..grant.clone() }
    }

    pub fn grant_ended(&mut self, grant: GrantId, has_failed: bool, now: Nanos) {
        let Some(step) = self.step.as_mut().filter(|it| it.first.is_some_and(|first| first <= grant)) else {
            return;
        };
        step.has_failed |= has_failed;
        if step.last == Some(grant) && !step.has_failed {
            self.batch.end_pass(now, &mut self.news);
            (self.step, self.is_stirred) = (None, true);
        }
    }

    /// A step that an eviction cut short is done again.
    pub fn step_dropped(&mut self, cause: DropCause) {
        (self.step, self.is_stirred) = (None, true);
        match cause {
            DropCause::TenantGone => self.stage = Stage::Gone,
            DropCause::Failed => self.batch.drop_running(cause, &mut self.news),
            _ => {}
        }
    }

    /// Takes in the requests that have come, and begins a step if none is under way.
    pub fn advance(&mut self, now: Nanos, events: &mut Vec<Event>) {
        let tenant = self.tenant;
        self.is_stirred = false;
        while let Some((at, size)) = self.arrivals.next_if(|&(at, _)| at <= now) {
            self.receive(at, size, self.queue);
        }
        let leaves = now >= self.leaves;
        if leaves {
            (self.leaves, self.stage) =
                (Nanos::MAX, if self.stage == Stage::Gone { Stage::Gone } else { Stage::Closing });
        }
        while self.stage == Stage::Open && self.batch.len() < self.clients {
            self.receive(now, Ratio::ONE, Queue::Fifo(u32::MAX));
        }
        if self.stage == Stage::Gone {
            self.batch.drop_running(DropCause::TenantGone, &mut self.news);
        }
        if self.stage == Stage::Gone || leaves && self.deadline.is_none() {
            self.batch.drop_waiting(DropCause::TenantGone, &mut self.news);
        }
        events.extend(self.news.drain(..).map(|(request, news)| Event::Request { tenant, request, news }));
        if self.step.is_none() {
            self.begin_step(now, events);
        }
        if self.step.is_none() && (leaves || self.stage == Stage::Closing) {
            self.stage = Stage::Gone;
            events.push(Event::Left { tenant });
        }
    }

    fn receive(&mut self, arrived: Nanos, size: Ratio, queue: Queue) {
        let scaled = |tokens: u64| ((tokens as f64 * size.as_f64()).round() as u64).max(1);
        let (id, [prompt, output]) =
            (JobId(self.requests), self.lengths.next().unwrap_or_default().map(scaled));
        self.requests += 1;
        self.news.push((id, RequestNews::Came(arrived)));
        self.batch.add(Request { id, arrived, prompt, output, last_token: None }, queue, &mut self.news);
    }

    /// With no request, the deadline is that of a step that could come.
    fn begin_step(&mut self, now: Nanos, events: &mut Vec<Event>) {
        let (tenant, plain, pass) = (self.tenant, self.llm.pass(0, 1), self.batch.next_pass());
        let solo = pass.unwrap_or(plain).solo;
        let deadline = self.deadline.map(|deadline| solo + self.batch.spare(solo, deadline, now));
        events.extend(deadline.map(|deadline| Event::StepDeadline { tenant, deadline }));
        events.extend(pass.map(|_| Event::Arrived { tenant, at: now, size: Ratio::of(solo, plain.solo) }));
        self.step = pass.map(|pass| Step { pass, first: None, last: None, has_failed: false });
    }
}
