//! What a tenant asks of the card's time.

use cotenant_core::{Nanos, Ratio};
use serde::{Deserialize, Serialize};

use crate::error::Error;

const SHORTEST: Nanos = Nanos::micros(100);
const LONGEST: Nanos = Nanos::seconds(86_400);
const SHORTEST_WINDOW: Nanos = Nanos::millis(50);
const WINDOW: Nanos = Nanos::seconds(1);
const LEAD: Nanos = Nanos::millis(1);

/// A tenant with a period or a deadline is foreground; any other is background.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Timing {
    /// The time between its jobs, which are then anticipated.
    pub period: Option<Nanos>,
    /// How long a job may take; the period if absent.
    pub deadline: Option<Nanos>,
    /// How long before each anticipated job the background is to have ended; only with a period.
    pub lead: Option<Nanos>,
    /// The share of its progress alone that it keeps in every window.
    pub floor: Option<Ratio>,
    /// That window.
    pub window: Option<Nanos>,
}

impl Timing {
    /// Whether nothing is asked for.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Fills in from `preset` what is left out, unless that is for the other kind of tenant.
    pub(crate) fn or(self, preset: Self) -> Self {
        let merged = Self {
            period: self.period.or(preset.period),
            deadline: self.deadline.or(preset.deadline),
            lead: self.lead.or(preset.lead),
            floor: self.floor.or(preset.floor),
            window: self.window.or(preset.window),
        };
        if merged.check().is_ok() { merged } else { self }
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        let is_within =
            |time: Option<Nanos>, least| time.is_none_or(|time| (least..=LONGEST).contains(&time));
        let problem = if !is_within(self.period, SHORTEST) || !is_within(self.deadline, SHORTEST) {
            format!("a period or a deadline must be between {SHORTEST} and a day")
        } else if !is_within(self.window, SHORTEST_WINDOW) {
            format!("a progress window must be between {SHORTEST_WINDOW} and a day")
        } else if self.lead.is_some() && self.period.is_none() {
            "a lead is kept before each periodic job, so it needs a period: give one, or leave the lead out"
                .into()
        } else if self.lead.zip(self.period).is_some_and(|(lead, period)| lead >= period) {
            "the lead must be shorter than the period".into()
        } else if self.floor > Some(Ratio::ONE) {
            "a floor must be between 0 and 100%".into()
        } else if self.floor().is_some() && self.deadline().is_some() {
            "a tenant with a period or a deadline is foreground, and only a background tenant can have a floor".into()
        } else {
            return Ok(());
        };
        Err(Error::Invalid(problem))
    }

    pub(crate) fn deadline(&self) -> Option<Nanos> {
        self.deadline.or(self.period)
    }

    pub(crate) fn floor(&self) -> Option<Ratio> {
        self.floor.filter(|&floor| floor > Ratio::ZERO)
    }

    pub(crate) fn window(&self) -> Nanos {
        self.window.unwrap_or(WINDOW)
    }

    /// The usual one allows for a change of process, and is shorter by any of that which is `spared`.
    pub(crate) fn lead(&self, spared: Nanos) -> Nanos {
        self.period.map_or(Nanos::ZERO, |period| self.lead.unwrap_or(LEAD.min(period / 32 - spared)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_usual_lead_of_a_short_period_is_shortened() {
        let lead = |period, lead: Option<u64>| {
            let timing = Timing {
                period: Some(Nanos::millis(period)),
                lead: lead.map(Nanos::micros),
                ..Timing::default()
            };
            timing.lead(Nanos::micros(200)).0 / 1000
        };
        assert_eq!(
            [lead(4, None), lead(16, None), lead(100, None), lead(16, Some(500))],
            [0, 300, 1000, 500]
        );
    }

    #[test]
    fn a_preset_fills_gaps_but_does_not_change_a_tenants_kind() {
        let preset = Timing { period: Some(Nanos::millis(33)), ..Timing::default() };
        let deadline = Timing { deadline: Some(Nanos::millis(20)), ..Timing::default() };
        let floor = Timing { floor: Some(Ratio::percent(20)), ..Timing::default() };
        assert_eq!(deadline.or(preset), Timing { period: preset.period, ..deadline });
        assert_eq!(floor.or(preset), floor);
    }
}
