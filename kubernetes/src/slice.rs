//! What a node offers the scheduler: one device for each card, with capacities that claims use up.
//!
//! Each has a ResourceSlice of its own. The scheduler of Kubernetes 1.34 places no claim on a slice's second device
//! unless it would also fit on the first.

use k8s_openapi::api::resource::v1::{
    CapacityRequestPolicy, CapacityRequestPolicyRange, Device, DeviceAttribute, DeviceCapacity, ResourcePool,
    ResourceSlice, ResourceSliceSpec,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::api::ObjectMeta;
use serde::Deserialize;

use crate::{DRIVER, quantity};

/// The capacity that is the daemon's VRAM budget.
pub const VRAM: &str = "vram";
/// The capacity that is the card's time, in percent.
pub const TIME: &str = "time";
/// The capacity that counts tenants with a period or a deadline.
pub const FOREGROUND: &str = "foreground";

/// The API server refuses a longer attribute.
const LONGEST_ATTRIBUTE: usize = 64;

/// A card that the daemon governs.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct Card {
    /// Its number on the host, which may change at a reboot.
    pub index: u32,
    /// As in `GPU-8f6c1d2e-...`.
    pub uuid: String,
    /// The product's name.
    pub name: String,
    /// What reservations on it may add up to.
    pub budget_mib: u64,
}

impl Card {
    /// Its name as a device. That comes from the UUID, since allocations outlast a reboot.
    pub fn device_name(&self) -> String {
        self.uuid.to_ascii_lowercase()
    }
}

/// What is offered of each card besides its memory.
#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Offer {
    /// How much of each card's time claims may take together; switching between tenants takes some of the rest
    #[arg(long, value_name = "PERCENT", default_value_t = 70, value_parser = clap::value_parser!(u8).range(1..=100))]
    pub time_pct: u8,
    /// How many claims with a period or a deadline may share a card; one that overruns can make another late
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..))]
    pub foregrounds: u8,
}

impl Offer {
    /// The devices for these cards. One with no budget has nothing to offer.
    pub fn devices(self, cards: &[Card]) -> Vec<Device> {
        cards.iter().filter(|card| card.budget_mib > 0).map(|card| self.device(card)).collect()
    }

    fn device(self, card: &Card) -> Device {
        let count = |count: u8| Quantity(count.to_string());
        let (budget, mib) = (quantity::mib(card.budget_mib), quantity::mib(1));
        // A claim that names no size gets the whole card, as it would from any other GPU driver.
        let vram = capacity(budget.clone(), budget, mib.clone(), (card.budget_mib > 1).then_some(mib));
        let counted = |all| capacity(count(all), count(0), count(0), Some(count(1)));
        let capacities =
            [(VRAM, vram), (TIME, counted(self.time_pct)), (FOREGROUND, counted(self.foregrounds))];
        let attributes = [
            ("uuid", text(&card.uuid)),
            ("productName", text(&card.name)),
            ("index", DeviceAttribute { int: Some(card.index.into()), ..Default::default() }),
        ];
        Device {
            name: card.device_name(),
            allow_multiple_allocations: Some(true),
            attributes: Some(attributes.map(|(name, value)| (name.to_owned(), value)).into()),
            capacity: Some(capacities.map(|(name, value)| (name.to_owned(), value)).into()),
            ..Default::default()
        }
    }
}

/// The pool of one device. Slices in one pool would have to change together.
pub fn pool(node: &str, device: &str) -> String {
    format!("{node}/{device}")
}

/// The slices to write, so that the node offers `devices` and nothing else. Those with no resource version are new.
/// One whose card has gone is emptied, which takes no right to delete.
pub fn changes(node: &str, mut devices: Vec<Device>, stored: Vec<ResourceSlice>) -> Vec<ResourceSlice> {
    let mut changed = Vec::new();
    for mut slice in stored {
        let at = devices.iter().position(|device| pool(node, &device.name) == slice.spec.pool.name);
        let wanted = at.map(|at| vec![devices.remove(at)]);
        if slice.spec.devices != wanted {
            slice.spec.devices = wanted;
            slice.spec.pool.generation += 1;
            changed.push(slice);
        }
    }
    changed.extend(devices.into_iter().map(|device| ResourceSlice {
        metadata: ObjectMeta { name: Some(format!("{}.{node}", device.name)), ..Default::default() },
        spec: ResourceSliceSpec {
            driver: DRIVER.into(),
            node_name: Some(node.into()),
            pool: ResourcePool { name: pool(node, &device.name), generation: 1, resource_slice_count: 1 },
            devices: Some(vec![device]),
            ..Default::default()
        },
    }));
    changed
}

/// The scheduler rounds requests up to the step, so what it allocates is always a whole number.
fn capacity(value: Quantity, default: Quantity, min: Quantity, step: Option<Quantity>) -> DeviceCapacity {
    let valid_range = Some(CapacityRequestPolicyRange { min, step, max: None });
    let policy = CapacityRequestPolicy { default: Some(default), valid_range, valid_values: None };
    DeviceCapacity { value, request_policy: Some(policy) }
}

fn text(value: &str) -> DeviceAttribute {
    let fitting = value.char_indices().take_while(|(at, c)| at + c.len_utf8() <= LONGEST_ATTRIBUTE);
    DeviceAttribute { string: Some(fitting.map(|(_, c)| c).collect()), ..Default::default() }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OFFER: Offer = Offer { time_pct: 70, foregrounds: 1 };

    fn card(index: u32, budget_mib: u64) -> Card {
        Card { index, uuid: format!("GPU-AB{index}"), name: format!("x{}", "é".repeat(40)), budget_mib }
    }

    #[test]
    fn nothing_is_offered_that_the_api_server_would_refuse() {
        let devices = OFFER.devices(&[card(0, 0), card(1, 10240)]);
        let [device] = &devices[..] else { panic!("{devices:?}") };
        assert_eq!(device.name, "gpu-ab1");
        assert_eq!(device.attributes.as_ref().unwrap()["productName"].string.as_ref().unwrap().len(), 63);
    }

    #[test]
    fn only_the_slices_of_cards_that_change_are_written() {
        let changes = |cards: &[Card], stored: &[_]| changes("node", OFFER.devices(cards), stored.into());
        let cards = [card(0, 100), card(1, 100), card(2, 100)];
        let stored = changes(&cards, &[]);
        assert_eq!(changes(&cards, &stored), []);

        let changed = changes(&[card(3, 100), card(2, 200), card(0, 100)], &stored);
        let told = changed.iter().map(|ResourceSlice { metadata, spec }| {
            (metadata.name.as_deref().unwrap(), spec.pool.generation, spec.devices.is_some())
        });
        let expected = [("gpu-ab1.node", 2, false), ("gpu-ab2.node", 2, true), ("gpu-ab3.node", 1, true)];
        assert_eq!(Vec::from_iter(told), expected);
        assert_eq!(changes(&[], &changed[..1]), []);
    }
}
