//! Datasheet rates of the cards that traces come from, and are scaled to.

use crate::{PeakRates, SmCount};

/// Words of a card's name; its SMs, GB/s, single-precision TFLOP/s and dense half-precision tensor TFLOP/s with
/// single-precision sums. From NVIDIA's datasheets. The first match wins, so variants come before their family.
const CARDS: &[(&[&str], u32, f64, f64, f64)] = &[
    (&["b200"], 148, 8000.0, 75.0, 2250.0),
    (&["gb200"], 148, 8000.0, 80.0, 2500.0),
    (&["gh200"], 132, 4000.0, 67.0, 989.0),
    (&["h200"], 132, 4800.0, 67.0, 989.0),
    (&["h100", "pcie"], 114, 2000.0, 51.0, 756.0),
    (&["h100", "nvl"], 132, 3900.0, 60.0, 835.0),
    (&["h100"], 132, 3350.0, 67.0, 989.0),
    (&["h800"], 132, 3350.0, 67.0, 989.0),
    (&["a100", "80gb"], 108, 2039.0, 19.5, 312.0),
    (&["a100"], 108, 1555.0, 19.5, 312.0),
    (&["a800"], 108, 2039.0, 19.5, 312.0),
    (&["a30"], 56, 933.0, 10.3, 165.0),
    (&["a40"], 84, 696.0, 37.4, 150.0),
    (&["a10"], 72, 600.0, 31.2, 125.0),
    (&["a10g"], 80, 600.0, 35.0, 70.0),
    (&["a6000"], 84, 768.0, 38.7, 155.0),
    (&["l40s"], 142, 864.0, 91.6, 362.0),
    (&["l40"], 142, 864.0, 90.5, 181.0),
    (&["l4"], 58, 300.0, 30.3, 121.0),
    (&["v100"], 80, 900.0, 15.7, 125.0),
    (&["t4"], 40, 320.0, 8.1, 65.0),
    (&["5090"], 170, 1792.0, 104.8, 209.5),
    (&["5080"], 84, 960.0, 56.3, 112.6),
    (&["4090"], 128, 1008.0, 82.6, 165.2),
    (&["4080"], 76, 717.0, 48.7, 97.5),
    (&["3090"], 82, 936.0, 35.6, 71.0),
    (&["3080"], 68, 760.0, 29.8, 59.5),
    (&["3070", "laptop"], 40, 448.0, 16.6, 33.2),
    (&["3070"], 46, 448.0, 20.3, 40.6),
];

/// The SMs and rates of the card with this name. A variant with other `sms` gets its family's rates per SM.
pub fn datasheet(name: &str, sms: Option<SmCount>) -> Option<(SmCount, PeakRates)> {
    let (_, listed, bandwidth, fp32, tensor) = CARDS[position(name)?];
    let sms = sms.unwrap_or(SmCount(listed));
    let part = f64::from(sms.0) / f64::from(listed);
    Some((
        sms,
        PeakRates {
            bandwidth: bandwidth * 1e9 * part,
            fp32: fp32 * 1e12 * part,
            tensor: tensor * 1e12 * part,
        },
    ))
}

/// Whether two names, as a driver or a profile gives them, are of one model of card.
pub fn same_card(one: &str, other: &str) -> bool {
    one.eq_ignore_ascii_case(other) || position(one).is_some_and(|card| position(other) == Some(card))
}

fn position(name: &str) -> Option<usize> {
    let name = name.to_ascii_lowercase().replace("rtx", " ");
    let has = |word: &&str| name.split(|c: char| !c.is_ascii_alphanumeric()).any(|part| part == *word);
    CARDS.iter().position(|card| card.0.iter().all(has))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_match_by_whole_words() {
        let sms = |name| datasheet(name, None).map(|(sms, _)| sms.0);
        assert_eq!(sms("NVIDIA A100-PG509-200"), Some(108));
        assert_eq!(sms("NVIDIA A10"), Some(72));
        assert_eq!(sms("NVIDIA H100 PCIe"), Some(114));
        assert_eq!(sms("NVIDIA RTX A1000"), None);
        assert!(same_card("NVIDIA GeForce RTX 3070 Laptop GPU", "rtx3070-laptop"));
        assert!(!same_card("NVIDIA H100 80GB HBM3", "NVIDIA H200"));
    }
}
