//! A card that the catalogue lacks, given by a few figures: `sm89 60SMs 12GiB 504GB/s`.

use std::ops::RangeInclusive;

use super::datasheets::{Datasheet, distance};

/// Why figures describe no card.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum FigureError {
    #[error("cotenant predicts for sm70 to sm129, not for sm{0}")]
    Architecture(u32),
    #[error("{0:?} is not a number with one of the units SMs, GiB, GB/s, MHz, W and TFLOPS")]
    Unreadable(String),
    #[error("the card's {0} is missing")]
    Missing(&'static str),
    #[error("the card's {0} is given twice")]
    Twice(&'static str),
    #[error("the card's {0} must be {1}")]
    OutOfRange(&'static str, String),
}

const FIGURES: [(&str, &str, RangeInclusive<f64>); 6] = [
    ("count of SMs", "SMs", 2.0..=256.0),
    ("memory", "GiB", 0.25..=4096.0),
    ("bandwidth", "GB/s", 10.0..=50_000.0),
    ("clock", "MHz", 100.0..=10_000.0),
    ("power limit", "W", 5.0..=5000.0),
    ("tensor rate", "TFLOPS", 0.1..=100_000.0),
];
/// Each unit's figure and size. A card sold with 12 GB has 12 GiB.
const UNITS: [(&str, usize, f64); 11] = [
    ("sms", 0, 1.0),
    ("sm", 0, 1.0),
    ("gib", 1, 1.0),
    ("gb", 1, 1.0),
    ("mib", 1, 1.0 / 1024.0),
    ("gb/s", 2, 1.0),
    ("tb/s", 2, 1e3),
    ("mhz", 3, 1.0),
    ("ghz", 3, 1e3),
    ("w", 4, 1.0),
    ("tflops", 5, 1.0),
];

/// The card that `text` describes, or nothing if it does not start with a compute capability.
pub(super) fn parse(text: &str) -> Option<Result<Datasheet, FigureError>> {
    let lower = text.to_lowercase();
    let mut words = lower.split(|c: char| c.is_whitespace() || c == ',').filter(|word| !word.is_empty());
    let architecture = words.next()?.strip_prefix("sm")?.replace(['_', '.'], "").parse().ok()?;
    Some(read(words).and_then(|figures| card(architecture, figures, text)))
}

fn read<'a>(mut words: impl Iterator<Item = &'a str>) -> Result<[Option<f64>; 6], FigureError> {
    let mut figures = [None; 6];
    while let Some(word) = words.next() {
        let (number, unit) = word.split_at(word.find(char::is_alphabetic).unwrap_or(word.len()));
        let unit = if unit.is_empty() { words.next().unwrap_or_default() } else { unit };
        let read = number.parse::<f64>().ok().zip(UNITS.iter().find(|it| it.0 == unit));
        let (number, &(_, index, size)) = read.ok_or_else(|| FigureError::Unreadable(word.into()))?;
        let (what, unit, range) = &FIGURES[index];
        if !range.contains(&(number * size)) || (index == 0 && number.fract() != 0.0) {
            return Err(FigureError::OutOfRange(
                what,
                format!("{} to {} {unit}", range.start(), range.end()),
            ));
        }
        if figures[index].replace(number * size).is_some() {
            return Err(FigureError::Twice(what));
        }
    }
    Ok(figures)
}

/// What is not given is that of the nearest card in the catalogue, for each SM.
fn card(architecture: u32, figures: [Option<f64>; 6], text: &str) -> Result<Datasheet, FigureError> {
    if !(70..130).contains(&architecture) {
        return Err(FigureError::Architecture(architecture));
    }
    let need = |index: usize| figures[index].ok_or(FigureError::Missing(FIGURES[index].0));
    let (sms, gib, gb_s, [.., mhz, watts, tensor_tflops]) = (need(0)? as u32, need(1)?, need(2)?, figures);
    let nearness = |it: &&Datasheet| (distance(architecture, it.architecture), it.sms.abs_diff(sms));
    let like = Datasheet::all().iter().min_by_key(nearness).expect("there are rows");
    let (size, mhz) = (f64::from(sms) / f64::from(like.sms), mhz.unwrap_or(like.mhz));
    let name = text.split_whitespace().collect::<Vec<_>>().join(" ");
    Ok(Datasheet {
        id: name.clone(),
        name,
        architecture,
        sms,
        gpcs: None,
        mhz,
        fp32_tflops: like.fp32_tflops * size * mhz / like.mhz,
        tensor_tflops: tensor_tflops.unwrap_or(like.tensor_tflops * size * mhz / like.mhz),
        gib,
        usable: 1.0,
        gb_s,
        watts: watts.unwrap_or(like.watts * size),
        source: format!("its name and the {}", like.name),
        ..like.clone()
    })
}
