//! A policy is one file and one line of wiring.

use cotenant_core::policy::{Decision, Lane, Policy};
use cotenant_core::{Ground, Nanos};
use cotenant_report::Tally;
use cotenant_study::run::Run;

use crate::scenario;
use crate::slices::{background, progress};

/// Gives each tenant with work 2 ms in turn, whatever its priority.
#[derive(Debug, Default)]
struct RoundRobin {
    last: usize,
}

impl Policy for RoundRobin {
    fn decide(&mut self, lane: &mut Lane, decision: &mut Decision) -> Nanos {
        lane.take_changed(&mut Vec::new());
        let ready = lane.tenants().filter(|(_, it)| it.next_piece().is_some()).map(|(slot, _)| slot);
        let next = ready.min_by_key(|&slot| (slot <= self.last, slot));
        if let Some(slot) = next.filter(|_| lane.tenants().all(|(_, it)| it.in_flight() == 0)) {
            self.last = slot;
            lane.grant(slot, Ground::Spare, Nanos::millis(2), decision);
        }
        Nanos::MAX
    }
}

#[test]
fn round_robin_shares_the_card_evenly() {
    let tenants = [background("a", 0.5, "priority: 9"), background("b", 2.0, ""), background("c", 0.1, "")];
    let spec = scenario(r#"duration: "2s""#, &tenants.each_ref().map(String::as_str));
    let (run, mut gpu) = Run::simulated(&spec).unwrap();
    let mut tally = Tally::new(run.header());
    let ending = run.with_policy(|_| Box::<RoundRobin>::default()).drive(&mut gpu, &mut tally).unwrap();
    let results = tally.finish(&ending);
    assert!(results.tenants.iter().all(|it| (28.0..38.0).contains(&progress(it))), "{results}");
}
