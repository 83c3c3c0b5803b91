//! `cotenant exec`

mod recording;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::ValueHint;
use cotenant_live::{Ask, Eviction, Exec, SmLimit};

use self::recording::{Recording, plain_name};
use super::status::SocketArg;
use super::terms::{EVICTION, TIME, TermsArgs};
use super::{Failure, output};

/// Run a program under the daemon, which gives it memory when it has work and keeps its deadline or floor
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Exits with the program's code, with 1 if it is not admitted, or with 3 if there is no daemon."
)]
pub struct Args {
    #[command(flatten)]
    terms: TermsArgs,
    /// The cards to run on, as in `1`, `0,2` or `GPU-5fd4`, or `any` [default: those in CUDA_VISIBLE_DEVICES, or else the daemon picks one]
    #[arg(long, value_name = "INDEX|UUID")]
    gpu: Option<String>,
    /// Evict it by running this command, which is split into words and run without a shell
    #[arg(long, group = "method", value_name = "COMMAND", value_parser = parse_words, help_heading = EVICTION)]
    unload: Option<Words>,
    /// Run this command when there is room again after --unload
    #[arg(long, requires = "unload", value_name = "COMMAND", value_parser = parse_words, help_heading = EVICTION)]
    reload: Option<Words>,
    /// Use at most this many SMs, as in `96` or `75%`, and run beside the foreground; needs `serve --mps`
    #[arg(long, value_name = "N", allow_hyphen_values = true, help_heading = TIME)]
    sms: Option<SmLimit>,
    /// When it ends, write its typical job to this workload file, for scenarios; needs no daemon
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, help_heading = TIME)]
    record: Option<PathBuf>,
    /// Load no library into the program; it then gets no deadline, floor, cap or swap, and is evicted by suspension
    #[arg(long, help_heading = TIME,
        conflicts_with_all = ["yield_after", "max_wait", "period", "deadline", "lead", "minimum_background_progress_pct",
            "progress_window", "record"])]
    no_gate: bool,
    #[command(flatten)]
    socket: SocketArg,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND", value_hint = ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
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
    let recording = args.record.map(|file| Recording::prepare(file, &args.command)).transpose()?;
    let ask = args.terms.ask(format!("{}-{}", plain_name(&args.command[0]), std::process::id()));
    let exec = Exec {
        socket: args.socket.path,
        ask: Ask {
            eviction: args.unload.is_some().then_some(Eviction::Unload).or(ask.eviction),
            timing: ask.timing.filter(|_| !args.no_gate),
            sms: args.sms,
            gpu: args.gpu,
            ..ask
        },
        patience: args.terms.patience(),
        command: args.command,
        unload: args.unload.map(|words| words.0),
        reload: args.reload.map(|words| words.0),
        record: recording.as_ref().map(|recording| recording.folder().to_owned()),
    };
    let ended = cotenant_live::exec(&exec, |message| output::note(format_args!("cotenant: {message}")));
    let recorded =
        recording.map_or(Ok(()), |recording| recording.finish(ended.as_ref().ok().map(|it| it.code)));
    let exit = ended?;
    exit.pass_on_interrupt();
    match exit.code {
        0 => recorded,
        code => Err(Failure::Silent(code)),
    }
}
