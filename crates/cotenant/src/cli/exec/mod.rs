//! `cotenant exec`

mod recording;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::ValueHint;
use cotenant_core::{Bytes, Nanos, Ratio};
use cotenant_live::{Ask, Eviction, Exec, SmLimit, Timing};
use cotenant_scenario::quantity::{parse_bytes, parse_nanos, parse_period};

use self::recording::{Recording, plain_name};
use super::status::SocketArg;
use super::{Failure, output};

/// Run a program under the daemon, which gives it memory when it has work and keeps its deadline or floor
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Exits with the program's code, with 1 if it is not admitted, or with 3 if there is no daemon."
)]
pub struct Args {
    /// A unique name for this tenant; with `serve --scenario`, the tenant of that name supplies missing options [default: PROGRAM-PID]
    #[arg(long)]
    name: Option<String>,
    /// Reserve this much VRAM and allow no more, as in `9GiB`; the program sees a card of that size [default: no limit]
    #[arg(long, value_name = "SIZE", value_parser = parse_bytes, allow_hyphen_values = true)]
    vram: Option<Bytes>,
    /// A higher priority is served first, and can take memory from a busy tenant of lower priority [default: 0]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    priority: Option<i32>,
    /// Exit 1 and say who holds the memory, unless there is room or it can be made now
    #[arg(long)]
    no_wait: bool,
    /// Exit 1 if it is not admitted in this time, as in `30s`
    #[arg(long, value_name = "TIME", value_parser = parse_nanos, conflicts_with = "no_wait")]
    timeout: Option<Nanos>,
    /// Wait for room without evicting anybody
    #[arg(long)]
    no_evict: bool,
    /// Let any tenant take its memory after this long without work, or `never` [default: 2s, or five swaps if that is longer]
    #[arg(long, value_name = "TIME", value_parser = parse_limit, conflicts_with = "no_gate", help_heading = EVICTION)]
    yield_after: Option<Nanos>,
    /// The longest wait for memory that a busy tenant of equal priority holds, or `never` to take no turns [default: 30s]
    #[arg(long, value_name = "TIME", value_parser = parse_limit, conflicts_with = "no_gate", help_heading = EVICTION)]
    max_wait: Option<Nanos>,
    /// Never evict it [default: swap out as much of its memory as is needed]
    #[arg(long, group = "method", help_heading = EVICTION)]
    pinned: bool,
    /// Evict it by running this command, which is split into words and run without a shell
    #[arg(long, group = "method", value_name = "COMMAND", value_parser = parse_words, help_heading = EVICTION)]
    unload: Option<Words>,
    /// Run this command when there is room again after --unload
    #[arg(long, requires = "unload", value_name = "COMMAND", value_parser = parse_words, help_heading = EVICTION)]
    reload: Option<Words>,
    /// Evict it with SIGTERM, and SIGKILL ten seconds later
    #[arg(long, group = "method", help_heading = EVICTION)]
    terminate: bool,
    /// Evict it by having the driver pause it and move all its memory to the host
    #[arg(long, group = "method", help_heading = EVICTION)]
    suspend: bool,
    /// The program starts a job this often, as in `33ms` or `30fps`; this makes it foreground
    #[arg(long, value_name = "TIME", value_parser = parse_period, help_heading = TIME)]
    period: Option<Nanos>,
    /// Each job must end within this time; this makes it foreground [default: the period]
    #[arg(long, value_name = "TIME", value_parser = parse_period, help_heading = TIME)]
    deadline: Option<Nanos>,
    /// With --period, have background work end this long before each job [default: 1ms, or a 32nd of a period under 32ms]
    #[arg(long, value_name = "TIME", value_parser = parse_nanos, help_heading = TIME)]
    lead: Option<Nanos>,
    /// The floor: guarantee this share of its speed alone, even if that costs a foreground its deadline
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent, allow_negative_numbers = true,
        conflicts_with_all = ["period", "deadline", "lead"], help_heading = TIME)]
    minimum_background_progress_pct: Option<Ratio>,
    /// The floor holds in every stretch of this length [default: 1s]
    #[arg(long, value_name = "TIME", value_parser = parse_nanos, help_heading = TIME)]
    progress_window: Option<Nanos>,
    /// Use at most this many SMs, as in `96` or `75%`, and run beside the foreground; needs `serve --mps`
    #[arg(long, value_name = "N", allow_hyphen_values = true, help_heading = TIME)]
    sms: Option<SmLimit>,
    /// When it ends, write its typical job to this workload file, for scenarios; needs no daemon
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, help_heading = TIME)]
    record: Option<PathBuf>,
    /// Load no library into the program; it then gets no deadline, floor, cap or swap, and is evicted by suspension
    #[arg(long, help_heading = TIME,
        conflicts_with_all = ["period", "deadline", "lead", "minimum_background_progress_pct", "progress_window", "record"])]
    no_gate: bool,
    #[command(flatten)]
    socket: SocketArg,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND", value_hint = ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

const EVICTION: &str = "How it is evicted";
const TIME: &str = "Its share of the card's time";

fn parse_limit(text: &str) -> Result<Nanos, String> {
    if text.trim().eq_ignore_ascii_case("never") {
        Ok(Nanos::MAX)
    } else {
        parse_nanos(text).map_err(|error| format!("{error}, or `never`"))
    }
}

fn parse_percent(text: &str) -> Result<Ratio, &'static str> {
    let percent = text.trim_end_matches('%').parse().ok().filter(|percent| (0.0..=100.0).contains(percent));
    percent.map(|percent: f64| Ratio::from_f64(percent / 100.0)).ok_or("expected a number from 0 to 100")
}

#[derive(Clone, Debug)]
struct Words(Vec<OsString>);

fn parse_words(line: &str) -> Result<Words, &'static str> {
    let words = shlex::split(line).ok_or("a quotation is not closed")?;
    if words.is_empty() {
        Err("the command is empty")
    } else if words.iter().any(|word| ["&&", "||", "|", ";", ">", ">>", "<"].contains(&word.as_str())) {
        Err("it is run without a shell; for pipes, lists and redirections write sh -c '...'")
    } else {
        Ok(Words(words.into_iter().map(Into::into).collect()))
    }
}

/// It is only a warning, since the tenant may yet install the program.
fn warn_if_missing(option: &str, words: Option<&Words>) {
    let Some(program) = words.and_then(|words| words.0.first()).map(Path::new) else { return };
    let on_path = |path: OsString| std::env::split_paths(&path).any(|folder| folder.join(program).is_file());
    let is_bare = program.components().count() == 1;
    if !(if is_bare { std::env::var_os("PATH").is_none_or(on_path) } else { program.is_file() }) {
        output::note(format_args!(
            "cotenant: warning: there is no program {program:?}, so {option} will fail"
        ));
    }
}

pub fn run(args: Args) -> Result<(), Failure> {
    warn_if_missing("--unload", args.unload.as_ref());
    warn_if_missing("--reload", args.reload.as_ref());
    let methods = [
        (args.pinned, Eviction::Never),
        (args.unload.is_some(), Eviction::Unload),
        (args.terminate, Eviction::Terminate),
        (args.suspend, Eviction::Suspend),
    ];
    let timing = Timing {
        period: args.period,
        deadline: args.deadline,
        lead: args.lead,
        floor: args.minimum_background_progress_pct,
        window: args.progress_window,
    };
    let recording = args.record.map(|file| Recording::prepare(file, &args.command)).transpose()?;
    let exec = Exec {
        socket: args.socket.path,
        ask: Ask {
            name: args
                .name
                .unwrap_or_else(|| format!("{}-{}", plain_name(&args.command[0]), std::process::id())),
            vram: args.vram,
            priority: args.priority,
            eviction: methods.into_iter().find_map(|(chosen, method)| chosen.then_some(method)),
            may_evict: args.no_evict.then_some(false),
            yield_after: args.yield_after,
            max_wait: args.max_wait,
            timing: (!args.no_gate).then_some(timing),
            sms: args.sms,
        },
        patience: args
            .timeout
            .or(args.no_wait.then_some(Nanos::ZERO))
            .map(|limit| Duration::from_nanos(limit.0)),
        command: args.command,
        unload: args.unload.map(|words| words.0),
        reload: args.reload.map(|words| words.0),
        record: recording.as_ref().map(|recording| recording.folder().to_owned()),
    };
    let ended = cotenant_live::exec(&exec, |message| output::note(format_args!("cotenant: {message}")));
    let recorded = recording.map_or(Ok(()), |recording| recording.finish(ended.as_ref().ok().copied()));
    match ended? {
        0 => recorded,
        code => Err(Failure::Silent(code)),
    }
}
