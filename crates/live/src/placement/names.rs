//! What people call cards: nvidia-smi's indices, UUIDs, and the numbers in `CUDA_VISIBLE_DEVICES`.

use serde::{Deserialize, Serialize};

pub const VISIBLE_VARIABLE: &str = "CUDA_VISIBLE_DEVICES";
pub const ORDER_VARIABLE: &str = "CUDA_DEVICE_ORDER";
/// In place of a card, it leaves the choice to the daemon.
pub const ANY: &str = "any";
/// As many as NVIDIA's kernel module drives.
pub const MOST_CARDS: u32 = 32;

/// What a program's environment makes CUDA show it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Visible {
    /// The value of `CUDA_VISIBLE_DEVICES`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub devices: Option<String>,
    /// Whether CUDA numbers cards as nvidia-smi does, and not the fastest first.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub by_bus: bool,
}

impl Visible {
    pub fn of(variable: impl Fn(&'static str) -> Option<std::ffi::OsString>) -> Self {
        Self {
            devices: variable(VISIBLE_VARIABLE).map(|it| it.to_string_lossy().into_owned()),
            by_bus: variable(ORDER_VARIABLE).is_some_and(|it| it == "PCI_BUS_ID"),
        }
    }

    pub fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

/// The cards that a tenant may go on, by index.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Wish {
    /// In the order in which it is to see them.
    Each(Vec<u32>),
    OneOf(Vec<u32>),
}

/// Every card of the machine, governed or not.
#[derive(Clone, Debug, Default)]
pub struct Host {
    /// By nvidia-smi's index; empty for a card that does not answer.
    pub uuids: Vec<String>,
    /// The indices in the order in which CUDA numbers the cards by default.
    pub fastest_first: Vec<u32>,
}

impl Host {
    /// Takes the UUIDs of CUDA's devices in turn. If it has none to tell, nvidia-smi's order is the best guess.
    pub fn learn_order(&mut self, devices: &[String]) {
        self.fastest_first = devices.iter().filter_map(|uuid| self.by_uuid(uuid).ok()).collect();
    }

    pub fn has_several(&self) -> bool {
        self.uuids.len() > 1
    }

    /// The cards in a value of `--gpu`.
    pub fn named(&self, list: &str) -> Result<Vec<u32>, String> {
        let mut cards = Vec::new();
        for name in list.split(',').map(str::trim) {
            let index = match name.parse::<u32>() {
                Ok(index) if (index as usize) < self.uuids.len() => index,
                Ok(_) => return Err(self.no_such_card(name)),
                Err(_) => self.by_uuid(name)?,
            };
            if cards.contains(&index) {
                return Err(format!("card {index} is named twice"));
            }
            cards.push(index);
        }
        Ok(cards)
    }

    fn by_uuid(&self, start: &str) -> Result<u32, String> {
        if start.starts_with("MIG-") {
            return Err(format!("{start:?} is a MIG instance, and only whole cards are governed"));
        }
        let lower = start.to_ascii_lowercase();
        if !lower.starts_with("gpu-") {
            return Err(format!(
                "{start:?} is neither a card's index nor its UUID; `nvidia-smi -L` lists both"
            ));
        }
        let mut found =
            (0..).zip(&self.uuids).filter(|(_, uuid)| uuid.to_ascii_lowercase().starts_with(&lower));
        match (found.next(), found.next()) {
            (Some((index, _)), None) => Ok(index),
            (None, _) => Err(self.no_such_card(start)),
            _ => Err(format!("several cards' UUIDs begin with {start:?}; give more of it")),
        }
    }

    fn no_such_card(&self, name: &str) -> String {
        let cards = match self.uuids.len() {
            0 => "the daemon has no device".into(),
            1 => "this host has only card 0".into(),
            count => format!("this host has cards 0 to {}", count - 1),
        };
        format!("there is no such card as {name:?}: {cards}")
    }

    fn in_cudas_order(&self, visible: &Visible) -> Vec<u32> {
        match visible.by_bus || self.fastest_first.is_empty() {
            true => (0..self.uuids.len() as u32).collect(),
            false => self.fastest_first.clone(),
        }
    }

    /// The cards that `CUDA_VISIBLE_DEVICES` names. Nothing if it is not set, or hides them all on purpose, as an
    /// empty value and `-1` do.
    pub fn listed(&self, visible: &Visible) -> Result<Option<Vec<u32>>, String> {
        let Some(list) = &visible.devices else { return Ok(None) };
        let (order, mut cards) = (self.in_cudas_order(visible), Vec::new());
        let mistake = |why| format!("{VISIBLE_VARIABLE}={list:?} leaves it no card: {why}");
        for name in list.split(',').map(str::trim) {
            // CUDA reads a number as far as its digits go, and the list as far as it makes sense.
            let digits = name.split(|it: char| !it.is_ascii_digit()).next().unwrap_or_default();
            let card = match digits.parse::<usize>() {
                Ok(ordinal) => order.get(ordinal).copied().ok_or_else(|| self.no_such_card(name)),
                Err(_) if name.starts_with("GPU-") || name.starts_with("MIG-") => self.by_uuid(name),
                Err(_) => break,
            };
            match card {
                Ok(index) if cards.contains(&index) => {
                    return Err(mistake(format!("card {index} is named twice")));
                }
                Ok(index) => cards.push(index),
                Err(why) if cards.is_empty() => return Err(mistake(why)),
                Err(_) => break,
            }
        }
        Ok(Some(cards).filter(|cards| !cards.is_empty()))
    }

    /// Where among the `governed` cards a tenant goes that has asked for `gpu`. One that has not uses the cards that
    /// its environment names, or else CUDA's first.
    pub fn wish(&self, gpu: Option<&str>, visible: &Visible, governed: &[u32]) -> Result<Wish, String> {
        let ungoverned = |index: &u32| {
            let list: Vec<_> = governed.iter().map(u32::to_string).collect();
            format!("the daemon does not govern card {index}, only {}", list.join(", "))
        };
        if let Some(list) = gpu.filter(|&it| it != ANY) {
            let cards = self.named(list)?;
            let stranger = cards.iter().find(|it| !governed.contains(it)).map(ungoverned);
            return stranger.map_or(Ok(Wish::Each(cards)), Err);
        }
        let cards = match if self.has_several() { self.listed(visible)? } else { None } {
            Some(listed) => listed,
            None if gpu.is_some() || visible.devices.is_some() || governed.len() < 2 => {
                return Ok(Wish::OneOf(governed.to_vec()));
            }
            None => self.in_cudas_order(visible).into_iter().take(1).collect(),
        };
        match Vec::from_iter(cards.iter().copied().filter(|it| governed.contains(it))) {
            own if own.is_empty() => Err(format!(
                "{}; name one of those with --gpu or {VISIBLE_VARIABLE}",
                cards.first().map(ungoverned).unwrap_or_default()
            )),
            own if gpu.is_some() => Ok(Wish::OneOf(own)),
            own => Ok(Wish::Each(own)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Wish::{Each, OneOf};
    use super::*;

    /// CUDA takes card 2 for the fastest.
    fn host() -> Host {
        let uuids = ["GPU-aa01", "GPU-aa02", "GPU-bb03", "GPU-cc04"].map(String::from);
        let mut host = Host { uuids: uuids.to_vec(), ..Host::default() };
        host.learn_order(&[2, 0, 1, 3].map(|index| uuids[index].clone()));
        host
    }

    fn showing(devices: &str) -> Visible {
        Visible { devices: Some(devices.into()), by_bus: false }
    }

    #[test]
    fn the_flag_takes_nvidia_smis_indices_and_the_starts_of_uuids() {
        assert_eq!(host().named("3, GPU-BB,0"), Ok(vec![3, 2, 0]));
        for (list, why) in [
            ("4", "cards 0 to 3"),
            ("GPU-aa", "several"),
            ("GPU-dd", "no such card"),
            ("1,GPU-aa02", "twice"),
            ("", "neither"),
            ("0,", "neither"),
            ("-1", "neither"),
            ("MIG-12", "MIG"),
        ] {
            assert!(host().named(list).unwrap_err().contains(why), "{list}");
        }
    }

    #[test]
    fn the_variable_is_read_as_cuda_reads_it() {
        let listed = |devices| host().listed(&showing(devices));
        assert_eq!(listed("0,1"), Ok(Some(vec![2, 0])));
        assert_eq!(host().listed(&Visible { by_bus: true, ..showing("0,1") }), Ok(Some(vec![0, 1])));
        assert_eq!(listed("GPU-cc,GPU-aa02"), Ok(Some(vec![3, 1])));
        assert_eq!([listed("3,-1,0"), listed("3,9,0"), listed(" 3rd")], [(); 3].map(|()| Ok(Some(vec![3]))));
        assert_eq!([listed(""), listed("-1"), listed("NoDevFiles")], [Ok(None), Ok(None), Ok(None)]);
        for devices in ["9", "0,0", "GPU-aa", "MIG-12"] {
            assert!(listed(devices).unwrap_err().contains("leaves it no card"), "{devices}");
        }
    }

    #[test]
    fn the_flag_comes_before_the_variable_and_that_before_the_daemons_choice() {
        let (all, unset) = ([0, 1, 2, 3], Visible::default());
        assert_eq!(host().wish(Some("1"), &showing("0"), &all), Ok(Each(vec![1])));
        assert_eq!(host().wish(None, &showing("1,0"), &all), Ok(Each(vec![0, 2])));
        assert_eq!(host().wish(Some(ANY), &showing("1,0"), &all), Ok(OneOf(vec![0, 2])));
        assert_eq!(host().wish(Some(ANY), &unset, &all), Ok(OneOf(all.into())));
        assert_eq!(host().wish(None, &showing(""), &all), Ok(OneOf(all.into())));
        assert_eq!(host().wish(None, &unset, &all), Ok(Each(vec![2])), "a program's device 0");
    }

    #[test]
    fn only_governed_cards_are_given_out() {
        let some = [0, 1];
        assert_eq!(host().wish(None, &showing("0,1"), &some), Ok(Each(vec![0])));
        for (gpu, visible) in
            [(Some("0,2"), Visible::default()), (None, showing("0")), (None, Visible::default())]
        {
            assert!(host().wish(gpu, &visible, &some).unwrap_err().contains("not govern card 2, only 0, 1"));
        }
    }

    #[test]
    fn with_one_card_the_variable_is_none_of_the_daemons_business() {
        let host = Host { uuids: vec!["GPU-aa".into()], ..Host::default() };
        assert_eq!(host.wish(None, &showing("3"), &[0]), Ok(OneOf(vec![0])));
        assert!(host.wish(Some("3"), &Visible::default(), &[0]).unwrap_err().contains("only card 0"));
    }
}
