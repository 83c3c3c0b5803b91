//! `cotenant devices`.

use std::sync::Arc;

use cotenant_core::SplitMode;
use cotenant_report::printable;
use cotenant_scenario::{Profile, load_profile};
use serde_json::{Value, json};

use super::{Failure, output};

const MODES: [(SplitMode, &str); 2] = [(SplitMode::Coscheduled, "coscheduled"), (SplitMode::Fine, "fine")];

/// Show device profiles and the ways in which each card can be split
#[derive(Debug, clap::Args)]
pub struct Args {
    /// A built-in profile or a profile file to show in full; all built-in ones if absent
    device: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print the profile as a file, to edit for a card that is not at hand
    #[arg(long, requires = "device", conflicts_with = "json")]
    ron: bool,
}

pub fn run(args: Args) -> Result<(), Failure> {
    let names = args.device.as_deref().map_or(Profile::BUILT_IN.to_vec(), |device| vec![device]);
    let load = |name| Ok((name, load_profile(name)?));
    let profiles: Vec<(&str, Arc<Profile>)> = names.into_iter().map(load).collect::<Result<_, Failure>>()?;
    if args.json {
        let devices: Vec<_> = profiles.iter().map(|(name, profile)| as_json(name, profile)).collect();
        return output::print_json(&json!({ "version": 1, "devices": devices }));
    }
    let show = |(name, profile): &(&str, Arc<Profile>)| match args.device {
        Some(_) if args.ron => profile.to_ron(),
        Some(_) => in_full(name, profile),
        None => in_brief(name, profile),
    };
    output::print(profiles.iter().map(show).collect::<Vec<_>>().join("\n"))
}

fn heading(name: &str, profile: &Profile) -> String {
    let (major, minor) = profile.compute_capability;
    format!(
        "{}: {}\n  sm{major}{minor}, {} SMs, {}, {:.0} GB/s; {}\n",
        printable(name),
        printable(&profile.name),
        profile.sms(),
        *profile.memory.total,
        profile.peak_gb_s(),
        if profile.is_calibrated() { "calibrated on the card" } else { "not calibrated" },
    )
}

fn in_brief(name: &str, profile: &Profile) -> String {
    let mut text = heading(name, profile);
    let splits = profile.legal_splits(SplitMode::default()).into_iter().filter(|split| split.groups > 1);
    let splits: Vec<_> =
        splits.map(|split| format!("{}x{}+{}", split.groups, split.sms_each, split.left_over)).collect();
    for (index, row) in splits.chunks(8).enumerate() {
        let label = if index == 0 { "splits (groups x SMs + left over):" } else { "" };
        text += &format!("  {label:34} {}\n", row.join("  "));
    }
    text
}

fn in_full(name: &str, profile: &Profile) -> String {
    let mut text = heading(name, profile);
    text += &format!("  GPCs of {:?} SMs; {} free for tenants\n", *profile.gpcs, profile.free_memory());
    text += &format!("  {}\n", printable(&profile.origin));
    for (mode, _) in MODES {
        let splits = profile.legal_splits(mode);
        if mode != SplitMode::default() && splits == profile.legal_splits(SplitMode::default()) {
            continue;
        }
        text += &format!("\nsplit: {mode:?}\n  SMs asked  groups  SMs each  left over\n");
        let mut least = 1;
        for split in splits {
            let asked = format!("{least}-{}", split.sms_each);
            text +=
                &format!("  {asked:>9}  {:6}  {:8}  {:9}\n", split.groups, split.sms_each, split.left_over);
            least = split.sms_each.0 + 1;
        }
    }
    text
}

fn as_json(name: &str, profile: &Profile) -> Value {
    let splits = |(mode, name): (SplitMode, &str)| {
        let splits = profile.legal_splits(mode).into_iter();
        let rows = splits.map(|split| json!({ "groups": split.groups, "sms_each": split.sms_each, "left_over": split.left_over }));
        (name.to_owned(), rows.collect::<Value>())
    };
    json!({
        "device": name,
        "name": profile.name,
        "origin": profile.origin,
        "calibrated": profile.is_calibrated(),
        "compute_capability": profile.compute_capability,
        "sms": profile.sms(),
        "gpcs": *profile.gpcs,
        "vram_mib": profile.memory.total.as_mib(),
        "free_vram_mib": profile.free_memory().as_mib(),
        "bandwidth_gb_s": profile.peak_gb_s(),
        "splits": MODES.into_iter().map(splits).collect::<serde_json::Map<_, _>>(),
    })
}
