//! The forms of `arrivals`.

use cotenant_core::{Nanos, Ratio};

use super::fields::Fields;
use super::{Reader, span_of};
use crate::limits::MAX_QUEUE;
use crate::quantity::{parse_nanos, parse_rate};
use crate::requests::{LogOptions, LogTimes};
use crate::syntax::{Node, Shape};
use crate::{Arrivals, RequestLog, TenantSpec};

const FORMS: &[&str] = &["Every", "Poisson", "Bursts", "At", "Backlogged", "File"];
const TIMES: &[(&str, LogTimes)] = &[("Timestamps", LogTimes::Timestamps), ("Gaps", LogTimes::Gaps)];
/// A mean gap between requests that is likelier to be so many milliseconds.
const UNLIKELY_GAP: Nanos = Nanos::seconds(100);
/// The same, where the run also ends before three quarters of the requests come.
const DOUBTFUL_GAP: Nanos = Nanos::seconds(5);

impl Reader<'_> {
    pub(super) fn arrivals(&self, node: &Node) -> Option<(Arrivals, Option<RequestLog>)> {
        let (form, mut fields) = self.variant(node, FORMS)?;
        let unlogged = |arrivals| (arrivals, None);
        let arrivals = match form {
            "Every" => self.periodic(node, &mut fields).map(unlogged),
            "Poisson" => self.poisson(&mut fields).map(unlogged),
            "Bursts" => self.bursts(node, &mut fields).map(unlogged),
            "At" => self.listed(&mut fields).map(unlogged),
            "File" => self.logged(&mut fields),
            _ => Some(unlogged(Arrivals::Backlogged)),
        };
        fields.finish();
        arrivals
    }

    fn periodic(&self, node: &Node, fields: &mut Fields<'_, '_>) -> Option<Arrivals> {
        let period =
            fields.need_leading("period", "\"33ms\"").and_then(|node| self.period(node, "the period"));
        let jitter = fields.get("jitter", |node| self.time(node)).unwrap_or_default();
        let period = period?;
        if jitter >= period {
            let remedy = format!("make it less than {period}, or use `Poisson` or `Bursts`");
            return self.refuse(span_of(node, "jitter"), "the jitter is not less than the period", remedy);
        }
        Some(Arrivals::Every { period, jitter })
    }

    fn poisson(&self, fields: &mut Fields<'_, '_>) -> Option<Arrivals> {
        let node = fields.need_leading("per_second", "20.0")?;
        let per_second = match node.spelling().and_then(parse_rate) {
            Some(Ok(rate)) => self.text(node).map(|_| rate)?,
            Some(Err(error)) => self.refuse(node.span, error.problem, error.remedy)?,
            None => self.number(node, 1e-9..=1e9)?,
        };
        Some(Arrivals::Poisson { per_second })
    }

    fn bursts(&self, node: &Node, fields: &mut Fields<'_, '_>) -> Option<Arrivals> {
        let every =
            fields.need("every", "\"1s\"").and_then(|node| self.period(node, "the time between bursts"));
        let size = fields.need("size", "5").and_then(|node| self.whole(node, 1..=MAX_QUEUE));
        let gap = fields.get("gap", |node| self.time(node)).unwrap_or_default();
        let random = fields.get("random", |node| self.flag(node)).unwrap_or_default();
        let (every, size) = (every?, size?);
        let length = gap * u64::from(size - 1);
        if length > every {
            let message = format!("a burst lasts {length}, and the next is due after {every}");
            return self.refuse(span_of(node, "gap"), message, "lower `gap` or `size`, or raise `every`");
        }
        Some(Arrivals::Bursts { every, random, size, gap })
    }

    fn listed(&self, fields: &mut Fields<'_, '_>) -> Option<Arrivals> {
        let items = self.list(fields.need_leading("times", "[\"0ms\", \"2ms\"]")?)?;
        let mut times = self.each(items, |item| self.listed_job(item))?;
        times.sort_by_key(|&(at, _)| at);
        Some(Arrivals::At(times.into()))
    }

    fn listed_job(&self, node: &Node) -> Option<(Nanos, Ratio)> {
        if !matches!(node.shape, Shape::Group(..)) {
            return Some((self.time(node)?, Ratio::ONE));
        }
        let mut fields = self.record(node, "Job")?;
        let at = fields.need_leading("at", "\"2ms\"").and_then(|node| self.time(node));
        let size = fields.leading("size").and_then(|node| self.factor(node));
        fields.finish();
        Some((at?, size.unwrap_or_default()))
    }

    fn logged(&self, fields: &mut Fields<'_, '_>) -> Option<(Arrivals, Option<RequestLog>)> {
        let node = fields.need_leading("path", "\"requests.csv\"");
        let flaws_before = self.flaws.borrow().len();
        let options = LogOptions {
            column: fields.get("column", |node| self.column(node)),
            times: fields.get("times", |node| self.choice(node, TIMES)),
            unit: fields.get("unit", |node| self.unit(node)),
            time_scale: fields.get("time_scale", |node| self.number(node, 1e-9..=1e9)),
            size_column: fields.get("size_column", |node| self.column(node)),
            size_reference: fields.get("size_reference", |node| self.number(node, 1e-9..=1e18)),
            day_first: fields.get("day_first", |node| self.flag(node)),
        };
        let node = node.filter(|_| self.flaws.borrow().len() == flaws_before)?;
        let path = self.text(node)?.to_owned();
        match self.files.requests(&path, &options) {
            Ok(requests) => {
                Some((Arrivals::At(requests.arrivals.clone()), Some(RequestLog { path, options, requests })))
            }
            Err(error) => self.refuse(node.span, error.message, error.remedy),
        }
    }

    /// Refuses a log that names no unit where seconds make so light a load that they are probably wrong.
    pub(super) fn check_unit(&self, tenant: &TenantSpec, duration: Nanos, node: &Node) {
        let Some(RequestLog { path, requests, .. }) = &tenant.arrivals_file else { return };
        let count = requests.arrivals.len();
        let mean_gap = requests.last() / (count as u64 - 1).max(1);
        let mostly_late = requests.count_from(duration) * 4 >= count * 3;
        if requests.assumes_seconds && mean_gap >= if mostly_late { DOUBTFUL_GAP } else { UNLIKELY_GAP } {
            let message = format!(
                "the unit of {path} is not clear: read from {}, its {count} requests take {}",
                requests.origin,
                requests.last()
            );
            let remedy = format!("write `File(path: {path:?}, unit: \"ms\")`, or \"s\", \"us\" or \"ns\"");
            self.report(span_of(node, "arrivals"), message, remedy);
        }
    }

    /// A column's name, or its position.
    pub(super) fn column(&self, node: &Node) -> Option<String> {
        let position = node.spelling().filter(|word| word.parse::<u32>().is_ok());
        position.or_else(|| self.text(node)).map(str::to_owned)
    }

    /// `"1ms"`, or just `"ms"`.
    fn unit(&self, node: &Node) -> Option<Nanos> {
        let name = node.spelling().filter(|name| name.starts_with(char::is_alphabetic));
        name.and_then(|name| parse_nanos(&format!("1{name}")).ok()).or_else(|| self.lasting(node, "the unit"))
    }
}
