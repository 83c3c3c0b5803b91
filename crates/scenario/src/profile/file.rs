//! Reading, checking and writing profile files, and the built-in ones.

use std::fmt::Display;
use std::ops::RangeInclusive;

use cotenant_core::Bytes;
use serde::Deserialize;

use super::{Profile, SplitRule};

const CARDS: [&str; 5] = [
    include_str!("cards/rtx3070-laptop.ron"),
    include_str!("cards/h100.ron"),
    include_str!("cards/h200.ron"),
    include_str!("cards/rtx5080.ron"),
    include_str!("cards/a6000.ron"),
];

/// Why a text is not a usable profile.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}, column {column}: {message}")]
pub struct ProfileError {
    /// Counted from one.
    pub line: usize,
    /// Counted from one, in characters.
    pub column: usize,
    /// What is wrong, and what would do.
    pub message: String,
}

/// A figure that is out of range, named by its path, as in `launch.gap_us`.
struct Flaw {
    path: &'static str,
    message: String,
}

impl Profile {
    /// The version of the format that this release writes.
    pub const VERSION: u32 = 1;
    /// The cards whose profiles are built in whole. Those of the rest of the catalogue are scaled from them.
    pub const BUILT_IN: [&'static str; 5] = ["rtx3070-laptop", "h100", "h200", "rtx5080", "a6000"];

    /// The one of [`BUILT_IN`](Self::BUILT_IN) with that name.
    pub(crate) fn stored(name: &str) -> Option<Self> {
        let index = Self::BUILT_IN.iter().position(|known| known.eq_ignore_ascii_case(name))?;
        Some(Self::from_ron(CARDS[index]).expect("a test reads every built-in profile"))
    }

    /// Reads and checks the text of a profile file.
    pub fn from_ron(text: &str) -> Result<Self, ProfileError> {
        // Text that is pasted from a web page has no-break spaces.
        let text = &text.trim_start_matches('\u{feff}').replace('\u{a0}', " ");
        let profile: Self = ron::from_str(text).map_err(|error| unreadable(text, &error))?;
        profile.flaws().map_err(|flaw| locate(text, flaw))?;
        Ok(profile)
    }

    /// The text of its file.
    pub fn to_ron(&self) -> String {
        let style = ron::ser::PrettyConfig::new().depth_limit(2).compact_arrays(true).new_line("\n");
        let fields = ron::ser::to_string_pretty(self, style).expect("a profile is plain data");
        format!("Profile{fields}\n")
    }

    /// The same figures, for use on another card.
    pub(super) fn assumed(&self) -> Self {
        let sources = ["Measured(", "Fitted(", "Published(", "Datasheet("];
        let text = sources.iter().fold(self.to_ron(), |text, source| text.replace(source, "Assumed("));
        ron::from_str(&text).expect("only sources have changed")
    }

    /// Checks a profile that was not read from a file; the error's place is in [`to_ron`](Self::to_ron).
    pub fn validate(&self) -> Result<(), ProfileError> {
        self.flaws().map_err(|flaw| locate(&self.to_ron(), flaw))
    }

    fn flaws(&self) -> Result<(), Flaw> {
        if self.version != Self::VERSION {
            return Err(wrong_version(self.version));
        }
        self.layout_flaws()?;
        self.rate_flaws()?;
        self.delay_flaws()?;
        self.memory_flaws()?;
        self.power_flaws()?;
        self.constants
            .clone()
            .each()
            .into_iter()
            .try_for_each(|(path, value, range)| within(path, *value, range))
    }

    fn layout_flaws(&self) -> Result<(), Flaw> {
        let printable = !self.name.trim().is_empty() && !self.name.contains(char::is_control);
        require("name", printable, "must be the card's name, on one line")?;
        self.gpcs.iter().try_for_each(|&sms| within("gpcs", sms, 1..=Self::MAX_SMS))?;
        let sound = self.gpcs.len() <= Self::MAX_SMS as usize && (1..=Self::MAX_SMS).contains(&self.sms().0);
        require("gpcs", sound, &format!("must add up to between 1 and {} SMs", Self::MAX_SMS))?;
        within("limits.threads", *self.limits.threads, 1024..=4096)?;
        within("limits.blocks", *self.limits.blocks, 1..=128)?;
        within("limits.registers", *self.limits.registers, 32_768..=1 << 20)?;
        within("limits.shared_memory", *self.limits.shared_memory, Bytes::kib(16)..=Bytes::mib(4))?;
        split_rule("splits.coscheduled", *self.splits.coscheduled)?;
        split_rule("splits.fine", *self.splits.fine)?;
        within("clusters.largest", *self.clusters.largest, 1..=Self::MAX_SMS)
    }

    fn rate_flaws(&self) -> Result<(), Flaw> {
        let Self { compute, bandwidth, l2, host_link, clusters, .. } = self;
        let rates = [
            ("compute.clock_mhz", compute.clock_mhz),
            ("compute.fp32_gflops_per_sm", compute.fp32_gflops_per_sm),
            ("compute.tensor_gflops_per_sm", compute.tensor_gflops_per_sm),
            ("l2.gb_s_per_sm", l2.gb_s_per_sm),
            ("l2.gb_s", l2.gb_s),
            ("host_link.to_card_gb_s", host_link.to_card_gb_s),
            ("host_link.to_host_gb_s", host_link.to_host_gb_s),
            ("clusters.shared_gb_s_per_sm", clusters.shared_gb_s_per_sm),
            ("clusters.remote_gb_s_per_sm", clusters.remote_gb_s_per_sm),
        ];
        rates.into_iter().try_for_each(|(path, rate)| within(path, *rate, RATES))?;
        curve("compute.fp32_by_warps", &compute.fp32_by_warps, SHARES)?;
        curve("compute.tensor_by_warps", &compute.tensor_by_warps, SHARES)?;
        curve("bandwidth.gb_s_by_sms", &bandwidth.gb_s_by_sms, RATES)?;
        curve("bandwidth.by_warps", &bandwidth.by_warps, SHARES)?;
        within("compute.seniority", *compute.seniority, 0.0..=1.0)?;
        within("compute.tensor_clock", *compute.tensor_clock, 0.1..=1.0)?;
        within("bandwidth.sms_per_gpc", *bandwidth.sms_per_gpc, 1.0..=Self::MAX_SMS.into())
    }

    fn delay_flaws(&self) -> Result<(), Flaw> {
        let Self { launch, memory, clusters, .. } = self;
        let delays = [
            ("compute.block_ns", *self.compute.block_ns),
            ("compute.traffic_ns_per_kib", self.compute.traffic_ns_per_kib.0),
            ("compute.traffic_ns_per_kib", self.compute.traffic_ns_per_kib.1),
            ("launch.call_us", *launch.call_us),
            ("launch.round_trip_us", *launch.round_trip_us),
            ("launch.gap_us", *launch.gap_us),
            ("launch.grant_us", *launch.grant_us),
            ("processes.switch_us", *self.processes.switch_us),
            ("memory.allocate_us", memory.allocate_us.0),
            ("memory.allocate_us", memory.allocate_us.1),
            ("memory.free_us", memory.free_us.0),
            ("memory.free_us", memory.free_us.1),
            ("host_link.latency_us", *self.host_link.latency_us),
            ("clusters.tile_ns", *clusters.tile_ns),
            ("clusters.barrier_ns", clusters.barrier_ns.0),
            ("clusters.barrier_ns", clusters.barrier_ns.1),
        ];
        delays.into_iter().try_for_each(|(path, delay)| within(path, delay, 0.0..=1e6))?;
        within("processes.turn_us", *self.processes.turn_us, 10.0..=1e7)?;
        within("launch.queues", *launch.queues, 1..=1 << 16)?;
        within("launch.priorities", *launch.priorities, 1..=256)
    }

    fn memory_flaws(&self) -> Result<(), Flaw> {
        let Self { memory, l2, .. } = self;
        within("memory.total", *memory.total, Bytes::mib(1)..=Bytes::gib(1 << 16))?;
        within("memory.context", *memory.context, Bytes::ZERO..=*memory.total)?;
        within("memory.partition", *memory.partition, Bytes::ZERO..=*memory.total)?;
        within("memory.page", *memory.page, Bytes(1)..=Bytes::gib(1))?;
        within("l2.spills", *l2.spills, *l2.fits..=Bytes::gib(64))
    }

    fn power_flaws(&self) -> Result<(), Flaw> {
        let power = &self.power;
        within("power.cap_watts", *power.cap_watts, 1.0..=1e6)?;
        within("power.idle_watts", *power.idle_watts, 0.0..=*power.cap_watts)?;
        within("power.fp32_watts", *power.fp32_watts, 0.0..=1e6)?;
        within("power.tensor_watts", *power.tensor_watts, 0.0..=1e6)?;
        within("power.dram_watts", *power.dram_watts, 0.0..=1e6)?;
        within("power.exponent", *power.exponent, 1.0..=10.0)?;
        within("power.response_ms", *power.response_ms, 1.0..=1e5)
    }
}

const RATES: RangeInclusive<f64> = 0.001..=1e7;
const SHARES: RangeInclusive<f64> = 0.001..=2.0;

fn require(path: &'static str, holds: bool, otherwise: &str) -> Result<(), Flaw> {
    if holds { Ok(()) } else { Err(Flaw { path, message: format!("`{path}` {otherwise}") }) }
}

fn within<T: PartialOrd + Display>(
    path: &'static str,
    value: T,
    range: RangeInclusive<T>,
) -> Result<(), Flaw> {
    if range.contains(&value) {
        return Ok(());
    }
    require(path, false, &format!("has {value}, but must be between {} and {}", range.start(), range.end()))
}

fn curve(path: &'static str, points: &[(u32, f64)], values: RangeInclusive<f64>) -> Result<(), Flaw> {
    let ascending = points.first().is_some_and(|first| first.0 > 0) && points.is_sorted_by(|a, b| a.0 < b.0);
    require(path, ascending, "needs one or more points, at counts that rise from 1 or more")?;
    points.iter().try_for_each(|&(_, value)| within(path, value, values.clone()))
}

fn split_rule(path: &'static str, rule: SplitRule) -> Result<(), Flaw> {
    [rule.min, rule.step, rule.cluster]
        .into_iter()
        .try_for_each(|sms| within(path, sms, 1..=Profile::MAX_SMS))
}

fn wrong_version(version: u32) -> Flaw {
    let message = format!(
        "this is a version {version} profile, and this release reads version {}; upgrade cotenant, or run `cotenant calibrate` again",
        Profile::VERSION
    );
    Flaw { path: "version", message }
}

/// A file of another version fails on some field; its version is the better explanation.
fn unreadable(text: &str, error: &ron::error::SpannedError) -> ProfileError {
    #[derive(Deserialize)]
    #[serde(rename = "Profile")]
    struct Versioned {
        version: u32,
    }
    match ron::from_str(text) {
        Ok(Versioned { version }) if version != Profile::VERSION => locate(text, wrong_version(version)),
        _ => {
            let hint = match error.code {
                ron::Error::ExpectedIdentifier | ron::Error::NoSuchEnumVariant { .. } => {
                    "; a figure is written with its source, as in `Measured(5.1)` or `Assumed(5.1)`"
                }
                _ => "; `cotenant calibrate -o FILE` writes a complete profile",
            };
            let place = error.span.start;
            ProfileError { line: place.line, column: place.col, message: format!("{}{hint}", error.code) }
        }
    }
}

/// Finds each part of the flaw's path as a key, each after the one before.
fn locate(text: &str, flaw: Flaw) -> ProfileError {
    let is_key = |at: usize, key: &str| {
        let line = text[..at].rsplit('\n').next().unwrap_or_default();
        let starts_word = !line.ends_with(|c: char| c.is_alphanumeric() || c == '_');
        starts_word && !line.contains("//") && text[at + key.len()..].trim_start().starts_with(':')
    };
    let offset = flaw.path.split('.').fold(0, |from, key| {
        text[from..].match_indices(key).map(|(at, _)| from + at).find(|&at| is_key(at, key)).unwrap_or(from)
    });
    let before = &text[..offset];
    let column = before.rsplit('\n').next().unwrap_or_default().chars().count() + 1;
    ProfileError { line: before.matches('\n').count() + 1, column, message: flaw.message }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::Figure;

    fn h200_text() -> String {
        Profile::built_in("h200").unwrap().to_ron()
    }

    #[test]
    fn built_in_profiles_survive_a_round_trip() {
        for name in Profile::BUILT_IN {
            let profile = Profile::built_in(name).unwrap();
            let windows = format!("\u{feff}// saved on Windows\n{}", profile.to_ron()).replace('\n', "\r\n");
            assert_eq!(Profile::from_ron(&windows), Ok(profile));
        }
    }

    #[test]
    fn only_measured_cards_count_as_calibrated() {
        assert!(Profile::built_in("h200").unwrap().is_calibrated());
        assert!(!Profile::built_in("rtx3070-laptop").unwrap().is_calibrated());
    }

    #[test]
    fn a_figure_out_of_range_is_named_and_placed() {
        let mut profile = Profile::built_in("h200").unwrap();
        *profile.l2.gb_s = f64::NAN;
        let error = Profile::from_ron(&profile.to_ron()).unwrap_err();
        assert!(error.message.starts_with("`l2.gb_s` has NaN"), "{error}");
        let text = profile.to_ron();
        assert!(text.lines().nth(error.line - 1).unwrap()[error.column - 1..].starts_with("gb_s:"));
    }

    #[test]
    fn constants_that_a_file_leaves_out_are_the_h200s_assumed() {
        let text = h200_text();
        let older = Profile::from_ron(&format!("{})", &text[..text.find("constants:").unwrap()])).unwrap();
        let assumed = text.replace("Fitted", "Assumed").replace("Measured", "Assumed");
        assert_eq!(older.constants, Profile::from_ron(&assumed).unwrap().constants);
        assert_eq!(
            Profile { constants: older.constants.clone(), ..Profile::from_ron(&text).unwrap() },
            older
        );
        let one_less = Profile::from_ron(&text.replace("unevenness: Fitted(1.3),", "")).unwrap().constants;
        assert_eq!((one_less.unevenness, one_less.overtaking), (Figure::Assumed(1.3), Figure::Fitted(0.35)));
    }

    #[test]
    fn a_constant_out_of_range_is_named() {
        let error =
            Profile::from_ron(&h200_text().replace("overtaking: Fitted(0.35)", "overtaking: Fitted(-1.0)"));
        assert!(error.unwrap_err().message.starts_with("`constants.overtaking` has -1"));
    }

    #[test]
    fn a_later_version_is_refused_as_such() {
        let text = h200_text().replace("version: 1,", "version: 2, novelty: 3,");
        assert!(Profile::from_ron(&text).unwrap_err().message.contains("version 2 profile"));
    }

    #[test]
    fn every_truncation_is_an_error() {
        let text = h200_text();
        assert!((0..text.len() - 2).step_by(7).all(|end| Profile::from_ron(&text[..end]).is_err()));
    }
}
