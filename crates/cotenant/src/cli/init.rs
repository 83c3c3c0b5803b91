//! `cotenant init`.

use std::fs;
use std::path::PathBuf;

use clap::builder::{PossibleValue, PossibleValuesParser};
use cotenant_report::AtomicFile;
use cotenant_scenario::profile::Datasheet;

use super::{Failure, output};
use crate::examples::Example;

/// Write a commented scenario to start from
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Where to write it; `-` is standard output
    #[arg(default_value = "scenario.ron")]
    file: PathBuf,
    /// The same as FILE
    #[arg(short, long, value_name = "FILE", conflicts_with = "file")]
    output: Option<PathBuf>,
    /// The card to write it for [default: the one in this machine]
    #[arg(long, conflicts_with = "example")]
    device: Option<String>,
    /// Write this example as it is, for its own card
    #[arg(long, value_name = "NAME", hide_possible_values = true)]
    #[arg(value_parser = PossibleValuesParser::new(Example::all().map(|each| PossibleValue::new(each.name))))]
    example: Option<String>,
    /// List the examples instead
    #[arg(long, exclusive = true)]
    list: bool,
    /// Replace files that exist
    #[arg(long)]
    force: bool,
}

pub fn run(args: Args) -> Result<(), Failure> {
    if args.list {
        return output::print(list());
    }
    let example = Example::named(args.example.as_deref().unwrap_or("detector"))
        .expect("clap takes only the examples' names");
    let device = match args.example {
        None => args
            .device
            .map(|device| Datasheet::find(&device).map(|card| card.id))
            .transpose()
            .map_err(|error| Failure::Input(format!("{error}; {}", error.remedy())))?
            .or_else(present_device),
        Some(_) => None,
    };
    let text = device.map_or(example.text.to_owned(), |device| on_card(example.text, &device));
    let mut path = args.output.unwrap_or(args.file);
    if AtomicFile::names_stdout(&path) {
        for (workload, _) in example.workloads() {
            output::warn(format_args!("this example needs {workload}; name a file to have both written"));
        }
        return output::print(text);
    }
    if path.is_dir() {
        path.push("scenario.ron");
    }
    let mut files: Vec<_> =
        example.workloads().map(|(name, text)| (path.with_file_name(name), text)).collect();
    files.retain(|(path, text)| !path.is_file() || fs::read(path).is_ok_and(|old| old != text.as_bytes()));
    files.push((path.clone(), &text));
    if let Some((taken, _)) = files.iter().find(|(path, _)| !args.force && path.symlink_metadata().is_ok()) {
        let remedy = "name another file, or pass --force to replace it";
        return Err(Failure::Input(format!("{} already exists; {remedy}", taken.display())));
    }
    for (path, text) in &files {
        let written =
            fs::create_dir_all(path.parent().unwrap_or(path)).and_then(|()| AtomicFile::write(path, text));
        written.map_err(Failure::writing(path))?;
    }
    output::note(format_args!("wrote {0}; edit it, then try `cotenant run {0}`", path.display()));
    Ok(())
}

fn present_device() -> Option<String> {
    let (name, device) = cotenant_cuda::present_card()?;
    match Datasheet::find(&device) {
        Ok(_) => output::note(format_args!("this machine's card is the {name}, so the device is {device:?}")),
        Err(error) => {
            output::warn(format_args!("the example keeps its own card, not this machine's {name}: {error}"));
            return None;
        }
    }
    Some(device)
}

/// The example on another card, all of whose memory it may use.
fn on_card(example: &str, device: &str) -> String {
    let edit = |line: &str| match line.split_once("//") {
        Some((field, comment)) if field.trim_start().starts_with("device:") => {
            format!("{:34} //{comment}", format!("    device: {device:?},"))
        }
        _ => line.replace("vram_budget: \"7GiB\",   ", "// vram_budget: \"7GiB\","),
    };
    example.split_inclusive('\n').map(edit).collect()
}

fn list() -> String {
    let width = Example::all().map(|example| example.name.len()).max().unwrap_or_default();
    Example::all().map(|example| format!("{:width$}  {}\n", example.name, example.summary())).collect()
}
