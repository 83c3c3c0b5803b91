//! The list of `faults`.

use cotenant_core::{Nanos, Ratio};

use super::{Reader, span_of};
use crate::error::suggest;
use crate::limits::MAX_FAULTS;
use crate::syntax::Node;
use crate::{Fault, FaultKind};

const KINDS: &[&str] = &[
    "SlowKernels",
    "HostStall",
    "FailedLaunches",
    "FailedAllocations",
    "LateReleases",
    "FailedReleases",
    "Crash",
    "Outsider",
];

impl Reader<'_> {
    pub(super) fn faults(&self, node: &Node, tenants: &[Node]) -> Option<Vec<Fault>> {
        let items = self.list(node)?;
        if let Some(extra) = items.get(MAX_FAULTS) {
            let message = format!("{} faults are past the limit of {MAX_FAULTS}", items.len());
            return self.refuse(extra.span, message, "use longer spans with a `chance_pct`");
        }
        let names: Vec<&str> =
            tenants.iter().map(|node| node.field("name").and_then(Node::spelling).unwrap_or("")).collect();
        self.each(items, |item| self.fault(item, &names))
    }

    fn fault(&self, node: &Node, names: &[&str]) -> Option<Fault> {
        let mut fields = self.record(node, "Fault")?;
        let kind = fields.need("kind", "SlowKernels(2.0)").and_then(|node| self.fault_kind(node));
        let from = fields.get("from", |node| self.time(node)).unwrap_or_default();
        let until = fields.get("until", |node| self.time(node)).unwrap_or(Nanos::MAX);
        let tenant = fields.get("tenant", |node| self.tenant_named(node, names));
        let chance = fields.get("chance_pct", |node| self.percent(node)).unwrap_or(Ratio::ONE);
        fields.finish();
        if until < from {
            let remedy = format!("make `until` later than {from}; both count from the start of the run");
            return self.refuse(span_of(node, "until"), "the fault stops before it starts", remedy);
        }
        Some(Fault { from, until, tenant, chance, kind: kind? })
    }

    fn tenant_named(&self, node: &Node, names: &[&str]) -> Option<usize> {
        let name = self.text(node)?;
        let position = names.iter().position(|known| *known == name);
        position
            .or_else(|| self.refuse(node.span, format!("no tenant is named {name:?}"), suggest(name, names)))
    }

    fn fault_kind(&self, node: &Node) -> Option<FaultKind> {
        let (form, mut fields) = self.variant(node, KINDS)?;
        let mut value = |name, example| fields.need_leading(name, example);
        let kind = match form {
            "SlowKernels" => {
                value("factor", "2.0").and_then(|node| self.factor(node)).map(FaultKind::SlowKernels)
            }
            "LateReleases" => {
                value("delay", "\"2s\"").and_then(|node| self.time(node)).map(FaultKind::LateReleases)
            }
            "Outsider" => {
                value("bytes", "\"2GiB\"").and_then(|node| self.size(node)).map(FaultKind::Outsider)
            }
            "HostStall" => Some(FaultKind::HostStall),
            "FailedLaunches" => Some(FaultKind::FailedLaunches),
            "FailedAllocations" => Some(FaultKind::FailedAllocations),
            "FailedReleases" => Some(FaultKind::FailedReleases),
            _ => Some(FaultKind::Crash),
        };
        fields.finish();
        kind
    }
}
