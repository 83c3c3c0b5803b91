//! The tree to a [`Spec`], finding every problem in one pass.

mod arrivals;
mod card;
mod faults;
mod fields;
mod llm;
mod tenant;
mod values;
mod work;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::Arc;

use cotenant_core::{Config, Nanos, Policy, SplitMode, Timeouts};

use crate::error::{Flaw, MOST_SHOWN};
use crate::files::Files;
use crate::limits::{self, Effort, MAX_DURATION, MAX_EXTRA_SLICES, MAX_JOBS, MAX_LAUNCHES, VERSION};
use crate::source::Span;
use crate::syntax::Node;
use crate::{Profile, Spec, TenantSpec};

const POLICIES: &[(&str, Policy)] =
    &[("Sliced", Policy::Sliced), ("Priority", Policy::Priority), ("Native", Policy::Native)];
const SPLITS: &[(&str, SplitMode)] = &[("Coscheduled", SplitMode::Coscheduled), ("Fine", SplitMode::Fine)];

/// Which card must be able to run the scenario.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fit {
    Profile,
    /// The backend has a real card, and judges for itself.
    AnyCard,
}

pub(crate) fn read(root: &Node, files: &Files, fit: Fit) -> Result<Spec, Vec<Flaw>> {
    let reader = Reader { files, fit, flaws: RefCell::default() };
    let spec = reader.scenario(root);
    let flaws = reader.flaws.into_inner();
    spec.filter(|_| flaws.is_empty()).ok_or(flaws)
}

pub(crate) fn profile(device: &Node, files: &Files) -> Result<Arc<Profile>, Vec<Flaw>> {
    let reader = Reader { files, fit: Fit::Profile, flaws: RefCell::default() };
    reader.device(device).map(|(_, profile)| profile).ok_or_else(|| reader.flaws.into_inner())
}

struct Reader<'a> {
    files: &'a Files,
    fit: Fit,
    flaws: RefCell<Vec<Flaw>>,
}

impl Reader<'_> {
    fn report(&self, span: Span, message: impl Into<String>, remedy: impl Into<String>) {
        self.flaws.borrow_mut().push(Flaw::new(span, message, remedy));
    }

    fn has_found_enough(&self) -> bool {
        self.flaws.borrow().len() > MOST_SHOWN
    }

    fn refuse<T>(&self, span: Span, message: impl Into<String>, remedy: impl Into<String>) -> Option<T> {
        self.report(span, message, remedy);
        None
    }

    fn scenario(&self, root: &Node) -> Option<Spec> {
        let mut fields = self.record(root, "Scenario")?;
        if let Some(node) = fields.node("version") {
            self.version(node)?;
        }
        let device = fields.need("device", "\"h100\"").and_then(|node| self.device(node));
        let duration = fields.need("duration", "\"30s\"").and_then(|node| self.duration(node));
        let seed = fields.get("seed", |node| self.whole(node, 0..=u64::MAX)).unwrap_or_default();
        let policy = fields.get("policy", |node| self.choice(node, POLICIES)).unwrap_or_default();
        let slice = fields.get("slice", |node| self.lasting(node, "the slice")).unwrap_or(Config::SLICE);
        let split = fields.get("split", |node| self.choice(node, SPLITS)).unwrap_or_default();
        let mps = fields.get("mps", |node| self.flag(node)).unwrap_or_default();
        let governed = fields.get("governor", |node| self.choice(node, &[("On", true), ("Off", false)]));
        let vram_budget = fields.get("vram_budget", |node| self.size(node));
        let max_tenants = fields.get("max_tenants", |node| self.whole(node, 1..=u32::MAX));
        let timeouts = fields.get("timeouts", |node| self.timeouts(node)).unwrap_or_default();
        let list = fields.need("tenants", "[(name: .., arrivals: .., work: ..)]");
        let tenants = list.and_then(|node| self.tenants(node));
        let nodes = list.map_or(&[][..], Node::items);
        // With no work, a run has only the loads to show.
        let is_idle = !nodes.is_empty() && nodes.iter().all(only_holds) && !root.mentions("duration");
        if is_idle {
            fields.excuse(&["duration"]);
        }
        let duration = duration.or(is_idle.then_some(Nanos::seconds(60)));
        let faults = fields.get("faults", |node| self.faults(node, nodes)).unwrap_or_default();
        fields.finish();

        let (device, profile) = device?;
        let tenants = tenants?;
        if self.fit == Fit::Profile {
            self.check_fit(&profile, mps, split, &tenants, nodes);
        }
        let spec = Spec {
            device,
            profile,
            duration: duration?,
            seed,
            policy,
            slice,
            split,
            mps,
            governed: governed.unwrap_or(true),
            vram_budget,
            max_tenants: max_tenants.unwrap_or(Spec::MAX_TENANTS),
            timeouts,
            tenants,
            faults,
        };
        spec.tenants
            .iter()
            .zip(nodes)
            .for_each(|(tenant, node)| self.check_unit(tenant, spec.duration, node));
        self.check_effort(&spec, root, nodes);
        Some(spec)
    }

    /// A later version's fields would all be reported as unknown, so nothing more is read.
    fn version(&self, node: &Node) -> Option<()> {
        match self.whole(node, 1..=u32::MAX)? {
            ..=VERSION => Some(()),
            later => {
                let message =
                    format!("this scenario has version {later}, and this release reads up to {VERSION}");
                self.refuse(node.span, message, "upgrade cotenant")
            }
        }
    }

    fn duration(&self, node: &Node) -> Option<Nanos> {
        let duration = Some(self.lasting(node, "the duration")?).filter(|&duration| duration <= MAX_DURATION);
        duration
            .or_else(|| self.refuse(node.span, "the duration is past the limit of 366 days", "shorten it"))
    }

    fn timeouts(&self, node: &Node) -> Option<Timeouts> {
        let (mut fields, mut timeouts) = (self.record(node, "Timeouts")?, Timeouts::default());
        let read = |node| self.lasting(node, "the time-out");
        fields.fill("drain", &mut timeouts.drain, read);
        fields.fill("release", &mut timeouts.release, read);
        fields.fill("load", &mut timeouts.load, read);
        fields.finish();
        Some(timeouts)
    }

    fn tenants(&self, node: &Node) -> Option<Vec<TenantSpec>> {
        let items = self.list(node)?;
        if items.is_empty() {
            return self.refuse(
                node.span,
                "there are no tenants",
                "add `(name: .., arrivals: .., work: ..)`",
            );
        }
        if let Some(extra) = items.get(Spec::MAX_TENANTS as usize) {
            let message = format!("{} tenants are past the limit of {}", items.len(), Spec::MAX_TENANTS);
            return self.refuse(extra.span, message, "merge tenants that run the same work");
        }
        let mut names = BTreeSet::new();
        for node in items.iter().filter_map(|item| item.field("name")) {
            if let Some(name) = node.spelling().filter(|name| !names.insert(*name)) {
                let message = format!("duplicate name: two tenants are named {name:?}");
                self.report(node.span, message, format!("give each its own name, such as \"{name}-2\""));
            }
        }
        self.each(items, |item| self.tenant(item))
    }

    fn check_effort(&self, spec: &Spec, root: &Node, nodes: &[Node]) {
        let efforts = limits::efforts(spec);
        let within = |count: fn(&Effort) -> f64, limit: f64, noun: &str, field: &str, remedy: &str| {
            let total: f64 = efforts.iter().map(count).sum();
            let worst = efforts.iter().map(count).zip(nodes).max_by(|a, b| a.0.total_cmp(&b.0));
            let Some((_, node)) = worst.filter(|_| total > limit) else { return true };
            let message =
                format!("too much to simulate: about {total:.1e} {noun}, past the limit of {limit:e}");
            let longest = Nanos((spec.duration.0 as f64 * limit / total) as u64);
            self.report(
                root.field(field).map_or_else(|| span_of(node, field), |node| node.span),
                message,
                format!("{remedy}, or shorten `duration` to under {longest}"),
            );
            false
        };
        if within(|effort| effort.jobs, MAX_JOBS, "jobs", "arrivals", "make this tenant's jobs rarer")
            && within(|effort| effort.launches, MAX_LAUNCHES, "launches", "work", "use fewer, longer kernels")
        {
            let remedy =
                format!("lengthen `slice`, and any floor's `progress_window`, towards {}", Config::SLICE);
            within(|effort| effort.extra_slices, MAX_EXTRA_SLICES, "short slices", "slice", &remedy);
        }
    }
}

/// The place of a field's value, or of the group if the field is left out.
fn span_of(node: &Node, field: &str) -> Span {
    node.field(field).unwrap_or(node).span
}

/// Whether the tenant gives a size and no work, to ask what fits.
fn only_holds(node: &Node) -> bool {
    node.mentions("vram") && !node.mentions("arrivals") && !node.mentions("work")
}
