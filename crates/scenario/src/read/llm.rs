//! `Llm(..)` work, and the deadlines that go with it.

use std::sync::Arc;

use cotenant_core::{Nanos, Wait};

use super::fields::Fields;
use super::{Reader, span_of};
use crate::requests::LogOptions;
use crate::syntax::{Node, Shape};
use crate::{Arrivals, Length, Llm, RequestLog};

const MOST_REQUESTS: u32 = 4096;
const MOST_PIECES: u32 = 4096;

/// A tenant's arrivals, and the log that they were read from.
pub(super) type Source = (Arrivals, Option<RequestLog>);

impl Reader<'_> {
    /// `source` is absent if it was refused.
    pub(super) fn llm(
        &self,
        node: &Node,
        fields: &mut Fields<'_, '_>,
        source: Option<&Source>,
    ) -> Option<Llm> {
        let prompt_rate =
            fields.need("prompt_tokens_per_second", "4000").and_then(|node| self.number(node, 0.01..=1e7));
        let output_rate =
            fields.need("output_tokens_per_second", "80").and_then(|node| self.number(node, 0.01..=1e5));
        let prompt_tokens = fields.need("prompt_tokens", "1000").and_then(|node| self.length(node, source));
        let output_tokens = fields.need("output_tokens", "100").and_then(|node| self.length(node, source));
        let max_batch = fields.get("max_batch", |node| self.whole(node, 1..=MOST_REQUESTS));
        let prompt_chunk = fields.get("prompt_chunk", |node| self.whole(node, 1..=Length::MOST));
        let batched = fields.get("batched", |node| self.batched(node, output_rate));
        let clients = fields.get("clients", |node| self.whole(node, 1..=MOST_REQUESTS));
        let pieces = fields.get("pieces", |node| self.whole(node, 1..=MOST_PIECES));
        if clients.is_some() && source.is_some_and(|it| it.0 != Arrivals::Backlogged) {
            let message =
                "`clients` each send a request as their last one ends, but these arrivals have times";
            self.report(
                span_of(node, "clients"),
                message,
                "write `arrivals: Backlogged`, or remove `clients`",
            );
        }
        Some(Llm {
            prompt_tokens_per_second: prompt_rate?,
            output_tokens_per_second: output_rate?,
            prompt_tokens: prompt_tokens?,
            output_tokens: output_tokens?,
            max_batch: max_batch.unwrap_or(Llm::MAX_BATCH),
            prompt_chunk: prompt_chunk.unwrap_or(Llm::PROMPT_CHUNK),
            batched,
            clients: clients.unwrap_or(1),
            pieces,
        })
    }

    fn batched(&self, node: &Node, single: Option<f64>) -> Option<(u32, f64)> {
        const RATE: &str = "output_tokens_per_second";
        let mut fields = self.record(node, "Batched")?;
        let requests = fields.need("requests", "16").and_then(|node| self.whole(node, 2..=MOST_REQUESTS));
        let rate = fields.need(RATE, "900").and_then(|node| self.number(node, 0.01..=1e9));
        fields.finish();
        let (requests, rate, single) = (requests?, rate?, single?);
        if rate < single {
            let message =
                format!("{requests} requests together would get fewer tokens than the {single} of one");
            let remedy = format!("give the total of all {requests}, such as {}", rate * f64::from(requests));
            return self.refuse(span_of(node, RATE), message, remedy);
        }
        Some((requests, rate))
    }

    fn length(&self, node: &Node, source: Option<&Source>) -> Option<Length> {
        let tokens = |node| self.whole(node, 1..=Length::MOST);
        let (form, mut fields) = match node.shape {
            Shape::Group(..) => self.variant(node, &["Between", "Column"])?,
            Shape::Text(ref name) if name.starts_with(char::is_alphabetic) => {
                return self.mismatch(node, "a number of tokens", format!("write `Column({name:?})`"));
            }
            _ => return tokens(node).map(Length::Fixed),
        };
        let length = if form == "Between" {
            let least = fields.need_leading("least", "200").and_then(tokens);
            let most = fields.need_leading("most", "2000");
            most.and_then(|node| self.whole(node, least?..=Length::MOST))
                .zip(least)
                .map(|it| Length::Between(it.1, it.0))
        } else {
            fields
                .need_leading("name", "\"prompt_tokens\"")
                .and_then(|node| self.logged_length(node, source?))
        };
        fields.finish();
        length
    }

    fn logged_length(&self, node: &Node, (_, log): &Source) -> Option<Length> {
        let name = self.column(node)?;
        let Some(RequestLog { path, options, .. }) = log else {
            let remedy = "write `arrivals: File(\"requests.csv\")`, or give a number or `Between(200, 2000)`";
            return self.refuse(node.span, "the tenant has no request log to take a column from", remedy);
        };
        // A length is read as a job's size is, so the rows come in the same order.
        let options =
            LogOptions { size_column: Some(name.clone()), size_reference: Some(1.0), ..options.clone() };
        let rows =
            self.files.requests(path, &options).map_err(|it| self.report(node.span, it.message, it.remedy));
        let tokens: Arc<[u32]> =
            rows.ok()?.arrivals.iter().map(|it| (it.1.as_f64().round() as u32).max(1)).collect();
        if let Some(most) = tokens.iter().find(|&&it| it > Length::MOST) {
            let message =
                format!("this column of {path} has {most}, past the limit of {} tokens", Length::MOST);
            return self.refuse(node.span, message, "name the column that counts tokens");
        }
        let mean = tokens.iter().map(|&it| u64::from(it)).sum::<u64>() / tokens.len() as u64;
        Some(Length::Column { name, tokens, mean: mean as u32 })
    }

    /// A time, which `FirstToken(..)` or `BetweenTokens(..)` may enclose.
    pub(super) fn deadline(&self, node: &Node) -> Option<(Nanos, Wait)> {
        if !matches!(node.shape, Shape::Group(..)) {
            return Some((self.period(node, "the deadline")?, Wait::Whole));
        }
        let (form, mut fields) = self.variant(node, &["FirstToken", "BetweenTokens"])?;
        let time =
            fields.need_leading("time", "\"500ms\"").and_then(|node| self.period(node, "the deadline"));
        fields.finish();
        Some((time?, if form == "FirstToken" { Wait::FirstToken } else { Wait::BetweenTokens }))
    }
}
