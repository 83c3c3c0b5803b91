//! `cotenant devices`.

use std::sync::Arc;

use cotenant_core::SplitMode;
use cotenant_report::wording::{columns, printable};
use cotenant_scenario::profile::Datasheet;
use cotenant_scenario::{Profile, load_profile};
use serde_json::{Value, json};

use super::{Failure, output};

const MODES: [(SplitMode, &str); 2] = [(SplitMode::Coscheduled, "coscheduled"), (SplitMode::Fine, "fine")];

/// List the built-in cards, or show one card's profile and its possible partitions
#[derive(Debug, clap::Args)]
pub struct Args {
    /// A card's name, its figures or a profile file, to show in full; all built-in cards if absent
    device: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print the profile as a file, to edit for a card that is not at hand
    #[arg(long, requires = "device", conflicts_with = "json")]
    ron: bool,
}

pub fn run(args: Args) -> Result<(), Failure> {
    let profiles: Vec<(&str, Arc<Profile>)> = match &args.device {
        Some(device) => vec![(device, load_profile(device)?)],
        None => {
            let scaled =
                Datasheet::all().iter().map(|card| &*card.id).filter(|id| !Profile::BUILT_IN.contains(id));
            let names = Profile::BUILT_IN.into_iter().chain(scaled);
            names.filter_map(|name| Some((name, Profile::built_in(name)?.into()))).collect()
        }
    };
    if args.json {
        let devices: Vec<_> = profiles.iter().map(|(name, profile)| as_json(name, profile)).collect();
        return output::print_json(&json!({ "version": 1, "devices": devices }));
    }
    output::print(match &profiles[..] {
        [(_, profile)] if args.ron => profile.to_ron(),
        [(name, profile)] => in_full(name, profile),
        all => catalogue(all),
    })
}

fn catalogue(profiles: &[(&str, Arc<Profile>)]) -> String {
    let (whole, scaled) = profiles.split_at(Profile::BUILT_IN.len());
    let mut text: String = whole.iter().map(|(name, profile)| in_brief(name, profile) + "\n").collect();
    text += "Estimated from their datasheets; `cotenant devices NAME` shows the splits:\n\n";
    let row = |(name, it): &(&str, Arc<Profile>)| {
        let ((major, minor), gib) = (it.compute_capability, it.memory.total.as_mib() as f64 / 1024.0);
        let figures = [
            format!("sm{major}{minor}"),
            it.sms().to_string(),
            format!("{gib:.1}"),
            format!("{:.0}", it.peak_gb_s()),
        ];
        [name.to_string(), it.name.clone()].into_iter().chain(figures).collect()
    };
    text += &columns(&["name", "card", "", "SMs", "GiB", "GB/s"], scaled.iter().map(row).collect(), 2);
    text + "\n\nGiB and GB/s are what programs get. Give another card by its figures: \"sm89 60SMs 12GiB 504GB/s\".\n"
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
