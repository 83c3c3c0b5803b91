//! Green-context partitions: the splits that the driver makes, and which of them serves a set of requests.

use std::cmp::Reverse;
use std::ops::Range;

use cotenant_core::{GpuError, SmCount, Sms, SplitMode, TenantId};

use super::{Profile, SplitRule};

/// What one call to the driver cuts a card into.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Split {
    /// How many equal groups.
    pub groups: u32,
    /// The size of each.
    pub sms_each: SmCount,
    /// The SMs in no group.
    pub left_over: SmCount,
}

/// Some groups of a [`Split`], made into one green context; or the SMs within an MPS client's limit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Partition {
    /// Its groups, in the driver's order.
    pub groups: Range<u32>,
    /// Whether it also has the split's left-over SMs.
    pub with_left_over: bool,
    /// The position of its first SM in [`Profile::gpc_of_each_sm`]; the others follow.
    pub first_sm: u32,
    /// Its size.
    pub sms: SmCount,
    /// The largest cluster that launches in it.
    pub largest_cluster: u32,
}

/// The partitions for the tenants of a run. They are disjoint, except under MPS.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Partitioning {
    /// The one split that they are cut from, if there are any.
    pub split: Option<Split>,
    /// In the order of their groups.
    pub partitions: Vec<Partition>,
    /// For each tenant, the position of its partition, or nothing if it has the whole card.
    pub placement: Vec<Option<usize>>,
    /// The SMs of a split card that are in no partition.
    pub unassigned: SmCount,
}

impl Partitioning {
    /// The partition of the tenant at that position, unless it has the whole card.
    pub fn of(&self, tenant: usize) -> Option<&Partition> {
        self.placement[tenant].map(|partition| &self.partitions[partition])
    }
}

/// Why requests for SMs cannot be served.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{reason}")]
pub struct PartitionError {
    /// The position of the first tenant whose request does not fit.
    pub tenant: usize,
    /// What stands in the way, and what would do instead.
    pub reason: String,
}

impl From<PartitionError> for GpuError {
    fn from(error: PartitionError) -> Self {
        Self::Unsupported { tenant: Some(TenantId(error.tenant as u32)), reason: error.reason }
    }
}

impl Profile {
    /// The rule of that mode.
    pub fn split_rule(&self, mode: SplitMode) -> SplitRule {
        match mode {
            SplitMode::Coscheduled => *self.splits.coscheduled,
            SplitMode::Fine => *self.splits.fine,
        }
    }

    /// What the driver gives when asked for as many groups as it can make of at least `min_sms`.
    pub fn split(&self, mode: SplitMode, min_sms: u32) -> Option<Split> {
        let (rule, sms) = (self.split_rule(mode), self.sms().0);
        let each = min_sms.max(rule.min).checked_next_multiple_of(rule.step)?;
        let groups = (sms / each).min(self.gpcs.iter().map(|gpc| gpc / rule.cluster).sum());
        (groups > 0).then(|| Split {
            groups,
            sms_each: SmCount(each),
            left_over: SmCount(sms - groups * each),
        })
    }

    /// Every split of that mode, smallest groups first.
    pub fn legal_splits(&self, mode: SplitMode) -> Vec<Split> {
        let mut splits: Vec<Split> = (1..=self.sms().0).filter_map(|sms| self.split(mode, sms)).collect();
        splits.dedup();
        splits
    }

    /// The GPC of each SM, in the order in which a split hands them out: whole clusters from each GPC
    /// in turn, then what the GPCs have left.
    pub fn gpc_of_each_sm(&self, mode: SplitMode) -> Vec<u32> {
        let unit = self.split_rule(mode).cluster;
        let mut order = Vec::new();
        for (gpc, &sms) in (0u32..).zip(self.gpcs.iter()) {
            let whole = sms / unit * unit;
            order.extend((0..sms).map(|sm| (if sm < whole { sm / unit } else { u32::MAX }, gpc)));
        }
        order.sort_unstable();
        order.into_iter().map(|(_, gpc)| gpc).collect()
    }

    /// Serves each tenant's request from one split: the one that grants the fewest SMs beyond those asked for.
    pub fn partition(&self, mode: SplitMode, requests: &[Sms]) -> Result<Partitioning, PartitionError> {
        self.best_partitioning(mode, requests).ok_or_else(|| {
            let fits = |tenant: &usize| self.best_partitioning(mode, &requests[..=*tenant]).is_some();
            let tenant = (0..requests.len()).find(|tenant| !fits(tenant)).unwrap_or_default();
            PartitionError { tenant, reason: self.why_not(mode, &requests[..=tenant]) }
        })
    }

    fn best_partitioning(&self, mode: SplitMode, requests: &[Sms]) -> Option<Partitioning> {
        let counts = counts(requests);
        if counts.is_empty() {
            return Some(Partitioning { placement: vec![None; requests.len()], ..Partitioning::default() });
        }
        if counts.len() > self.sms().0 as usize || counts.iter().any(|&(_, count)| count == 0) {
            return None;
        }
        // The left-over SMs go to a tenant that gave a count only if nothing else fits.
        let splits = self.legal_splits(mode);
        let best = |takers: &[Option<usize>]| {
            let ways = takers.iter().flat_map(|&taker| splits.iter().map(move |&split| (split, taker)));
            ways.filter_map(|(split, taker)| self.cut(mode, requests, split, taker)).min_by_key(|cut| {
                let granted: SmCount =
                    counts.iter().filter_map(|&(tenant, _)| cut.of(tenant)).map(|p| p.sms).sum();
                (granted, Reverse(cut.split.map(|split| split.sms_each)))
            })
        };
        let takers: Vec<_> = counts.iter().rev().map(|&(tenant, _)| Some(tenant)).collect();
        best(&[None]).or_else(|| best(&takers))
    }

    /// Deals out the groups of `split` in the tenants' order, those of `taker` last and with the left-over SMs.
    fn cut(
        &self,
        mode: SplitMode,
        requests: &[Sms],
        split: Split,
        taker: Option<usize>,
    ) -> Option<Partitioning> {
        let mut cut =
            Partitioning { split: Some(split), placement: vec![None; requests.len()], ..Default::default() };
        let mut counts = counts(requests);
        counts.sort_by_key(|&(tenant, _)| Some(tenant) == taker);
        let make = |groups: Range<u32>, with_left_over: bool| Partition {
            first_sm: groups.start * split.sms_each.0,
            sms: split.sms_each * groups.len() as u32 + split.left_over * u32::from(with_left_over),
            largest_cluster: self.split_rule(mode).cluster.min(*self.clusters.largest),
            groups,
            with_left_over,
        };
        let mut dealt = 0;
        for (tenant, count) in counts {
            let takes_left_over = Some(tenant) == taker;
            let needed = count.saturating_sub(split.left_over.0 * u32::from(takes_left_over));
            let needed = needed.div_ceil(split.sms_each.0);
            if needed > split.groups - dealt {
                return None;
            }
            let first = if takes_left_over { split.groups - needed } else { dealt };
            cut.placement[tenant] = Some(cut.partitions.len());
            cut.partitions.push(make(first..first + needed, takes_left_over));
            dealt += needed;
        }
        let start =
            cut.partitions.iter().filter(|p| !p.with_left_over).map(|p| p.groups.end).max().unwrap_or(0);
        let rest = make(start..start + split.groups - dealt, taker.is_none() && !split.left_over.is_zero());
        if !requests.contains(&Sms::Rest) {
            cut.unassigned = rest.sms;
            return Some(cut);
        }
        for (place, _) in cut.placement.iter_mut().zip(requests).filter(|(_, request)| **request == Sms::Rest)
        {
            *place = Some(cut.partitions.len());
        }
        (!rest.sms.is_zero()).then(|| {
            cut.partitions.push(rest);
            cut
        })
    }

    /// Explains why the last of `requests` does not fit beside the others.
    fn why_not(&self, mode: SplitMode, requests: &[Sms]) -> String {
        let (name, sms, rule) = (&self.name, self.sms(), self.split_rule(mode));
        let asked: u64 = counts(requests).iter().map(|&(_, count)| u64::from(count)).sum();
        match requests[requests.len() - 1] {
            Sms::Count(0) => format!("a partition needs SMs; the smallest on the {name} has {}", rule.min),
            Sms::Count(count) if count > sms.0 => {
                format!("{count} SMs are asked for, but the {name} has {sms}; ask for fewer, or for `All`")
            }
            _ if asked > u64::from(sms.0) => {
                format!("the partitions add up to {asked} SMs, but the {name} has {sms}; ask for fewer")
            }
            Sms::Rest | Sms::All => {
                format!(
                    "the other partitions leave none of the {name}'s {sms} SMs for `Rest`; make them smaller"
                )
            }
            Sms::Count(_) => {
                let finer = mode == SplitMode::Coscheduled
                    && self.best_partitioning(SplitMode::Fine, requests).is_some();
                format!(
                    "no split of the {name}'s {sms} SMs holds these partitions{}: they are made of equal groups of at least {} SMs, in multiples of {}; {}",
                    if requests.contains(&Sms::Rest) { " and leaves some for `Rest`" } else { "" },
                    rule.min,
                    rule.step,
                    if finer {
                        "ask for fewer SMs, or set `split: Fine`"
                    } else {
                        "ask for fewer SMs, or for multiples of one size"
                    },
                )
            }
        }
    }
}

/// The tenants that ask for a count, and their counts.
fn counts(requests: &[Sms]) -> Vec<(usize, u32)> {
    let count = |(tenant, request): (usize, &Sms)| match request {
        Sms::Count(count) => Some((tenant, *count)),
        Sms::All | Sms::Rest => None,
    };
    requests.iter().enumerate().filter_map(count).collect()
}

#[cfg(test)]
mod tests {
    use cotenant_core::Sms::{All, Count, Rest};
    use cotenant_core::SplitMode::{Coscheduled, Fine};

    use super::*;

    fn table(card: &str, mode: SplitMode, asked: &[u32]) -> Vec<(u32, u32, u32)> {
        let profile = Profile::built_in(card).unwrap();
        let row = |split: Split| (split.groups, split.sms_each.0, split.left_over.0);
        asked.iter().map(|&sms| row(profile.split(mode, sms).unwrap())).collect()
    }

    fn granted(card: &str, requests: &[Sms]) -> Result<Vec<u32>, PartitionError> {
        let profile = Profile::built_in(card).unwrap();
        let cut = profile.partition(Coscheduled, requests)?;
        let mut owners = vec![0; profile.sms().0 as usize];
        for partition in &cut.partitions {
            (0..partition.sms.0).for_each(|sm| owners[(partition.first_sm + sm) as usize] += 1);
        }
        assert!(owners.iter().all(|&count| count <= 1), "partitions overlap: {cut:?}");
        Ok((0..requests.len()).map(|tenant| cut.of(tenant).map_or(profile.sms(), |p| p.sms).0).collect())
    }

    #[test]
    fn the_rtx_3070_gives_its_published_splits() {
        let expected = [(10, 4, 0), (10, 4, 0), (5, 8, 0), (2, 16, 8)];
        assert_eq!(table("rtx3070-laptop", Coscheduled, &[2, 4, 8, 16]), expected);
    }

    #[test]
    fn the_h200_gives_its_measured_splits() {
        let asked = [1, 2, 4, 8, 10, 16, 24, 32, 40, 48, 64, 66, 128];
        let common = [(8, 16, 4), (5, 24, 12), (4, 32, 4), (3, 40, 12), (2, 48, 36), (2, 64, 4)];
        let coscheduled = [&[(15, 8, 12); 4][..], &[(8, 16, 4)], &common, &[(1, 72, 60), (1, 128, 4)]];
        let small = [(66, 2, 0), (66, 2, 0), (33, 4, 0), (16, 8, 4), (13, 10, 2)];
        assert_eq!(table("h200", Coscheduled, &asked), coscheduled.concat());
        assert_eq!(table("h200", Fine, &asked), [&small[..], &common, &[(2, 66, 0), (1, 128, 4)]].concat());
    }

    #[test]
    fn requests_are_served_from_one_split() {
        assert_eq!(granted("rtx3070-laptop", &[Count(10), All, Rest]), Ok(vec![10, 40, 30]));
        assert_eq!(granted("rtx3070-laptop", &[Count(10), Count(16), Rest, Rest]), Ok(vec![12, 16, 12, 12]));
        assert_eq!(granted("rtx3070-laptop", &[Count(6), Count(34)]), Ok(vec![6, 34]));
        assert_eq!(granted("h200", &[Rest, Count(10), Count(96)]), Ok(vec![20, 16, 96]));
        assert_eq!(granted("h200", &[Count(68), Count(64)]), Ok(vec![68, 64]));
        assert_eq!(granted("h200", &[Count(132)]), Ok(vec![132]));
        assert_eq!(granted("h200", &[Rest]), Ok(vec![132]));
    }

    #[test]
    fn the_first_request_that_does_not_fit_is_blamed() {
        let blamed = |requests: &[Sms]| granted("rtx3070-laptop", requests).unwrap_err().tenant;
        assert_eq!(blamed(&[All, Count(41)]), 1);
        assert_eq!(blamed(&[Count(u32::MAX)]), 0);
        assert_eq!(blamed(&[Count(0), Rest]), 0);
        assert_eq!(blamed(&[Count(40), Rest]), 1);
        assert_eq!(blamed(&[Count(20), Count(20), Count(4), All]), 2);
    }
}
