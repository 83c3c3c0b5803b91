//! `cotenant serve`

mod drive;
mod log;

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::ValueHint;
use cotenant_core::{Bytes, Nanos, Sms, Timeouts};
use cotenant_live::{Daemon, EVERY_CARD, GovernedCard, Preset, SYSTEMD_UNIT, Settings, SmLimit, Timing};
use cotenant_scenario::quantity::{parse_bytes, parse_nanos};
use cotenant_scenario::{Arrivals, Spec, TenantSpec};

use self::log::{Limits, Log};
use super::status::SocketArg;
use super::{Failure, input, output};

const MAX_TENANTS: u32 = 1024;
/// Resuming copies memory back at a few GB a second, and a card may hold a hundred.
const RESUMPTION: Nanos = Nanos::seconds(600);

/// Run the daemon that shares the card's memory and time among real programs
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The VRAM that tenants may hold together, as in `16GiB` [default: all that other programs leave]
    #[arg(long, value_name = "SIZE", value_parser = parse_bytes, allow_hyphen_values = true)]
    vram_budget: Option<Bytes>,
    /// The host memory that swapped tenants may hold together [default: half of the host's]
    #[arg(long, value_name = "SIZE", value_parser = parse_bytes, allow_hyphen_values = true)]
    host_budget: Option<Bytes>,
    #[command(flatten)]
    socket: SocketArg,
    /// Let this group's members use the socket too
    #[arg(long, value_name = "NAME")]
    group: Option<String>,
    /// The cards to govern, by nvidia-smi's indices or by UUID, as in `0,2`
    #[arg(long, value_name = "INDEX|UUID", default_value = EVERY_CARD, conflicts_with = "no_device")]
    gpu: String,
    /// Use no card, and go by tenants' reservations alone; needs a budget
    #[arg(long)]
    no_device: bool,
    /// Hold nobody back and evict nobody, but report what would be done
    #[arg(long)]
    observe: bool,
    /// Run an MPS server, so that tenants can also run side by side; a fatal GPU fault in one then reaches them all
    #[arg(long, conflicts_with_all = ["group", "observe"])]
    mps: bool,
    /// Be the process that stops the MPS server of the daemon at this socket
    #[arg(long, hide = true, exclusive = true, value_name = "SOCKET")]
    keep_mps: Option<PathBuf>,
    /// Take the budget, the limits and each named tenant's options from a scenario
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    scenario: Option<PathBuf>,
    /// The most tenants at once [default: 1024]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=32_768))]
    max_tenants: Option<u32>,
    /// Do not evict a tenant for this long after it starts or returns [default: follows from its swap time; 5s if its work cannot be seen]
    #[arg(long, value_name = "TIME", value_parser = parse_nanos)]
    min_residency: Option<Nanos>,
    /// How long an eviction waits for the tenant's leases to end [default: 30s]
    #[arg(long, value_name = "TIME", value_parser = parse_nanos)]
    drain_timeout: Option<Nanos>,
    /// How long an eviction waits for the memory to come free, and for each step of a suspension [default: 60s]
    #[arg(long, value_name = "TIME", value_parser = parse_nanos)]
    release_timeout: Option<Nanos>,
    /// Write the event log here as it grows, for `replay` and `report`
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    log: Option<PathBuf>,
    /// Begin a new part of the log at this size; earlier ones are FILE.1, FILE.2 and so on
    #[arg(long, value_name = "SIZE", value_parser = parse_bytes, default_value = "128MiB", requires = "log")]
    log_part_size: Bytes,
    /// Remove the oldest parts of the log to keep them all within this size
    #[arg(long, value_name = "SIZE", value_parser = parse_bytes, default_value = "2GiB", requires = "log")]
    log_total_size: Bytes,
    /// Serve Prometheus metrics at this address, as in `127.0.0.1:9464`
    #[arg(long, value_name = "ADDRESS:PORT")]
    metrics: Option<SocketAddr>,
    /// Print a systemd user unit that runs the daemon with the other options given, and exit
    #[arg(long)]
    print_unit: bool,
}

pub fn run(args: Args) -> Result<(), Failure> {
    if let Some(socket) = &args.keep_mps {
        return Ok(cotenant_live::keep_mps(socket)?);
    }
    let spec = match &args.scenario {
        Some(file) => Some(input::open(file)?.validate_for_any_card()?),
        None => None,
    };
    if let Some((file, spec)) = args.scenario.as_ref().zip(spec.as_ref())
        && !args.mps
        && let Some(field) = field_for_mps(spec)
    {
        return Err(Failure::Input(format!(
            "{}: {field}, which the daemon can enforce only under MPS; add --mps, or remove the field",
            file.display()
        )));
    }
    if args.print_unit {
        return output::print(unit()?);
    }
    let settings = args.settings(spec.as_ref());
    let (limits, taken) =
        (Limits { part: args.log_part_size, total: args.log_total_size }, settings.own_files()?);
    let open = |path: &PathBuf| Log::new(path, limits, &taken).map_err(Failure::writing(path));
    let log = args.log.as_ref().map(open).transpose()?;
    let mut daemon = Daemon::open(&settings, |line| output::note(line))?;
    let logs = match (log, &*daemon.cards()) {
        (None, _) => Vec::new(),
        (Some(log), [_]) => vec![log],
        (Some(log), cards) => {
            let path = |card: &GovernedCard| {
                log.path_for(card.index().unwrap_or(0)).map_err(Failure::writing(log.path()))
            };
            cards.iter().map(|card| open(&path(card)?)).collect::<Result<_, _>>()?
        }
    };
    drive::run(&mut daemon, logs)
}

impl Args {
    fn settings(&self, spec: Option<&Spec>) -> Settings {
        let timeouts = spec.map(|spec| spec.timeouts).unwrap_or_default();
        let tenants = spec.map_or(&[][..], |spec| &spec.tenants);
        Settings {
            socket: self.socket.path.clone(),
            group: self.group.clone(),
            gpu: (!self.no_device).then(|| self.gpu.clone()),
            budget: self.vram_budget.or(spec.and_then(|spec| spec.vram_budget)),
            host_budget: self.host_budget,
            observe: self.observe,
            max_tenants: self.max_tenants.or(spec.map(|spec| spec.max_tenants)).unwrap_or(MAX_TENANTS),
            min_residency: self.min_residency,
            timeouts: Timeouts {
                drain: self.drain_timeout.unwrap_or(timeouts.drain),
                release: self.release_timeout.unwrap_or(timeouts.release),
                load: timeouts.load.max(RESUMPTION),
            },
            presets: tenants.iter().map(|tenant| (tenant.name.clone(), preset(tenant, tenants))).collect(),
            metrics: self.metrics,
            mps: self.mps.then(|| vec!["serve".into(), "--keep-mps".into()]),
        }
    }
}

/// A file does not turn MPS on by itself, since that lets one tenant's fault reach the others.
fn field_for_mps(spec: &Spec) -> Option<String> {
    let limited = spec.tenants.iter().find(|tenant| tenant.sms != Sms::All);
    limited
        .map(|tenant| format!("tenant {:?} has `sms`", tenant.name))
        .or(spec.mps.then(|| "it has `mps: true`".into()))
}

fn preset(tenant: &TenantSpec, all: &[TenantSpec]) -> Preset {
    let period = match tenant.arrivals {
        Arrivals::Every { period, .. } if tenant.deadline.is_some() => Some(period),
        _ => None,
    };
    let window = tenant.floor.map(|_| tenant.progress_window);
    let timing = Timing { period, deadline: tenant.deadline, lead: None, floor: tenant.floor, window };
    let counted = all.iter().filter_map(|it| if let Sms::Count(count) = it.sms { Some(count) } else { None });
    let sms = match tenant.sms {
        Sms::All => None,
        Sms::Count(count) => Some(SmLimit::Count(count)),
        Sms::Rest => Some(SmLimit::AllBut(counted.fold(0, u32::saturating_add))),
    };
    Preset { priority: tenant.priority, vram: tenant.vram.clone(), timing, sms }
}

/// The unit, with this program's path, its arguments and the folder that they are relative to.
fn unit() -> Result<String, Failure> {
    let lost = |cause| Failure::Backend(format!("cannot tell where this program runs: {cause}"));
    let (program, folder) = (std::env::current_exe().map_err(lost)?, std::env::current_dir().map_err(lost)?);
    let arguments = std::env::args_os().skip(1).filter(|argument| argument != "--print-unit");
    let words: Vec<_> = std::iter::once(program.into())
        .chain(arguments)
        .map(|word| quoted(&word.to_string_lossy()))
        .collect();
    let folder = folder.to_string_lossy().replace('%', "%%").replace('\n', " ");
    Ok(SYSTEMD_UNIT.replace("@COMMAND@", &format!("{}\nWorkingDirectory=-{folder}", words.join(" "))))
}

/// One word of a systemd command line, in which `%` and `$` expand even between quotes.
fn quoted(word: &str) -> String {
    if !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "/-_.:=".contains(c)) {
        return word.to_owned();
    }
    let escapes = [("\\", "\\\\"), ("\"", "\\\""), ("\n", "\\n"), ("%", "%%"), ("$", "$$")];
    format!(
        "\"{}\"",
        escapes.iter().fold(word.to_owned(), |word, (plain, escaped)| word.replace(plain, escaped))
    )
}
