//! One tenant.

use cotenant_core::{Action, Cut, Nanos, Op, Queue, Ratio, Sms, VramTerms, Workload};

use super::fields::Fields;
use super::{Reader, only_holds, span_of};
use crate::limits::MAX_QUEUE;
use crate::syntax::{Node, Shape};
use crate::{Arrivals, Expectations, TenantSpec, Timed};

const CUTS: &[(&str, Cut)] = &[("Kernels", Cut::Kernels), ("Never", Cut::Never), ("Blocks", Cut::Blocks)];
const FLOOR: &str = "minimum_background_progress_pct";

impl Reader<'_> {
    pub(super) fn tenant(&self, node: &Node) -> Option<TenantSpec> {
        let mut fields = self.record(node, "Tenant")?;
        let name = fields.need("name", "\"detector\"").and_then(|node| self.name(node));
        let arrivals = fields.need("arrivals", "Every(\"33ms\")").and_then(|node| self.arrivals(node));
        let work =
            fields.need("work", "Timed(solo: \"13ms\")").and_then(|node| self.work(node, arrivals.as_ref()));
        let (arrivals, work) = if only_holds(node) {
            fields.excuse(&["arrivals", "work"]);
            let ops = vec![Op {
                action: Action::Wave { solo: Nanos::millis(1), memory: Ratio::ZERO },
                repeat: 1,
                host_gap: Nanos::ZERO,
                sync: None,
            }];
            let never_run = Workload { ops, traced_on: None };
            (Some((Arrivals::At([].into()), None)), Some((never_run.into(), None, None)))
        } else {
            (arrivals, work)
        };
        let priority = fields.get("priority", |node| self.whole(node, i32::MIN..=i32::MAX));
        let (deadline, deadline_for) = fields.get("deadline", |node| self.deadline(node)).unzip();
        let floor = fields.get(FLOOR, |node| self.percent(node)).filter(|&floor| floor > Ratio::ZERO);
        let window = fields.get("progress_window", |node| self.lasting(node, "the progress window"));
        let cut = fields.get("cut", |node| self.choice(node, CUTS));
        let sms = fields.get("sms", |node| self.sms(node));
        let process = fields.get("process", |node| self.name(node));
        let queue = fields.get("queue", |node| self.queue(node));
        let joins = fields.get("joins", |node| self.time(node)).unwrap_or_default();
        let leaves = fields.get("leaves", |node| self.time(node));
        let vram = self.vram_terms(&mut fields);
        let estimate_factor = fields.get("estimate_factor", |node| self.factor(node));
        let expect = fields.get("expect", |node| self.expectations(node));
        fields.finish();

        if deadline.is_some() && floor.is_some() {
            let message =
                "a tenant with a `deadline` is foreground, and only a background tenant can have a floor";
            self.report(span_of(node, FLOOR), message, format!("remove `deadline` or `{FLOOR}`"));
        }
        if leaves.is_some_and(|leaves| leaves <= joins) {
            let remedy = format!("make `leaves` later than {joins}; both count from the start of the run");
            self.report(span_of(node, "leaves"), "the tenant leaves no later than it joins", remedy);
        }
        let ((work, work_file, llm), deadline_for) = (work?, deadline_for.unwrap_or_default());
        let limits_tokens =
            expect.is_some_and(|it| it.max_first_token_p99.or(it.max_between_tokens_p99).is_some());
        for (field, is_for_tokens) in [("deadline", !deadline_for.is_whole()), ("expect", limits_tokens)] {
            if is_for_tokens && llm.is_none() {
                let remedy = "describe the work with `Llm(..)`, or limit the time of the whole job";
                self.report(span_of(node, field), "only a language model has tokens", remedy);
            }
        }
        if cut == Some(Cut::Blocks) && work.ops.iter().all(|op| matches!(op.action, Action::Wave { .. })) {
            let remedy = "raise `pieces` to cut it finer, or describe the work with `Kernels([..])`";
            let form = if llm.is_some() { "Llm" } else { "Timed" };
            self.report(span_of(node, "cut"), format!("`{form}` work cannot be cut between blocks"), remedy);
        }
        let (arrivals, arrivals_file) = arrivals?;
        let guesses_pieces = node.field("work").is_some_and(omits_pieces)
            && Timed::of(&work.ops).is_some_and(|it| it.pieces > 1);
        let plain = TenantSpec::new(&name?, arrivals, work);
        Some(TenantSpec {
            priority: priority.unwrap_or(plain.priority),
            arrivals_file,
            deadline,
            deadline_for,
            floor,
            progress_window: window.unwrap_or(plain.progress_window),
            work_file,
            llm,
            guesses_pieces,
            cut: cut.unwrap_or(plain.cut),
            sms: sms.unwrap_or(plain.sms),
            process,
            queue: queue.unwrap_or(plain.queue),
            joins,
            leaves,
            vram,
            estimate_factor: estimate_factor.unwrap_or(plain.estimate_factor),
            expect: expect.unwrap_or(plain.expect),
            ..plain
        })
    }

    fn vram_terms(&self, fields: &mut Fields<'_, '_>) -> VramTerms {
        let mut terms = VramTerms::default();
        fields.fill("vram", &mut terms.bytes, |node| self.size(node));
        fields.fill("pinned", &mut terms.pinned, |node| self.flag(node));
        fields.fill("may_evict", &mut terms.may_evict, |node| self.flag(node));
        fields.fill("load_time", &mut terms.load_time, |node| self.time(node));
        fields.fill("min_residency", &mut terms.min_residency, |node| self.time(node));
        fields.fill("patience", &mut terms.patience, |node| self.time(node));
        terms.yield_after = fields.get("yield_after", |node| self.time_or_never(node));
        fields.fill("max_wait", &mut terms.max_wait, |node| self.time_or_never(node));
        terms
    }

    fn time_or_never(&self, node: &Node) -> Option<Nanos> {
        match node.spelling() {
            Some(word) if word.starts_with(char::is_alphabetic) => {
                self.choice(node, &[("Never", Nanos::MAX)])
            }
            _ => self.time(node),
        }
    }

    fn sms(&self, node: &Node) -> Option<Sms> {
        let count = |node| self.whole(node, 1..=u32::MAX).map(Sms::Count);
        match node.spelling().and_then(|word| word.parse::<u32>().ok()) {
            // So that a sweep can give a range of plain numbers.
            Some(_) if node.span.is_in_setting() => return count(node),
            Some(number) => {
                return self.mismatch(
                    node,
                    "`All`, `Count(..)` or `Rest`",
                    format!("write `Count({number})`"),
                );
            }
            None => {}
        }
        let (form, mut fields) = self.variant(node, &["All", "Count", "Rest"])?;
        let sms = match form {
            "All" => Some(Sms::All),
            "Rest" => Some(Sms::Rest),
            _ => fields.need_leading("count", "8").and_then(count),
        };
        fields.finish();
        sms
    }

    fn queue(&self, node: &Node) -> Option<Queue> {
        let (form, mut fields) = self.variant(node, &["Fifo", "Latest"])?;
        let queue = match form {
            "Latest" => Some(Queue::Latest),
            _ => match fields.leading("bound") {
                Some(node) => self.whole(node, 1..=MAX_QUEUE).map(Queue::Fifo),
                None => Some(Queue::default()),
            },
        };
        fields.finish();
        queue
    }

    fn expectations(&self, node: &Node) -> Option<Expectations> {
        let mut fields = self.record(node, "Expect")?;
        let expect = Expectations {
            max_misses: fields.get("max_misses", |node| self.whole(node, 0..=u64::MAX)),
            max_p99: fields.get::<Nanos>("max_p99", |node| self.time(node)),
            max_first_token_p99: fields.get("max_first_token_p99", |node| self.time(node)),
            max_between_tokens_p99: fields.get("max_between_tokens_p99", |node| self.time(node)),
            min_progress: fields.get("min_progress_pct", |node| self.percent(node)),
            min_window_progress: fields.get("min_window_progress_pct", |node| self.percent(node)),
            max_evictions: fields.get("max_evictions", |node| self.whole(node, 0..=u64::MAX)),
        };
        fields.finish();
        Some(expect)
    }
}

/// Whether `work` is `Timed(..)` with no `pieces`.
fn omits_pieces(work: &Node) -> bool {
    matches!(&work.shape, Shape::Group(Some(form), _) if form.eq_ignore_ascii_case("Timed"))
        && work.field("pieces").is_none_or(|it| it.spelling() == Some("None"))
}
