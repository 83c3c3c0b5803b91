//! The rules of the sliced policy, in the order of its promises.

mod beside;
mod deadlines;
mod eager;
mod floor;
mod harm;
mod leeway;
mod shedding;
mod spare;
mod starving;
mod trickle;

use super::round::Round;

/// Offers the card to every tenant that should have it, the most entitled first.
pub(super) fn apply(round: &mut Round) {
    floor::at_its_latest_start(round);
    floor::in_slack(round);
    beside::long_pieces(round);
    eager::by_turns(round);
    trickle::in_slack(round);
    deadlines::in_order(round);
    floor::at_its_pace(round);
    spare::in_turn(round);
    beside_the_kernels(round);
}

/// No waste: copies and the host's work go on while others have the SMs.
fn beside_the_kernels(round: &mut Round) {
    for position in 0..round.queues.off_sms.len() {
        match round.queues.off_sms.get(position) {
            Some(((false, _), slot)) => deadlines::offer(round, slot),
            Some(((true, _), slot)) => spare::offer(round, slot),
            None => {}
        }
    }
}
