//! The requests that a server holds, and which of them each step serves.

use std::collections::VecDeque;
use std::sync::Arc;

use cotenant_core::{DropCause, JobId, Nanos, Queue, RequestNews, Wait};
use cotenant_scenario::{Llm, Pass};

/// A step may use this part of a request's share of its spare time. The rest is for prompts that have yet to come.
const SPARE_PARTS: u64 = 2;

#[derive(Clone, Copy, Debug)]
pub(super) struct Request {
    pub id: JobId,
    pub arrived: Nanos,
    /// What is left of its prompt and of its answer.
    pub prompt: u64,
    pub output: u64,
    pub last_token: Option<Nanos>,
}

pub(super) type News = Vec<(JobId, RequestNews)>;

#[derive(Debug)]
pub(super) struct Batch {
    llm: Arc<Llm>,
    /// Both in the order of arrival.
    running: Vec<Request>,
    waiting: VecDeque<Request>,
}

impl Batch {
    pub fn new(llm: Arc<Llm>) -> Self {
        Self { llm, running: Vec::new(), waiting: VecDeque::new() }
    }

    pub fn len(&self) -> usize {
        self.running.len() + self.waiting.len()
    }

    /// Only requests that find no place in the batch count against the `queue`.
    pub fn add(&mut self, request: Request, queue: Queue, news: &mut News) {
        let queued = self.len().saturating_sub(self.llm.max_batch as usize);
        match queue {
            Queue::Fifo(places) if queued >= places as usize => {
                return news.push((request.id, RequestNews::Dropped(DropCause::QueueFull)));
            }
            Queue::Latest if queued > 0 => {
                news.extend(
                    self.waiting.pop_back().map(|it| (it.id, RequestNews::Dropped(DropCause::Replaced))),
                );
            }
            _ => {}
        }
        self.waiting.push_back(request);
    }

    /// Takes in the waiting requests that the next step has room for, and gives that step.
    pub fn next_pass(&mut self) -> Option<Pass> {
        let chunk = u64::from(self.llm.prompt_chunk);
        let mut unread: u64 = self.running.iter().map(|it| it.prompt).sum();
        while unread < chunk
            && self.running.len() < self.llm.max_batch as usize
            && let Some(request) = self.waiting.pop_front()
        {
            unread += request.prompt;
            self.running.push(request);
        }
        (!self.running.is_empty()).then(|| self.llm.pass(unread.min(chunk), self.answering()))
    }

    fn answering(&self) -> u64 {
        self.running.iter().filter(|it| it.prompt == 0).count() as u64
    }

    /// That step has ended.
    pub fn end_pass(&mut self, now: Nanos, news: &mut News) {
        let mut room = u64::from(self.llm.prompt_chunk);
        for request in &mut self.running {
            let read = request.prompt.min(room);
            (request.prompt, room) = (request.prompt - read, room - read);
            if request.prompt == 0 {
                (request.output, request.last_token) = (request.output - 1, Some(now));
                news.push((
                    request.id,
                    if request.output == 0 { RequestNews::LastToken } else { RequestNews::Token },
                ));
            }
        }
        self.running.retain(|it| it.output > 0);
    }

    pub fn drop_running(&mut self, cause: DropCause, news: &mut News) {
        news.extend(self.running.drain(..).map(|it| (it.id, RequestNews::Dropped(cause))));
    }

    pub fn drop_waiting(&mut self, cause: DropCause, news: &mut News) {
        news.extend(self.waiting.drain(..).map(|it| (it.id, RequestNews::Dropped(cause))));
    }

    /// How much longer than alone the `pass` that begins `now` may take, if each `wait` is to end within `deadline`.
    /// The usual request may come at any moment, so it counts too.
    pub fn spare(&self, pass: Nanos, (deadline, wait): (Nanos, Wait), now: Nanos) -> Nanos {
        let llm = &*self.llm;
        let (prompt, output) = (llm.prompt_tokens.usual(), llm.output_tokens.usual());
        let newcomer = Request { id: JobId(0), arrived: now, prompt, output, last_token: None };
        let (token, mut unread) = (llm.pass(0, self.running.len().max(1) as u64).solo, 0);
        let spare = |request: &Request| {
            unread += request.prompt;
            let (prefill, chunks) = match request.prompt {
                0 => (Nanos::ZERO, 0),
                _ => (llm.prompt_time(unread), unread.div_ceil(llm.prompt_chunk.into())),
            };
            let (since, work, steps) = match (wait, request.last_token) {
                (Wait::BetweenTokens, Some(at)) => return Some(at + deadline - now - pass),
                (Wait::BetweenTokens, None) | (Wait::FirstToken, Some(_)) => return None,
                (Wait::FirstToken, None) => (request.arrived, prefill, chunks),
                _ => (request.arrived, prefill + token * request.output, chunks + request.output),
            };
            Some((since + deadline - now - work) / steps / SPARE_PARTS)
        };
        // Requests behind a whole batch of others are late whatever this step does.
        let requests = self.running.iter().chain(self.waiting.iter().take(llm.max_batch as usize));
        requests.chain([&newcomer]).filter_map(spare).min().unwrap_or(deadline - token)
    }
}
