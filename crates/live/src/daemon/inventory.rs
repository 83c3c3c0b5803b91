//! Finding the host's cards, and which of them the daemon is to govern.

use super::settings::{EVERY_CARD, Found, Settings};
use crate::driver::{devices, nvml};
use crate::error::Error;
use crate::placement::{Host, Visible};
use crate::system::host_memory;

pub struct Inventory {
    pub host: Host,
    /// Never empty, and in the order of their indices.
    pub governed: Vec<Found>,
    /// About the cards that had to be left out.
    pub warnings: Vec<String>,
}

fn no_card(why: String) -> Error {
    Error::Device(format!("no usable GPU: {why}; --no-device keeps the books without one"))
}

impl Inventory {
    pub fn take(settings: &Settings) -> Result<Self, Error> {
        let Some(list) = &settings.gpu else {
            let capacity =
                settings.budget.ok_or_else(|| Error::Invalid("--no-device needs a --vram-budget".into()))?;
            let governed = vec![Found { card: None, capacity, is_unified: false }];
            return Ok(Self { host: Host::default(), governed, warnings: Vec::new() });
        };
        let cards = nvml::Card::all().map_err(no_card)?;
        let uuid = |card: &Result<nvml::Card, String>| card.as_ref().ok().and_then(|it| it.uuid().ok());
        let mut host =
            Host { uuids: cards.iter().map(|it| uuid(it).unwrap_or_default()).collect(), ..Host::default() };
        let mut visible = Visible::default();
        if host.has_several() {
            visible = Visible::of(std::env::var_os);
            devices::show_all();
        }
        let mut chosen = if list != EVERY_CARD {
            host.named(list).map_err(no_card)?
        } else {
            visible.devices.iter().for_each(|_| host.learn_order(&devices::order()));
            host.listed(&visible).map_err(no_card)?.unwrap_or_else(|| (0..cards.len() as u32).collect())
        };
        chosen.sort_unstable();
        let (mut governed, mut failures) = (Vec::new(), Vec::new());
        for index in chosen {
            match cards[index as usize].clone().map_err(no_card).and_then(|card| examine(card, settings)) {
                Ok(found) => governed.push(found),
                Err(error) => failures.push((index, error)),
            }
        }
        // One card that has failed is no reason to leave the others ungoverned, unless it was asked for.
        if !failures.is_empty() && (governed.is_empty() || list != EVERY_CARD) {
            return Err(failures.swap_remove(0).1);
        }
        let warnings = failures.iter().map(|(index, error)| format!("card {index} is left out: {error}"));
        Ok(Self { host, governed, warnings: warnings.collect() })
    }
}

fn examine(card: nvml::Card, settings: &Settings) -> Result<Found, Error> {
    let usage = card.usage().map_err(no_card)?;
    let capacity = match (&usage, settings.budget) {
        (Some(usage), _) => usage.used + usage.free,
        (None, Some(budget)) => host_memory::total().unwrap_or(budget),
        (None, None) => {
            return Err(Error::Invalid(format!(
                "{} shares the host's memory, so say how much of it tenants may hold, as in --vram-budget 16GiB",
                card.name
            )));
        }
    };
    Ok(Found { card: Some(card), capacity, is_unified: usage.is_none() })
}
