//! What keeps a card from taking another tenant.

use cotenant_report::wording::list;
use serde::Serialize;

use super::demand::{RESOURCES, Resource, lacking};
use super::judge::{Depth, Judge};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Limit {
    /// The sums leave room, but a simulation with one more tenant fails.
    Promises,
    /// It could take more.
    None,
    #[serde(untagged)]
    Lacks(Resource),
}

impl Resource {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Time => "time",
            Self::Memory => "memory",
            Self::Sms => "SMs",
            Self::Places => "`max_tenants`",
        }
    }
}

/// The limit of `card`, and a sentence about it, from trying the lightest of the `placed` units that it has room for.
pub(super) fn find(judge: &Judge, card: &[usize], placed: &[usize]) -> (Limit, String) {
    let (fleet, load) = (judge.fleet, judge.fleet.load(card));
    let with = |unit: usize| fleet.shares_of([&load, &fleet.units[unit].load]);
    let others: Vec<usize> = placed.iter().copied().filter(|unit| !card.contains(unit)).collect();
    if others.is_empty() {
        return (Limit::None, "it holds every tenant".to_owned());
    }
    let fitting = others.iter().copied().filter(|&unit| lacking(with(unit)).is_none());
    let Some(guest) = fitting.min_by(|&a, &b| fleet.units[a].weight.total_cmp(&fleet.units[b].weight)) else {
        let kept_out =
            |resource: Resource| others.iter().filter(|&&it| with(it)[resource as usize] > 1.0).count();
        let shares = fleet.shares(&load);
        let mut short: Vec<_> = RESOURCES.into_iter().filter(|&it| kept_out(it) > 0).collect();
        short.sort_by(|&a, &b| {
            kept_out(b).cmp(&kept_out(a)).then(shares[b as usize].total_cmp(&shares[a as usize]))
        });
        if kept_out(short[0]) == others.len() {
            short.truncate(1);
        }
        let names: Vec<_> = short.iter().map(|it| it.name().to_owned()).collect();
        return (
            Limit::Lacks(short[0]),
            format!("{}: no other tenant fits in what is left", list(&names, 4)),
        );
    };
    let names: Vec<_> =
        fleet.units[guest].tenants.iter().map(|&it| fleet.spec.tenants[it].name.clone()).collect();
    let (names, larger) = (list(&names, 3), [card, &[guest]].concat());
    match judge.finding(&larger, Depth::Screening).and_then(|_| judge.finding(&larger, Depth::Full)) {
        Ok(_) => (Limit::None, format!("nothing: it has room for {names} too")),
        Err(failure) => (Limit::Promises, format!("its promises: in a trial with {names} too, {failure}")),
    }
}
