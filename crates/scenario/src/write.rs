//! A [`Spec`] as scenario text that loads back equal. Fields at their defaults are left out.

use std::fmt::{Debug, Display};
use std::path::Path;

use cotenant_core::{Action, Bytes, Demand, Kernel, Math, Nanos, Op, Ratio};

use crate::files::rebase;
use crate::limits::VERSION;
use crate::quantity::{exact_bytes, exact_nanos, exact_period};
use crate::{
    Arrivals, Expectations, Fault, FaultKind, Length, Llm, Profile, RequestLog, Spec, TenantSpec, Timed,
};

/// Why a scenario cannot be written as text.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("traced kernels can only be written as `work: File(..)`, and these came from no file")]
pub struct Unwritable;

/// The text of `spec`, with its paths as they are.
pub fn to_text(spec: &Spec) -> Result<String, Unwritable> {
    Writer { path: &|path| path.to_owned() }.scenario(spec)
}

/// The text of `spec`, which was read from the directory `from`, for a file in the directory `to`.
pub fn to_text_moved(spec: &Spec, from: &Path, to: &Path) -> Result<String, Unwritable> {
    Writer { path: &|path| rebase(path, from, to) }.scenario(spec)
}

pub(crate) fn quoted(text: &str) -> String {
    // Rust's escapes are RON's, and the reader takes a literal U+FFFD for a file that is not UTF-8.
    format!("{text:?}").replace('\u{fffd}', "\\u{fffd}")
}

fn time(time: Nanos) -> String {
    quoted(&exact_nanos(time))
}

/// A period that came from a rate is written as that rate.
fn period(period: Nanos) -> String {
    quoted(&exact_period(period))
}

fn size(size: Bytes) -> String {
    quoted(&exact_bytes(size))
}

fn percent(ratio: Ratio) -> f64 {
    ratio.0 as f64 / 1e4
}

/// Numbers, flags and core's variants debug-print as RON.
fn plain(value: impl Debug) -> String {
    format!("{value:?}")
}

#[derive(Default)]
struct Record(Vec<String>);

impl Record {
    fn put(self, name: &str, value: impl Display) -> Self {
        self.maybe(name, Some(value))
    }

    fn maybe(mut self, name: &str, value: Option<impl Display>) -> Self {
        self.0.extend(value.map(|value| format!("{name}: {value}")));
        self
    }

    fn unless<T: PartialEq, D: Display>(
        self,
        name: &str,
        value: T,
        default: T,
        show: impl Fn(T) -> D,
    ) -> Self {
        self.maybe(name, (value != default).then(|| show(value)))
    }

    fn nested(self, name: &str, inner: Self) -> Self {
        self.maybe(name, (!inner.0.is_empty()).then(|| inner.line("")))
    }

    fn line(self, name: &str) -> String {
        format!("{name}({})", self.0.join(", "))
    }

    fn block(self, name: &str) -> String {
        format!("{name}({})", indented(self.0))
    }
}

fn indented(items: impl IntoIterator<Item = String>) -> String {
    let lines: String = items.into_iter().map(|item| format!("\n{item},")).collect();
    lines.replace('\n', "\n    ") + "\n"
}

struct Writer<'a> {
    path: &'a dyn Fn(&str) -> String,
}

impl Writer<'_> {
    fn scenario(&self, spec: &Spec) -> Result<String, Unwritable> {
        let usual = Spec::new("", spec.profile.clone(), spec.duration, Vec::new());
        let is_built_in = Profile::built_in(&spec.device).is_some_and(|it| it == *spec.profile);
        let device = if is_built_in || Profile::BUILT_IN.contains(&&*spec.device) {
            spec.device.clone()
        } else {
            (self.path)(&spec.device)
        };
        let timeouts = Record::default()
            .unless("drain", spec.timeouts.drain, usual.timeouts.drain, time)
            .unless("release", spec.timeouts.release, usual.timeouts.release, time)
            .unless("load", spec.timeouts.load, usual.timeouts.load, time);
        let tenants = spec.tenants.iter().map(|tenant| self.tenant(tenant)).collect::<Result<Vec<_>, _>>()?;
        let faults = indented(spec.faults.iter().map(|each| fault(each, spec)));
        let record = Record::default()
            .put("version", VERSION)
            .put("device", quoted(&device))
            .put("duration", time(spec.duration))
            .unless("seed", spec.seed, usual.seed, plain)
            .put("policy", plain(spec.policy))
            .unless("slice", spec.slice, usual.slice, time)
            .unless("split", spec.split, usual.split, plain)
            .unless("mps", spec.mps, false, plain)
            .unless("governor", spec.governed, true, |_| "Off")
            .maybe("vram_budget", spec.vram_budget.map(size))
            .unless("max_tenants", spec.max_tenants, usual.max_tenants, plain)
            .nested("timeouts", timeouts)
            .put("tenants", format!("[{}]", indented(tenants)))
            .unless("faults", spec.faults.len(), 0, |_| format!("[{faults}]"));
        Ok(record.block("Scenario") + "\n")
    }

    fn tenant(&self, tenant: &TenantSpec) -> Result<String, Unwritable> {
        let usual = TenantSpec::new("", Arrivals::Backlogged, tenant.work.clone());
        let (vram, usual_vram) = (&tenant.vram, &usual.vram);
        let arrivals =
            tenant.arrivals_file.as_ref().map_or_else(|| arrivals(&tenant.arrivals), |log| self.log(log));
        let record = Record::default()
            .put("name", quoted(&tenant.name))
            .unless("priority", tenant.priority, usual.priority, plain)
            .unless("vram", vram.bytes, usual_vram.bytes, size)
            .put("arrivals", arrivals)
            .maybe("deadline", tenant.deadline_text(period))
            .maybe("minimum_background_progress_pct", tenant.floor.map(percent))
            .unless("progress_window", tenant.progress_window, usual.progress_window, time)
            .put("work", self.work(tenant)?)
            .unless("cut", tenant.cut, usual.cut, plain)
            .unless("sms", tenant.sms, usual.sms, plain)
            .maybe("process", tenant.process.as_deref().map(quoted))
            .unless("queue", tenant.queue, usual.queue, plain)
            .unless("joins", tenant.joins, usual.joins, time)
            .maybe("leaves", tenant.leaves.map(time))
            .unless("load_time", vram.load_time, usual_vram.load_time, time)
            .unless("pinned", vram.pinned, usual_vram.pinned, plain)
            .unless("may_evict", vram.may_evict, usual_vram.may_evict, plain)
            .unless("min_residency", vram.min_residency, usual_vram.min_residency, time)
            .unless("patience", vram.patience, usual_vram.patience, time)
            .maybe("yield_after", vram.yield_after.map(time_or_never))
            .unless("max_wait", vram.max_wait, usual_vram.max_wait, time_or_never)
            .unless("estimate_factor", tenant.estimate_factor, usual.estimate_factor, Ratio::as_f64)
            .nested("expect", expectations(tenant.expect));
        Ok(record.block(""))
    }

    fn work(&self, tenant: &TenantSpec) -> Result<String, Unwritable> {
        if let Some(model) = &tenant.llm {
            return Ok(llm(model));
        }
        let mut ops = &tenant.work.ops[..];
        match (&tenant.work_file, Timed::of(ops)) {
            (Some(path), _) => return Ok(format!("File({})", quoted(&(self.path)(path)))),
            (None, Some(timed)) => {
                let is_usual = tenant.guesses_pieces && timed.pieces == Timed::typical_pieces(timed.solo);
                return Ok(timed.text(!is_usual));
            }
            (None, None) => {}
        }
        let mut lines = Vec::new();
        while let Some(first) = ops.first() {
            // Pieces after a host gap are two operations.
            let pair = ops.get(..2).and_then(Timed::of).filter(|it| it.repeat == 1);
            lines.push(pair.map_or_else(|| op(first), |it| Ok(it.to_string()))?);
            ops = &ops[1 + usize::from(pair.is_some())..];
        }
        Ok(format!("Kernels([{}])", indented(lines)))
    }

    fn log(&self, RequestLog { path, options, .. }: &RequestLog) -> String {
        let record = Record::default()
            .put("path", quoted(&(self.path)(path)))
            .maybe("column", options.column.as_deref().map(quoted))
            .maybe("times", options.times.map(plain))
            .maybe("unit", options.unit.map(time))
            .maybe("time_scale", options.time_scale.map(plain))
            .maybe("size_column", options.size_column.as_deref().map(quoted))
            .maybe("size_reference", options.size_reference.map(plain))
            .maybe("day_first", options.day_first);
        record.line("File")
    }
}

fn arrivals(arrivals: &Arrivals) -> String {
    let record = Record::default();
    match *arrivals {
        Arrivals::Every { period: every, jitter: Nanos::ZERO } => format!("Every({})", period(every)),
        Arrivals::Every { period: every, jitter } => {
            record.put("period", period(every)).put("jitter", time(jitter)).line("Every")
        }
        Arrivals::Poisson { per_second } => record.put("per_second", plain(per_second)).line("Poisson"),
        Arrivals::Bursts { every, random, size, gap } => {
            let record = record.put("every", period(every)).put("size", size);
            record.unless("gap", gap, Nanos::ZERO, time).unless("random", random, false, plain).line("Bursts")
        }
        Arrivals::At(ref jobs) => {
            let job = |&(at, size): &(Nanos, Ratio)| match size {
                Ratio::ONE => time(at),
                size => format!("({}, {})", time(at), size.as_f64()),
            };
            format!("At([{}])", jobs.iter().map(job).collect::<Vec<_>>().join(", "))
        }
        Arrivals::Backlogged => "Backlogged".to_owned(),
    }
}

fn llm(llm: &Llm) -> String {
    let length = |length: &Length| match length {
        Length::Fixed(tokens) => tokens.to_string(),
        Length::Between(least, most) => format!("Between({least}, {most})"),
        Length::Column { name, .. } => format!("Column({})", quoted(name)),
    };
    let batched = |(requests, rate)| format!("(requests: {requests}, output_tokens_per_second: {rate})");
    Record::default()
        .put("prompt_tokens_per_second", llm.prompt_tokens_per_second)
        .put("output_tokens_per_second", llm.output_tokens_per_second)
        .put("prompt_tokens", length(&llm.prompt_tokens))
        .put("output_tokens", length(&llm.output_tokens))
        .unless("max_batch", llm.max_batch, Llm::MAX_BATCH, plain)
        .unless("prompt_chunk", llm.prompt_chunk, Llm::PROMPT_CHUNK, plain)
        .maybe("batched", llm.batched.map(batched))
        .unless("clients", llm.clients, 1, plain)
        .maybe("pieces", llm.pieces)
        .block("Llm")
}

fn op(op: &Op) -> Result<String, Unwritable> {
    let (name, record) = match op.action {
        Action::Kernel(ref launch) => ("", kernel(launch)?),
        Action::Wave { .. } => {
            let timed = Timed::of(std::slice::from_ref(op)).ok_or(Unwritable)?;
            return Ok(timed.text(timed.pieces != 1));
        }
        Action::Copy { bytes, to_host, .. } => {
            (if to_host { "CopyToHost" } else { "CopyToDevice" }, Record::default().put("bytes", size(bytes)))
        }
    };
    Ok(record
        .unless("repeat", op.repeat, 1, plain)
        .unless("host_gap", op.host_gap, Nanos::ZERO, time)
        .line(name))
}

fn kernel(kernel: &Kernel) -> Result<Record, Unwritable> {
    let record = Record::default().put("blocks", kernel.blocks).put("threads", kernel.threads);
    let record = match kernel.demand {
        Demand::Counted { flops, math, bytes, working_set } => record
            .unless("flops", flops, 0.0, |flops| format!("{flops:e}"))
            .unless("math", math, Math::default(), plain)
            .unless("bytes", bytes, Bytes::ZERO, size)
            .maybe("working_set", working_set.map(size)),
        Demand::Tiles { sharing, tile, tiles, reuse } => {
            let inner = Record::default().put("sharing", plain(sharing)).put("size", size(tile));
            record.nested("tiles", inner.put("count", tiles).unless("reuse", reuse, 1, plain))
        }
        Demand::Traced { .. } => return Err(Unwritable),
    };
    Ok(record
        .unless("registers", kernel.registers, Kernel::DEFAULT_REGISTERS, plain)
        .unless("shared_memory", kernel.shared_memory, Bytes::ZERO, size)
        .unless("cluster", kernel.cluster, 1, plain)
        .unless("non_portable_cluster", kernel.non_portable_cluster, false, plain)
        .unless("cooperative", kernel.cooperative, false, plain))
}

fn time_or_never(span: Nanos) -> String {
    if span == Nanos::MAX { "Never".to_owned() } else { time(span) }
}

fn expectations(expect: Expectations) -> Record {
    Record::default()
        .maybe("max_misses", expect.max_misses)
        .maybe("max_p99", expect.max_p99.map(time))
        .maybe("max_first_token_p99", expect.max_first_token_p99.map(time))
        .maybe("max_between_tokens_p99", expect.max_between_tokens_p99.map(time))
        .maybe("min_progress_pct", expect.min_progress.map(percent))
        .maybe("min_window_progress_pct", expect.min_window_progress.map(percent))
        .maybe("max_evictions", expect.max_evictions)
}

fn fault(fault: &Fault, spec: &Spec) -> String {
    let kind = match fault.kind {
        FaultKind::SlowKernels(factor) => format!("SlowKernels({})", factor.as_f64()),
        FaultKind::LateReleases(delay) => format!("LateReleases({})", time(delay)),
        FaultKind::Outsider(bytes) => format!("Outsider({})", size(bytes)),
        bare => plain(bare),
    };
    let record = Record::default()
        .put("kind", kind)
        .maybe("tenant", fault.tenant.and_then(|at| spec.tenants.get(at)).map(|tenant| quoted(&tenant.name)))
        .unless("from", fault.from, Nanos::ZERO, time)
        .unless("until", fault.until, Nanos::MAX, time)
        .unless("chance_pct", fault.chance, Ratio::ONE, percent);
    record.line("")
}
