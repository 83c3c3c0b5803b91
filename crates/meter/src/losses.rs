//! How far a program has fallen behind where it would be alone. A floor is kept in the time that is left.

use crate::time::MICROSECOND;

/// Work that ends early makes up for so much work that ends late, so that noise in the estimates is no loss.
const NOISE: u64 = 200 * MICROSECOND;

#[derive(Clone, Debug, Default)]
pub struct Losses {
    pub total: u64,
    /// How much further ahead of the card the host would be, had it not been held.
    lead: u64,
    early: u64,
}

impl Losses {
    /// A launch goes, after being `held` for so long, to a card that has been `idle` for so long. Holding the host
    /// costs nothing until the card runs out of work that the host would have queued.
    pub fn launching(&mut self, held: u64, idle: u64) {
        let lost = idle.min(self.lead + held);
        (self.total, self.lead) = (self.total + lost, self.lead + held - lost);
    }

    /// Work in flight is this much later than it should be, beside another tenant's.
    pub fn late(&mut self, by: u64) {
        let lost = by.saturating_sub(self.early);
        self.early -= by - lost;
        (self.total, self.lead) = (self.total + lost, self.lead.saturating_sub(lost));
    }

    pub fn early(&mut self, by: u64) {
        self.early = (self.early + by).min(NOISE);
    }

    /// The host has waited for the card, as it would have alone.
    pub fn synchronized(&mut self) {
        self.lead = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hold_is_a_loss_only_when_the_card_idles_for_it() {
        let mut losses = Losses::default();
        losses.launching(900, 0);
        assert_eq!(losses.total, 0);
        losses.launching(0, 500);
        assert_eq!(losses.total, 500, "alone, that gap would have passed behind queued work");
        losses.synchronized();
        losses.launching(0, 500);
        losses.launching(300, 800);
        assert_eq!(losses.total, 800);
    }

    #[test]
    fn noise_is_no_loss_but_a_long_delay_is() {
        let mut losses = Losses::default();
        for _ in 0..100 {
            losses.early(30 * MICROSECOND);
            losses.late(30 * MICROSECOND);
        }
        losses.early(9_000 * MICROSECOND);
        losses.late(2_000 * MICROSECOND);
        assert_eq!(losses.total, 2_000 * MICROSECOND - NOISE);
    }
}
