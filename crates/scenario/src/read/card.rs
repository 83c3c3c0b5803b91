//! The `device`, and whether it can run what the tenants ask for.

use std::sync::Arc;

use cotenant_core::{Action, Demand, Sms, SplitMode};

use super::{Reader, span_of};
use crate::profile::{CardError, Datasheet, Partition};
use crate::syntax::{Node, Shape};
use crate::{Profile, TenantSpec};

impl Reader<'_> {
    pub(super) fn device(&self, node: &Node) -> Option<(String, Arc<Profile>)> {
        let name = self.text(node)?;
        let unreadable = match self.files.profile(name) {
            Ok(profile) => return Some((name.to_owned(), profile)),
            Err(error) => error,
        };
        let is_path = name.contains(['/', '.']) || self.files.resolve(name).is_file();
        match Datasheet::find(name) {
            Err(error) if !is_path || matches!(error, CardError::Figures(_)) => {
                self.refuse(node.span, error.to_string(), error.remedy())
            }
            _ => self.refuse(node.span, unreadable.message, unreadable.remedy),
        }
    }

    pub(super) fn check_fit(
        &self,
        profile: &Profile,
        mps: bool,
        split: SplitMode,
        tenants: &[TenantSpec],
        nodes: &[Node],
    ) {
        let requests: Vec<Sms> = tenants.iter().map(|tenant| tenant.sms).collect();
        match profile.place(mps, split, &requests) {
            Ok(partitioning) => {
                for (position, (tenant, node)) in tenants.iter().zip(nodes).enumerate() {
                    self.check_launches(profile, partitioning.of(position), tenant, node);
                }
            }
            Err(error) => {
                let remedy = if mps {
                    "under MPS, `sms` is the most that a tenant may use"
                } else {
                    "`cotenant devices` lists each card's legal splits"
                };
                self.report(span_of(&nodes[error.tenant], "sms"), error.reason, remedy);
            }
        }
    }

    /// Traced kernels are left out: a backend reshapes those that came from another card.
    fn check_launches(
        &self,
        profile: &Profile,
        partition: Option<&Partition>,
        tenant: &TenantSpec,
        node: &Node,
    ) {
        let work = node.field("work").unwrap_or(node);
        let written = match &work.shape {
            Shape::Group(_, entries) => entries.last().map_or(&[][..], |entry| entry.value.items()),
            _ => &[],
        };
        for (position, op) in tenant.work.ops.iter().enumerate() {
            if let Action::Kernel(kernel) = &op.action
                && !matches!(kernel.demand, Demand::Traced { .. })
                && let Err(error) = profile.check_launch(kernel, partition)
            {
                let message = format!("this kernel cannot launch on the {}: {error}", profile.name);
                let remedy = "change the kernel's shape, the tenant's `sms` or the `device`";
                self.report(written.get(position).unwrap_or(work).span, message, remedy);
            }
        }
    }
}
