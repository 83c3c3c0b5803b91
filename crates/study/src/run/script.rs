//! A scenario's joins, arrivals and leaves as one stream in order of time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::iter;

use cotenant_core::{Event, Nanos, TenantId, Terms};
use cotenant_scenario::{Spec, TenantSpec, arrivals};

/// Every tenant is declared at the start, so that one that joins later is expected.
/// At one instant, events keep the order of their tenants.
pub(super) fn script(spec: &Spec, terms: Vec<Terms>) -> impl Iterator<Item = (Nanos, Event)> {
    let declarations = (0..).map(TenantId).zip(terms).zip(&spec.tenants).flat_map(|((tenant, terms), of)| {
        let serves = of.llm.as_ref().map(|_| Event::Serves { tenant, deadline_for: of.deadline_for });
        iter::once(Event::Declared { tenant, terms: Box::new(terms) })
            .chain(serves)
            .map(|it| (Nanos::ZERO, it))
    });
    let mut lives: Vec<_> =
        (0..).zip(&spec.tenants).map(|(id, tenant)| life(spec, TenantId(id), tenant).peekable()).collect();
    let mut order: BinaryHeap<_> = lives
        .iter_mut()
        .enumerate()
        .filter_map(|(index, life)| Some(Reverse((life.peek()?.0, index))))
        .collect();
    declarations.chain(iter::from_fn(move || {
        let Reverse((_, index)) = order.pop()?;
        let next = lives[index].next();
        order.extend(lives[index].peek().map(|&(at, _)| Reverse((at, index))));
        next
    }))
}

/// A language model's server takes its requests itself, and leaves when it has answered them.
fn life(spec: &Spec, tenant: TenantId, of: &TenantSpec) -> impl Iterator<Item = (Nanos, Event)> {
    iter::once((of.joins, Event::Joined { tenant }))
        .chain(
            arrivals(of, spec.seed, spec.duration)
                .map(move |(at, size)| (at, Event::Arrived { tenant, at, size })),
        )
        .chain(of.leaves.map(|at| (at, Event::Left { tenant })))
        .take(if of.llm.is_some() { 1 } else { usize::MAX })
}
