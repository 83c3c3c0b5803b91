//! A policy is one file and one line of wiring.

use cotenant_core::policy::{Decision, Lane, Policy};
use cotenant_core::{Ground, Nanos};
use cotenant_report::Tally;
use cotenant_study::run::Run;

use crate::scenario;
use crate::slices::{background, progress};

/// Gives each tenant with work one piece in turn, whatever its priority.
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
            lane.grant(slot, Ground::Spare, Nanos::ZERO, decision);
        }
        Nanos::MAX
    }
}

#[test]
fn round_robin_shares_the_card_by_the_lengths_of_the_pieces() {
    let tenants = [background("a", 1.0, "priority: 9"), background("b", 3.0, ""), background("c", 6.0, "")];
    let spec = scenario(r#"duration: "2s""#, &tenants.each_ref().map(String::as_str));
    let (run, mut gpu) = Run::simulated(&spec).unwrap();
    let mut tally = Tally::new(run.header());
    let ending = run.with_policy(|_| Box::<RoundRobin>::default()).drive(&mut gpu, &mut tally).unwrap();
    let results = tally.finish(&ending);
    let shares: Vec<_> = results.tenants.iter().map(|it| progress(it).round()).collect();
    assert_eq!(shares, [10.0, 30.0, 60.0], "{results}");
}
