//! From an allocated claim to a tenant's terms.
//!
//! Memory and time come from the allocation, which only the scheduler writes. The claim's own parameters can shape
//! them, and never add to them.

mod parameters;
#[cfg(test)]
mod tests;

use k8s_openapi::api::resource::v1::{
    DeviceAllocationConfiguration, DeviceAllocationResult, DeviceRequestAllocationResult, ResourceClaim,
};
use serde_json::Value;

use self::parameters::{NAMES, Parameters};
use crate::slice::{FOREGROUND, TIME, VRAM, pool};
use crate::{DRIVER, quantity};

/// Less than any CUDA context takes. It catches `vram: 8`, which means 8 bytes.
const LEAST_VRAM_MIB: u64 = 64;
/// The daemon's limit, in bytes.
const LONGEST_NAME: usize = 128;

/// Why a claim cannot become a tenant. The kubelet puts the text in an event on the pod.
#[derive(Debug, PartialEq, thiserror::Error)]
#[allow(missing_docs, reason = "each message says it")]
pub enum BadClaim {
    #[error("the scheduler has allocated it no card of {DRIVER}")]
    NotAllocated,
    #[error(
        "it has {0} shares of cards, and a claim is one tenant on one card; ask for one, with no `count`"
    )]
    SeveralShares(usize),
    #[error("its card, {0}, is on another node; leave the pod's `nodeName` out")]
    OtherNode(String),
    #[error("`adminAccess` would use the card without a share of it; leave it out")]
    AdminAccess,
    #[error(
        "its allocation has no whole amount of `{0}`; turn on the feature gate DRAConsumableCapacity in the API \
         server and the scheduler, and create the claim again"
    )]
    NoCapacity(&'static str),
    #[error("its {0} MiB of `vram` cannot hold a CUDA context; write a size with its unit, such as 4Gi")]
    TooLittleVram(u64),
    #[error("its `parameters` must be names with values, such as `period: 33ms`")]
    NotAnObject,
    #[error("there is no parameter {0:?}; there are {names}, and sizes go in `capacity.requests`", names = NAMES.join(", "))]
    UnknownParameter(String),
    #[error("the parameter `{name}` is {found}; write {expected}")]
    Value { name: &'static str, found: Value, expected: &'static str },
    #[error(
        "its `floor` of {floor}% is more than its `time` of {time}%; raise `time` in `capacity.requests`"
    )]
    FloorAboveTime { floor: f64, time: u64 },
    #[error(
        "a claim with a `period` or a `deadline` is foreground, and cannot have a `floor`; leave one of them out"
    )]
    BothKinds,
    #[error("it has a `period` or a `deadline`, so it must ask for `foreground: 1` in `capacity.requests`")]
    NoForeground,
    #[error(
        "it has a `period` or a `deadline`, so it must ask for `time` in `capacity.requests`: the percentage of the \
         card's time that its jobs take"
    )]
    NoTime,
    #[error("it asks for `foreground`, but has no `period` or `deadline` in its `parameters`; give it one")]
    NoDeadline,
    #[error(
        "a `lead` is kept before each periodic job, so it needs a `period`; give one, or leave `lead` out"
    )]
    LeadWithoutPeriod,
}

/// A claim's share of a card.
#[derive(Debug, PartialEq, Eq)]
pub struct Share {
    /// The request by which the pod's containers refer to it.
    pub request: String,
    /// The card's name as a device.
    pub device: String,
    /// Its reservation, which is also its cap.
    pub vram_mib: u64,
    /// All its terms, as options of `cotenant exec`.
    pub options: Vec<String>,
}

impl Share {
    /// What `claim` gets on `node`.
    pub fn of(claim: &ResourceClaim, node: &str) -> Result<Self, BadClaim> {
        let allocation =
            claim.status.as_ref().and_then(|status| status.allocation.as_ref()?.devices.as_ref());
        let allocation = allocation.ok_or(BadClaim::NotAllocated)?;
        let result = only_result(allocation, node)?;
        let consumed = |name| {
            let amount = result.consumed_capacity.as_ref().and_then(|all| quantity::read(all.get(name)?));
            amount.ok_or(BadClaim::NoCapacity(name))
        };
        let vram_mib = consumed(VRAM)? >> 20;
        if vram_mib < LEAST_VRAM_MIB {
            return Err(BadClaim::TooLittleVram(vram_mib));
        }
        // An alternative under `firstAvailable` is named REQUEST/ALTERNATIVE.
        let request = result.request.split_once('/').map_or(result.request.as_str(), |(request, _)| request);
        let parameters = parameters_for(allocation, [request, &result.request])?;

        // The scheduler never allocates more than the budget, so no claim has to make room for another.
        let mut options = vec![
            format!("--name={}", tenant_name(claim)),
            format!("--vram={vram_mib}MiB"),
            "--pinned".into(),
        ];
        options.extend(option("priority", parameters.priority));
        options.extend(timing(parameters, consumed(TIME)?, consumed(FOREGROUND)? > 0)?);
        Ok(Self { request: request.into(), device: result.device.clone(), vram_mib, options })
    }
}

fn only_result<'a>(
    allocation: &'a DeviceAllocationResult,
    node: &str,
) -> Result<&'a DeviceRequestAllocationResult, BadClaim> {
    let ours: Vec<_> = allocation.results.iter().flatten().filter(|result| result.driver == DRIVER).collect();
    match ours[..] {
        [] => Err(BadClaim::NotAllocated),
        [result] if result.pool != pool(node, &result.device) => {
            Err(BadClaim::OtherNode(result.pool.clone()))
        }
        [result] if result.admin_access == Some(true) => Err(BadClaim::AdminAccess),
        [result] => Ok(result),
        _ => Err(BadClaim::SeveralShares(ours.len())),
    }
}

/// The class's parameters are defaults for the claim's.
fn parameters_for(allocation: &DeviceAllocationResult, names: [&str; 2]) -> Result<Parameters, BadClaim> {
    let applies = |config: &&DeviceAllocationConfiguration| {
        let requests = config.requests.as_deref().unwrap_or_default();
        requests.is_empty() || requests.iter().any(|request| names.contains(&request.as_str()))
    };
    let mut configs: Vec<_> = allocation.config.iter().flatten().filter(applies).collect();
    configs.sort_by_key(|config| config.source != "FromClass");
    let ours = configs.iter().filter_map(|config| config.opaque.as_ref()).filter(|it| it.driver == DRIVER);
    Parameters::read(ours.map(|opaque| &opaque.parameters.0))
}

fn timing(parameters: Parameters, time: u64, has_foreground: bool) -> Result<Vec<String>, BadClaim> {
    let Parameters { period, deadline, lead, floor, progress_window, .. } = parameters;
    if lead.is_some() && period.is_none() {
        return Err(BadClaim::LeadWithoutPeriod);
    }
    let window = option("progress-window", progress_window);
    let options = if period.is_some() || deadline.is_some() {
        match () {
            () if floor.is_some() => return Err(BadClaim::BothKinds),
            () if !has_foreground => return Err(BadClaim::NoForeground),
            () if time == 0 => return Err(BadClaim::NoTime),
            () => vec![option("period", period), option("deadline", deadline), option("lead", lead), window],
        }
    } else {
        match floor.unwrap_or(time as f64) {
            _ if has_foreground => return Err(BadClaim::NoDeadline),
            floor if floor > time as f64 => return Err(BadClaim::FloorAboveTime { floor, time }),
            floor => vec![option("floor", (floor > 0.0).then_some(floor)), window],
        }
    };
    Ok(options.into_iter().flatten().collect())
}

/// One word, so that no value can be read as a further option.
fn option(name: &str, value: Option<impl std::fmt::Display>) -> Option<String> {
    value.map(|value| format!("--{name}={value}"))
}

/// NAMESPACE/CLAIM. One that is too long ends in the claim's UID instead, and so stays unique.
fn tenant_name(claim: &ResourceClaim) -> String {
    let [namespace, name, uid] = [&claim.metadata.namespace, &claim.metadata.name, &claim.metadata.uid]
        .map(|text| text.as_deref().unwrap_or_default());
    let whole = format!("{namespace}/{name}");
    if whole.len() <= LONGEST_NAME {
        return whole;
    }
    let start: String = whole.chars().take(LONGEST_NAME.saturating_sub(uid.len() + 1)).collect();
    format!("{start}/{uid}")
}
