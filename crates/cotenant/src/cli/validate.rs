//! `cotenant validate`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::ValueHint;
use cotenant_core::{Gpu, GpuError};
use cotenant_cuda::CudaGpu;
use cotenant_report::AtomicFile;
use cotenant_scenario::profile::Datasheet;
use cotenant_scenario::{Folder, Profile, Spec, load_profile, to_text, to_text_moved};
use cotenant_study::validate::{Bench, Case, Saved, Tolerance, Validation, Validations, suite};

use super::{Failure, input, output};
use crate::examples::Example;

/// Measure the simulator's error against a real card, or against saved results if there is none
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Scenario files or examples to run instead of the built-in suite
    #[arg(value_name = "SCENARIO", value_hint = ValueHint::FilePath, conflicts_with = "saved")]
    scenarios: Vec<PathBuf>,
    /// The profile to simulate, such as a file from `calibrate` [default: the card's built-in one]
    #[arg(long)]
    device: Option<String>,
    /// Use no card: compare with these saved results, or with all that are built in
    #[arg(long, value_name = "FILE", num_args = 0.., value_hint = ValueHint::FilePath)]
    saved: Option<Vec<PathBuf>>,
    /// Where the card's results are saved
    #[arg(short, long, value_name = "FILE", default_value = "validation.json", conflicts_with = "saved")]
    output: PathBuf,
    /// How often each case runs on the card
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..=100))]
    repeats: u32,
    /// The seed from which the suite's shapes, sizes and partitions are drawn
    #[arg(long, value_name = "N", default_value_t = 0, conflicts_with_all = ["saved", "scenarios"])]
    seed: u64,
    /// Run only the suite's cases whose names contain this; may be repeated
    #[arg(long, value_name = "TEXT", conflicts_with_all = ["saved", "scenarios"])]
    only: Vec<String>,
    /// The mean error that still passes, in percent
    #[arg(long, value_name = "PCT", default_value_t = Tolerance::DEFAULT.mean_pct, value_parser = percentage)]
    mean_tolerance: f64,
    /// The worst error that still passes, in percent
    #[arg(long, value_name = "PCT", default_value_t = Tolerance::DEFAULT.worst_pct, value_parser = percentage)]
    tolerance: f64,
    /// Print JSON instead of tables
    #[arg(long)]
    json: bool,
    /// Write a page with simulated against measured values
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

/// A profile, and the name or path that gave it.
type Device = (String, Arc<Profile>);

fn percentage(text: &str) -> Result<f64, &'static str> {
    let number = text.trim_end_matches('%').parse::<f64>().ok();
    number.filter(|it| it.is_finite() && *it >= 0.0).ok_or("expected a percentage, such as 5")
}

pub fn run(args: Args) -> Result<(), Failure> {
    let load = |name: &String| load_profile(name).map(|profile| (name.clone(), profile));
    let device = args.device.as_ref().map(load).transpose()?;
    output::check_paths(&args.inputs(), &[args.html.as_deref()])?;
    let cards = match &args.saved {
        Some(files) => args.against_saved(files, device)?,
        None => args.against_card(device)?,
    };
    let validations = Validations::new(cards);
    if let Some(path) = &args.html {
        validations.page().write(path).map_err(Failure::writing(path))?;
    }
    if args.json { output::print_json(&validations) } else { output::print(&validations) }?;
    if validations.passed() { Ok(()) } else { Err(Failure::VERDICT) }
}

impl Args {
    fn inputs(&self) -> Vec<&Path> {
        let files = self.scenarios.iter().chain(self.saved.iter().flatten()).map(PathBuf::as_path);
        files.chain(self.device.as_deref().map(Path::new)).collect()
    }

    fn limits(&self) -> Tolerance {
        Tolerance { mean_pct: self.mean_tolerance, worst_pct: self.tolerance }
    }

    fn against_saved(&self, files: &[PathBuf], device: Option<Device>) -> Result<Vec<Validation>, Failure> {
        let compare = |path: &Path, saved: Saved| {
            let (name, profile) =
                device.clone().map_or_else(|| saved.profile(), Ok).map_err(Failure::reading(path))?;
            warn_of_another_card(saved.card(), &name, &profile);
            let cases = saved.cases(&profile, Some(&Example::FOLDER)).map_err(Failure::reading(path))?;
            let tenants = cases.iter().flat_map(|case| &case.spec.tenants);
            let named = tenants
                .flat_map(|it| it.work_file.iter().chain(it.arrivals_file.iter().map(|log| &log.path)));
            let named: Vec<_> = named.map(|file| path.with_file_name(file)).collect();
            output::check_paths(&named, &[self.html.as_deref()])?;
            Ok(Validation::new(&saved, &cases, &name, self.limits()))
        };
        if !files.is_empty() {
            return files.iter().map(|path| compare(path, read_saved(path)?)).collect();
        }
        let wanted = |saved: &Saved| device.as_ref().is_none_or(|(_, profile)| profile.name == saved.card());
        let built_in =
            Saved::built_in_names().filter_map(|name| Some((name, Saved::built_in(name).filter(wanted)?)));
        let cards: Vec<_> = built_in.map(|(name, saved)| compare(Path::new(name), saved)).collect();
        match &device {
            Some((_, profile)) if cards.is_empty() => Err(Failure::Backend(format!(
                "no results for the {} are built in; run this on that card, or name a file with --saved",
                profile.name
            ))),
            _ => cards.into_iter().collect(),
        }
    }

    fn against_card(&self, device: Option<Device>) -> Result<Vec<Validation>, Failure> {
        let own = self.own_cases()?;
        let mut bench = Bench::new(|| Ok(Box::new(CudaGpu::open()?) as Box<dyn Gpu>));
        let card = match bench.card_name() {
            Err(GpuError::Unavailable(reason)) if own.is_empty() && self.only.is_empty() => {
                output::note(format_args!("{reason}\nComparing with saved results instead."));
                return self.against_saved(&[], device);
            }
            card => card?,
        };
        output::check_paths(&self.inputs(), &[Some(&self.output), self.html.as_deref()])?;
        let (name, profile) = device.map_or_else(|| built_in_for(&card), Ok)?;
        warn_of_another_card(&card, &name, &profile);
        let on_profile = |(case, text): (Case, String)| {
            (Case { spec: Spec { profile: Arc::clone(&profile), ..case.spec }, ..case }, text)
        };
        let (cases, texts): (Vec<_>, Vec<_>) = match own.is_empty() {
            true => self.suite_cases(&name, &profile)?.into_iter().unzip(),
            false => own.into_iter().map(on_profile).unzip(),
        };
        let mut saved = Saved::new(&card, self.origin(), (&name, &profile), cases.iter().zip(texts));

        let bar = output::progress_bar(cases.len() as u64 * u64::from(self.repeats), "measuring");
        let mut rounds = Ok(());
        for round in 1..=self.repeats {
            rounds = bench.round(&cases, &mut saved, || bar.inc(1));
            // A stream cannot be replaced, so it gets only the last round's file.
            if AtomicFile::target(&self.output).is_some() || round == self.repeats || rounds.is_err() {
                AtomicFile::write(&self.output, saved.to_json()).map_err(Failure::writing(&self.output))?;
            }
            if rounds.is_err() {
                break;
            }
        }
        bar.finish_and_clear();
        bench.warnings().iter().for_each(output::warn);
        let path = self.output.display();
        rounds.map_err(|error| {
            Failure::Backend(format!(
                "the card was lost: {error}\n`cotenant validate --saved {path}` shows the results so far, and the case that failed."
            ))
        })?;
        output::note(format_args!("The card's results are saved in {path}."));
        Ok(vec![Validation::new(&saved, &cases, &name, self.limits())])
    }

    fn origin(&self) -> String {
        let what = match self.scenarios.is_empty() {
            true => format!("the built-in suite with seed {}", self.seed),
            false => "the scenarios named".to_owned(),
        };
        format!("Measured by cotenant {}: {what}.", env!("CARGO_PKG_VERSION"))
    }

    /// The cases, each with its text for the saved file.
    fn suite_cases(&self, device: &str, profile: &Arc<Profile>) -> Result<Vec<(Case, String)>, Failure> {
        let mut cases = suite(device, profile, self.seed);
        if let Some(text) = self.only.iter().find(|&text| !cases.iter().any(|case| case.name.contains(text)))
        {
            let example = &cases[0].name;
            return Err(Failure::Input(format!(
                "no case has {text:?} in its name; names look like {example:?}"
            )));
        }
        cases.retain(|case| self.only.is_empty() || self.only.iter().any(|text| case.name.contains(text)));
        let with_text = |case: Case| to_text(&case.spec).map(|text| (case, text));
        cases.into_iter().map(with_text).collect::<Result<_, _>>().map_err(Failure::writing(&self.output))
    }

    fn own_cases(&self) -> Result<Vec<(Case, String)>, Failure> {
        let case = |file: &PathBuf| {
            let mut document = input::open(file)?;
            // Opens the profile that it names too, so that no output replaces that.
            let _ = document.validate_for_any_card();
            output::check_paths(&document.files_read(), &[Some(&self.output), self.html.as_deref()])?;
            // The card decides which profile is used, so the one that the scenario names need not exist.
            document.set_device(Profile::BUILT_IN[0])?;
            let mut spec = document.validate_for_any_card()?;
            // The record must say what ran.
            spec.tenants.iter_mut().for_each(|tenant| tenant.guesses_pieces = false);
            let text = match document.folder() {
                Folder::Disk(from) => to_text_moved(&spec, from, output::folder_for(&self.output)),
                Folder::Embedded(_) => to_text(&spec),
            };
            let case = Case { name: document.name().to_owned(), group: "scenarios".to_owned(), spec };
            Ok((case, text.map_err(Failure::writing(&self.output))?))
        };
        self.scenarios.iter().map(case).collect()
    }
}

fn read_saved(path: &Path) -> Result<Saved, Failure> {
    let built_in = path.to_str().filter(|_| !path.is_file()).and_then(Saved::built_in);
    built_in.map_or_else(|| Saved::read(path).map_err(Failure::reading(path)), Ok)
}

fn built_in_for(card: &str) -> Result<Device, Failure> {
    Datasheet::find(card).map(|found| (found.id.clone(), found.profile().into())).map_err(|_| {
        Failure::Input(format!(
            "no profile of the {card} is built in; run `cotenant calibrate -o card.ron`, then add `--device card.ron`"
        ))
    })
}

fn warn_of_another_card(card: &str, device: &str, profile: &Profile) {
    if profile.name != card {
        output::warn(format_args!("the card is {card}, but {device} is a profile of {}", profile.name));
    }
}
