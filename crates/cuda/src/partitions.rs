//! The tenants' green contexts.

use std::sync::Arc;

use cotenant_core::{GpuError, SplitMode, TenantId};
use cotenant_scenario::profile::{Partition, Partitioning};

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
            error if error.is_no_such_split() => {
                unsupported(format!("the driver cannot cut these partitions: {error}; ask for other counts"))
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
        let (Some(index), Some(cut)) = (self.layout.placement[tenant.index()], self.layout.split) else {
            return Ok(None);
        };
        let device = &self.hardware.device;
        let joins_groups = !device.limits.is_cuda_12_4();
        if self.layout.partitions[index].sms == device.limits.sms && !joins_groups {
            return Ok(None);
        }
        if self.contexts[index].is_none() {
            if self.split.is_none() && joins_groups {
                let up_to = |groups| Split::new(device, None, self.mode, cut.sms_each, groups);
                let split = match up_to(device.limits.sms.0)? {
                    split if split.groups() > cut.groups as usize => up_to(cut.groups)?,
                    split => split,
                };
                let as_due = split.groups() == cut.groups as usize && split.group_size() == cut.sms_each;
                self.split = as_due.then_some(split);
            }
            let Partition { ref groups, with_left_over, .. } = self.layout.partitions[index];
            match &self.split {
                Some(split) => {
                    let groups = groups.start as usize..groups.end as usize;
                    self.contexts[index] = Some(split.context(groups, with_left_over)?);
                }
                None => self.peel()?,
            }
        }
        Ok(self.contexts[index].clone())
    }

    /// Cuts each partition as one group from what those before it left. This serves a driver that
    /// cannot join groups, or that makes fewer of them than the profile's rule gives.
    fn peel(&mut self) -> Result<(), DriverError> {
        let mut partitions: Vec<_> = self.layout.partitions.iter().zip(&mut self.contexts).collect();
        partitions.sort_by_key(|(partition, _)| partition.with_left_over);
        let mut last: Option<Split> = None;
        for (partition, context) in partitions {
            let left = last.take().map(|split| split.context(0..0, true)).transpose()?;
            *context = match left {
                Some(left) if left.sms == partition.sms => Some(left),
                left => {
                    let split = Split::new(&self.hardware.device, left, self.mode, partition.sms, 1)?;
                    Some(last.insert(split).context(0..1, false)?)
                }
            };
        }
        Ok(())
    }
}
