//! The rows of `cards.csv` and `architectures.csv`, whose heads explain the columns.

use std::sync::LazyLock;

use cotenant_core::{Bytes, PeakRates, SmCount};
use serde::Deserialize;
use serde::de::DeserializeOwned;

/// What a card's maker says of it.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Datasheet {
    /// Its short name, as in `rtx4090`.
    pub id: String,
    /// Its name as the driver gives it.
    pub name: String,
    pub(super) also: String,
    pub(super) architecture: u32,
    pub(super) sms: u32,
    pub(super) gpcs: Option<u32>,
    pub(super) mhz: f64,
    pub(super) fp32_tflops: f64,
    pub(super) tensor_tflops: f64,
    pub(super) gib: f64,
    pub(super) usable: f64,
    pub(super) gb_s: f64,
    pub(super) l2_mib: f64,
    pub(super) watts: f64,
    pub(super) link_gb_s: f64,
    pub(super) source: String,
}

#[derive(Debug, Deserialize)]
pub(super) struct Architecture {
    architecture: u32,
    pub like: String,
    pub threads: u32,
    pub blocks: u32,
    pub shared_kib: u64,
    pub gpc_sms: u32,
    pub least_sms: u32,
    pub knee: f64,
    pub tensor_energy: f64,
}

fn rows<T: DeserializeOwned>(table: &str) -> Vec<T> {
    let mut reader = csv::ReaderBuilder::new().comment(Some(b'#')).from_reader(table.as_bytes());
    reader.deserialize().collect::<Result<_, _>>().expect("a test reads every row")
}

/// By number alone, sm89 would be nearer to Hopper than to its own family. Of two as near, the later is nearer.
pub(super) fn distance(from: u32, to: u32) -> impl Ord {
    (from / 10 != to / 10, from.abs_diff(to), to < from)
}

impl Datasheet {
    /// Every card of the catalogue.
    pub fn all() -> &'static [Self] {
        static CARDS: LazyLock<Vec<Datasheet>> = LazyLock::new(|| rows(include_str!("cards.csv")));
        &CARDS
    }

    /// Its peak rates, or those of a variant with other `sms`. Bandwidth is the memory's, so that stays.
    pub fn rates(&self, sms: SmCount) -> PeakRates {
        let part = f64::from(sms.0) / f64::from(self.sms);
        PeakRates {
            bandwidth: self.gb_s * 1e9,
            fp32: self.fp32_tflops * 1e12 * part,
            tensor: self.tensor_tflops * 1e12 * part,
        }
    }

    /// The memory that programs get, in whole pages.
    pub(super) fn memory(&self) -> Bytes {
        Bytes::mib(2) * (self.gib * self.usable * 512.0).round() as u64
    }

    /// Its architecture, or the nearest that is listed.
    pub(super) fn family(&self) -> &'static Architecture {
        static ALL: LazyLock<Vec<Architecture>> = LazyLock::new(|| rows(include_str!("architectures.csv")));
        ALL.iter().min_by_key(|it| distance(self.architecture, it.architecture)).expect("there are rows")
    }
}
