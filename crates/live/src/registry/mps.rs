//! Who is a client of the daemon's MPS server, and on what terms.

use super::context::Rules;
use crate::books::Record;
use crate::wire::{Join, MpsTerms};

/// One that runs already is what an earlier daemon made it. A server takes only its own user's programs.
pub fn is_client(join: &Join, user: u32, rules: &Rules) -> bool {
    join.mps && (join.running || rules.mps && user == rules.user)
}

/// Why a new tenant's limit on SMs could not be kept.
pub fn objection(record: &Record, rules: &Rules) -> Option<String> {
    let limit = record.sms?;
    match (rules.mps, record.mps) {
        (false, _) => {
            Some(format!("a limit of {limit} needs MPS; start the daemon with `cotenant serve --mps`"))
        }
        (_, false) => {
            Some(format!("a limit of {limit} needs MPS; start it with `cotenant exec`, as the daemon's user"))
        }
        _ => limit.share(rules.sms).err(),
    }
}

/// Nothing for a tenant that is no client.
pub fn terms(record: &Record, rules: &Rules) -> Option<MpsTerms> {
    record.mps.then(|| MpsTerms {
        card: rules.gpu.filter(|&index| index > 0),
        is_background: record.timing.is_none_or(|timing| timing.deadline().is_none()),
        share: record.sms.and_then(|limit| limit.share(rules.sms).ok()),
    })
}
