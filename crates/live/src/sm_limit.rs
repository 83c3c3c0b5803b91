//! A fixed limit on the SMs that a tenant uses at once. Only MPS can enforce one.

use std::fmt;
use std::str::FromStr;

use cotenant_core::Ratio;
use serde::{Deserialize, Serialize};

/// How much of the card a tenant's kernels may cover.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SmLimit {
    /// So many SMs.
    Count(u32),
    /// So many hundredths of them.
    Percent(u32),
    /// All but so many.
    AllBut(u32),
}

impl SmLimit {
    /// The share to give MPS on a card of so many `sms`, if that is known.
    pub(crate) fn share(self, sms: Option<u32>) -> Result<Ratio, String> {
        let (count, all) = match (self, sms) {
            (Self::Percent(percent @ 1..=100), _) => return Ok(Ratio::percent(percent.into())),
            (Self::Percent(_), _) => return Err("a limit on SMs must be from 1% to 100%".into()),
            (_, None) => {
                return Err("the card's SMs cannot be counted; give a percentage, as in `--sms 75%`".into());
            }
            (Self::Count(count), Some(all)) => (count, all),
            (Self::AllBut(others), Some(all)) => (all.saturating_sub(others), all),
        };
        if !(1..=all).contains(&count) {
            return Err(format!(
                "it is limited to {self}, but the card has {all}; give a limit from 1 to {all}"
            ));
        }
        // MPS rounds down, so a share that is exact but for its last digit would lose SMs.
        Ok(Ratio::from_f64((f64::from(count) + 0.5) / f64::from(all)).min(Ratio::ONE))
    }
}

impl FromStr for SmLimit {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let limit = match text.strip_suffix('%') {
            Some(percent) => percent.parse().ok().filter(|it| (1..=100).contains(it)).map(Self::Percent),
            None => text.parse().ok().filter(|&count| count > 0).map(Self::Count),
        };
        limit.ok_or("expected a number of SMs, as in `96`, or a whole percentage from `1%` to `100%`")
    }
}

impl fmt::Display for SmLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Count(count) => write!(f, "{count} SMs"),
            Self::Percent(percent) => write!(f, "{percent}% of the SMs"),
            Self::AllBut(others) => write!(f, "all but {others} SMs"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_count_survives_being_rounded_down() {
        for all in [40, 132, 170] {
            for count in 1..=all {
                let share = SmLimit::Count(count).share(Some(all)).unwrap();
                assert_eq!((share.as_f64() * f64::from(all)) as u32, count);
            }
        }
        assert_eq!(SmLimit::AllBut(32).share(Some(132)), SmLimit::Count(100).share(Some(132)));
    }

    #[test]
    fn a_limit_must_fit_the_card() {
        for limit in [SmLimit::Count(0), SmLimit::Count(133), SmLimit::AllBut(132), SmLimit::Percent(101)] {
            assert!(limit.share(Some(132)).is_err(), "{limit}");
        }
        assert!(SmLimit::Count(8).share(None).unwrap_err().contains("percentage"));
        assert_eq!(SmLimit::Percent(75).share(None), Ok(Ratio::percent(75)));
    }
}
