//! Finds the card that a scenario, a trace or the driver means.

use cotenant_core::{Bytes, PeakRates, SmCount};

use super::datasheets::Datasheet;
use super::figures::{self, FigureError};
use super::names::{self, Meaning};
use crate::error::suggest;
use crate::profile::Profile;

const BY_FIGURES: &str = "\"sm89 60SMs 12GiB 504GB/s\"";

/// Why a text names no one card.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum CardError {
    #[error("unknown device {name:?}")]
    Unknown { name: String, nearest: Option<&'static str> },
    #[error("the device {name:?} could be any of {} cards", choices.len())]
    Ambiguous { name: String, choices: Vec<&'static str> },
    #[error(transparent)]
    Figures(#[from] FigureError),
}

impl CardError {
    /// What to write instead.
    pub fn remedy(&self) -> String {
        match self {
            Self::Ambiguous { choices, .. } => format!("use one of `{}`", choices.join("`, `")),
            Self::Figures(_) => {
                format!("write the compute capability, SMs, memory and bandwidth, as in {BY_FIGURES}")
            }
            Self::Unknown { name, nearest } => {
                let ids: Vec<_> = Datasheet::all().iter().map(|card| &*card.id).collect();
                let guess = suggest(name, &ids);
                let guess = nearest.filter(|_| name.contains(' ')).map_or(guess, |id| suggest(id, &[id]));
                format!(
                    "{}`cotenant devices` lists the built-in cards\ngive another by its figures, as in {BY_FIGURES}, or name a file from `cotenant calibrate`",
                    if guess.ends_with('?') { guess + " " } else { String::new() }
                )
            }
        }
    }
}

impl Datasheet {
    /// The one card that `name` means, or that its figures describe.
    pub fn find(name: &str) -> Result<Self, CardError> {
        if let Some(card) = figures::parse(name) {
            return Ok(card?);
        }
        let (choices, family) = match names::meaning(name) {
            // A path is never a name, though its words may be.
            _ if name.contains(['/', '.']) => (Vec::new(), None),
            Meaning::Exactly(cards) => return Ok(cards[0].clone()),
            Meaning::AnyOf(cards) if cards.len() == 1 => return Ok(cards[0].clone()),
            Meaning::AnyOf(cards) => (cards, None),
            Meaning::VariantOf(family) => (names::starting_like(name), family),
        };
        let (name, choices): (_, Vec<_>) = (name.to_owned(), choices.into_iter().map(|it| &*it.id).collect());
        Err(match choices.len() {
            0 | 1 => CardError::Unknown { name, nearest: family.map(|it| &*it.id) },
            _ => CardError::Ambiguous { name, choices },
        })
    }
}

/// The cards that a name from a driver can mean. An unlisted variant counts as its family.
fn candidates(name: &str) -> Vec<Datasheet> {
    match (figures::parse(name), names::meaning(name)) {
        (Some(card), _) => card.into_iter().collect(),
        (_, Meaning::Exactly(cards) | Meaning::AnyOf(cards)) => cards.into_iter().cloned().collect(),
        (_, Meaning::VariantOf(family)) => family.into_iter().cloned().collect(),
    }
}

/// The SMs and peak rates of a traced card. A variant with other `sms` has its family's bandwidth and rates per SM.
pub fn datasheet(name: &str, sms: Option<SmCount>) -> Option<(SmCount, PeakRates)> {
    let cards = candidates(name);
    let only = cards.first().filter(|_| !matches!(Datasheet::find(name), Err(CardError::Ambiguous { .. })));
    let card = cards.iter().find(|card| sms == Some(SmCount(card.sms))).or(only)?;
    let sms = sms.unwrap_or(SmCount(card.sms));
    Some((sms, card.rates(sms)))
}

/// Whether two names, as a driver or a profile gives them, can be of one model of card.
pub fn same_card(one: &str, other: &str) -> bool {
    one.eq_ignore_ascii_case(other) || {
        let others = candidates(other);
        candidates(one).iter().any(|card| others.contains(card))
    }
}

/// What the driver says of the card in this machine.
#[derive(Clone, Copy, Debug)]
pub struct Present<'a> {
    /// Its name.
    pub name: &'a str,
    /// As in "sm86".
    pub architecture: u32,
    /// Its SMs.
    pub sms: SmCount,
    /// All its memory.
    pub memory: Bytes,
    /// Its highest clock.
    pub mhz: f64,
    /// What its memory's clock and width allow.
    pub gb_s: f64,
}

impl Present<'_> {
    /// The `device` for it: the catalogue's card of that name and size, or else its figures.
    pub fn device(&self) -> String {
        let Self { architecture, sms, memory, mhz, gb_s, .. } = *self;
        let gib = memory.0 as f64 / Bytes::gib(1).0 as f64;
        let is_it = |card: &Datasheet| card.sms == sms.0 && (0.85..1.05).contains(&(gib / card.gib));
        let cards = candidates(self.name).into_iter().filter(is_it);
        cards.min_by_key(|card| (card.mhz - mhz).abs() as u32).map_or_else(
            || format!("sm{architecture} {sms}SMs {gib:.1}GiB {gb_s:.0}GB/s {mhz:.0}MHz"),
            |card| card.id,
        )
    }
}

impl Profile {
    /// The profile of the card that `name` means, or that its figures describe.
    pub fn built_in(name: &str) -> Option<Self> {
        Self::stored(name).or_else(|| Some(Datasheet::find(name).ok()?.profile()))
    }

    /// Its datasheet's rates, if its name is in the catalogue.
    pub fn peak_rates(&self) -> Option<PeakRates> {
        let unlike =
            |card: &Datasheet| (card.sms != self.sms().0, card.memory().0.abs_diff(self.memory.total.0));
        Some(candidates(&self.name).into_iter().min_by_key(unlike)?.rates(self.sms()))
    }
}
