//! A language model, by the speeds that its server prints: what its steps cost, and how long its requests are.

use std::sync::Arc;

use cotenant_core::{Action, Nanos, Op, Ratio, Wait, Workload};
use rand::RngCore;

/// The share of reading a prompt that is bound by bandwidth. Fitted to Llama-3-8B in partitions of an H200, where
/// all of decoding is.
const PROMPT_MEMORY: Ratio = Ratio::percent(20);
/// The kernels that take nearly all of a step: four matrix products in each of 32 layers.
const USUAL_PIECES: u64 = 128;
/// A model that is faster than this allows has fewer layers.
const SHORTEST_USUAL_PIECE: Nanos = Nanos::micros(10);

/// A server that works in steps. Each gives every running request a token, and reads some of the waiting prompts.
#[derive(Clone, Debug, PartialEq)]
pub struct Llm {
    /// How fast it reads one request's prompt, alone on the whole card.
    pub prompt_tokens_per_second: f64,
    /// How fast it then answers.
    pub output_tokens_per_second: f64,
    /// The length of a prompt.
    pub prompt_tokens: Length,
    /// The length of an answer.
    pub output_tokens: Length,
    /// The most requests that it serves at once.
    pub max_batch: u32,
    /// The most prompt tokens in a step.
    pub prompt_chunk: u32,
    /// So many requests, and the tokens that they get together in a second, if that was measured.
    pub batched: Option<(u32, f64)>,
    /// The requests that `Backlogged` arrivals keep open.
    pub clients: u32,
    /// The kernels of a step, if they are not the usual number.
    pub pieces: Option<u32>,
}

/// A number of tokens for each request; at least one.
#[derive(Clone, Debug, PartialEq)]
pub enum Length {
    /// The same for all.
    Fixed(u32),
    /// A uniform draw, ends included.
    Between(u32, u32),
    /// A column of the tenant's request log.
    Column {
        /// As the scenario names it.
        name: String,
        /// In the order of the arrivals.
        tokens: Arc<[u32]>,
        /// Their mean.
        mean: u32,
    },
}

/// One pass through the model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pass {
    /// Its time alone on the whole card.
    pub solo: Nanos,
    /// Whether the arithmetic of prompts sets that time, and not the reading of the weights.
    pub is_prefill: bool,
}

impl Length {
    /// The most tokens in a prompt or an answer.
    pub const MOST: u32 = 1_000_000;

    /// The mean.
    pub fn usual(&self) -> u64 {
        match self {
            Self::Fixed(tokens) | Self::Column { mean: tokens, .. } => u64::from(*tokens),
            Self::Between(least, most) => u64::from(least.midpoint(*most)),
        }
    }

    /// The greatest.
    pub fn longest(&self) -> u64 {
        match self {
            Self::Fixed(tokens) | Self::Between(_, tokens) => u64::from(*tokens),
            Self::Column { tokens, .. } => tokens.iter().copied().max().unwrap_or(1).into(),
        }
    }

    /// That of the request at `position` in the order of arrival.
    pub fn draw(&self, position: usize, random: &mut impl RngCore) -> u64 {
        match *self {
            Self::Fixed(tokens) => tokens.into(),
            Self::Between(least, most) => {
                u64::from(least) + ((u64::from(random.next_u32()) * u64::from(most - least + 1)) >> 32)
            }
            Self::Column { ref tokens, .. } => tokens.get(position).map_or(1, |&it| it.into()),
        }
    }
}

impl Llm {
    /// The default `max_batch`, as in vLLM.
    pub const MAX_BATCH: u32 = 256;
    /// The default `prompt_chunk`, as in llama.cpp.
    pub const PROMPT_CHUNK: u32 = 2048;

    /// Whether a different seed gives different requests.
    pub fn is_random(&self) -> bool {
        [&self.prompt_tokens, &self.output_tokens].iter().any(|it| matches!(it, Length::Between(..)))
    }

    /// The step that reads so many `prompt_tokens` and gives a token to so many `running` requests.
    ///
    /// The weights are read once for all of them, so a further request adds only its own arithmetic.
    pub fn pass(&self, prompt_tokens: u64, running: u64) -> Pass {
        let (weights, token) = (1.0 / self.output_tokens_per_second, 1.0 / self.prompt_tokens_per_second);
        let each = match self.batched {
            Some((requests, rate)) => {
                (f64::from(requests) / rate - weights).max(0.0) / f64::from(requests - 1)
            }
            None => token.min(weights),
        };
        let decoding = match running {
            // The stated speed holds for the usual prompt, however short that is.
            0 => weights.min(token * self.usual_chunk() as f64),
            _ => weights + each * (running - 1) as f64,
        };
        let prefill = token * prompt_tokens as f64 + each * running as f64;
        let is_prefill = prompt_tokens > 0 && prefill >= decoding;
        Pass { solo: seconds(if is_prefill { prefill } else { decoding }), is_prefill }
    }

    /// What the usual request costs in a full batch, as a share of what it costs by itself.
    pub fn batching(&self) -> Ratio {
        let (prompt, tokens) = (self.prompt_time(self.prompt_tokens.usual()), self.output_tokens.usual() - 1);
        let cost = |batch: u64| prompt + self.pass(0, batch).solo / batch * tokens;
        Ratio::of(cost(self.max_batch.into()), cost(1))
    }

    /// The time to read so many `tokens` of prompts.
    pub fn prompt_time(&self, tokens: u64) -> Nanos {
        seconds(tokens as f64 / self.prompt_tokens_per_second)
    }

    /// How long a request by itself waits for its first token or for a further one; nothing for the whole request.
    pub fn token_time(&self, wait: Wait, prompt_tokens: u64) -> Option<Nanos> {
        let chunk = u64::from(self.prompt_chunk);
        let rest = (!prompt_tokens.is_multiple_of(chunk)).then(|| self.pass(prompt_tokens % chunk, 0).solo);
        match wait {
            Wait::FirstToken => {
                Some(self.pass(chunk, 0).solo * (prompt_tokens / chunk) + rest.unwrap_or_default())
            }
            Wait::BetweenTokens => Some(self.pass(0, 1).solo),
            _ => None,
        }
    }

    fn usual_chunk(&self) -> u64 {
        self.prompt_tokens.usual().min(self.prompt_chunk.into())
    }

    /// The kernels of a step.
    pub fn kernels(&self) -> u32 {
        let fit = seconds(1.0 / self.output_tokens_per_second).0 / SHORTEST_USUAL_PIECE.0;
        self.pieces.unwrap_or(fit.clamp(1, USUAL_PIECES) as u32)
    }

    /// The two steps of which all others are multiples: a token for one request, and the usual prompt.
    pub fn plain_passes(&self) -> [Pass; 2] {
        [self.pass(0, 1), Pass { solo: self.prompt_time(self.usual_chunk()), is_prefill: true }]
    }

    /// Those two, as an operation each.
    pub fn steps(&self) -> Workload {
        Workload { ops: self.plain_passes().map(|pass| self.op(pass, 1)).into(), traced_on: None }
    }

    /// One request with those lengths, served by itself. Its prompt's last step gives its first token.
    pub fn request(&self, prompt_tokens: u64, output_tokens: u64) -> Workload {
        let chunk = u64::from(self.prompt_chunk);
        let parts = [
            (self.pass(chunk, 0), prompt_tokens / chunk),
            (self.pass(prompt_tokens % chunk, 0), u64::from(!prompt_tokens.is_multiple_of(chunk))),
            (self.pass(0, 1), output_tokens.saturating_sub(1)),
        ];
        let ops = parts.into_iter().filter(|it| it.1 > 0).map(|(pass, times)| self.op(pass, times));
        Workload { ops: ops.collect(), traced_on: None }
    }

    /// The same with the usual lengths.
    pub fn usual_request(&self) -> Workload {
        self.request(self.prompt_tokens.usual(), self.output_tokens.usual())
    }

    fn op(&self, pass: Pass, times: u64) -> Op {
        let kernels = u64::from(self.kernels());
        let action = Action::Wave {
            solo: ((pass.solo + Nanos(kernels / 2)) / kernels).max(Nanos(1)),
            memory: if pass.is_prefill { PROMPT_MEMORY } else { Ratio::ONE },
        };
        Op {
            action,
            repeat: (kernels * times).try_into().unwrap_or(u32::MAX),
            host_gap: Nanos::ZERO,
            sync: None,
        }
    }
}

fn seconds(amount: f64) -> Nanos {
    Nanos((amount * 1e9).round() as u64)
}
