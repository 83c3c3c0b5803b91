//! The tenants' green contexts, all cut from one split.

use std::sync::Arc;

use cotenant_core::{GpuError, SplitMode, TenantId};
use cotenant_scenario::profile::Partitioning;

use crate::driver::{DriverError, GreenContext, Split, Stream};
use crate::hardware::Hardware;

/// The partitions of a run, each made when a tenant first needs it.
pub struct Partitions {
    hardware: Arc<Hardware>,
    layout: Partitioning,
    mode: SplitMode,
    split: Option<Split>,
    contexts: Vec<Option<Arc<GreenContext>>>,
}

impl Partitions {
    pub fn new(hardware: &Arc<Hardware>, layout: Partitioning, mode: SplitMode) -> Self {
        let contexts = vec![None; layout.partitions.len()];
        Self { hardware: hardware.clone(), layout, mode, split: None, contexts }
    }

    /// A stream on the tenant's SMs.
    pub fn stream(&mut self, tenant: TenantId, priority: u32) -> Result<Stream, GpuError> {
        let unsupported = |reason| GpuError::Unsupported { tenant: Some(tenant), reason };
        let made = self
            .context(tenant)
            .and_then(|context| Stream::new(&self.hardware.device, context.as_ref(), priority));
        let stream = made.map_err(|error| match error {
            error if error.is_unsupported() => {
                unsupported(format!("partitions need green contexts, but {error}; use `sms: All`"))
            }
            error => error.into(),
        })?;
        match self.layout.of(tenant.index()).filter(|due| due.sms != stream.sms()) {
            Some(due) => Err(unsupported(format!(
                "the driver gave a partition {} SMs where its usual rules give {}; ask for another count",
                stream.sms(),
                due.sms
            ))),
            None => Ok(stream),
        }
    }

    fn context(&mut self, tenant: TenantId) -> Result<Option<Arc<GreenContext>>, DriverError> {
        let (Some(index), Some(cut)) = (self.layout.seats[tenant.index()], self.layout.split) else {
            return Ok(None);
        };
        if self.contexts[index].is_none() {
            let split = match &mut self.split {
                Some(split) => split,
                none => none.insert(Split::new(&self.hardware.device, self.mode, cut.sms_each)?),
            };
            let partition = &self.layout.partitions[index];
            let group = |group: u32| split.groups().min(group as usize);
            let groups = group(partition.groups.start)..group(partition.groups.end);
            self.contexts[index] = Some(split.context(groups, partition.with_left_over)?);
        }
        Ok(self.contexts[index].clone())
    }
}
