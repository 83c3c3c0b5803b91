//! `cotenant cdi`

mod flags;
pub mod hook;

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use clap::ValueHint;
use cotenant_live::{Cdi, CdiDevice, NvidiaSpec, PRELOAD_LIST};
use cotenant_report::AtomicFile;

use self::flags::Flags;
use super::status::SocketArg;
use super::{Failure, output};

/// Where engines look for specs, the folder that wins first.
const SPEC_FOLDERS: [&str; 2] = ["/var/run/cdi", "/etc/cdi"];
/// Lies beside the spec, and is the same for all.
const PRELOAD_FILE: &str = "cotenant.preload";
const NO_NVIDIA_SPEC: &str = "found no spec of NVIDIA's, which brings the card and its driver into a container; \
                              write one with `nvidia-ctk cdi generate --output /etc/cdi/nvidia.yaml`";

/// Write the CDI spec with which `--device cotenant.dev/gpu=any` makes a container a tenant under Podman or Docker
#[derive(Debug, clap::Args)]
#[command(
    after_help = "A container sets its terms by variables that are named after these flags, as in COTENANT_VRAM=9GiB \
                  or COTENANT_PINNED=1. A flag given here holds for every container, whatever its variables say.",
    mut_arg("name", |arg| arg.help("The tenant's name [default: the claim's, or container-ID]")),
    mut_arg("timeout", |arg| arg.help("Do not start a container that is not admitted in this time [default: 1min]")),
    mut_arg("no_wait", |arg| arg.help("Do not start a container unless there is room or it can be made now"))
)]
pub struct Args {
    /// Where the spec goes; a file cotenant.preload is written beside it
    #[arg(long, short, value_name = "FILE", default_value = "/etc/cdi/cotenant.json", value_hint = ValueHint::FilePath)]
    output: PathBuf,
    /// NVIDIA's spec, from which the cards' device nodes and the driver are taken [default: the one beside --output, or in /var/run/cdi or /etc/cdi]
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    nvidia_spec: Option<PathBuf>,
    /// The host's path to cotenant, which the engine runs for each container [default: this program's]
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    program: Option<PathBuf>,
    /// Write the one device cotenant.dev/claim=NAME instead, whose container's variables are ignored
    #[arg(long, value_name = "NAME", requires_all = ["gpu", "output"])]
    claim: Option<String>,
    /// The claim's card, by its UUID or index
    #[arg(long, value_name = "INDEX|UUID", requires = "claim")]
    gpu: Option<String>,
    #[command(flatten)]
    socket: SocketArg,
    #[command(flatten)]
    flags: Flags,
}

pub fn run(args: Args) -> Result<(), Failure> {
    let path = std::path::absolute(&args.output).map_err(Failure::writing(&args.output))?;
    let folder = path.parent().filter(|_| path.extension().is_some_and(|it| it == "json" || it == "yaml"));
    let folder = folder
        .ok_or_else(|| Failure::writing(&args.output)("engines read only specs named *.json or *.yaml"))?;
    let nvidia = match &args.nvidia_spec {
        Some(file) => Some(NvidiaSpec::read(file)?),
        None => NvidiaSpec::find(&[folder, SPEC_FOLDERS[0].as_ref(), SPEC_FOLDERS[1].as_ref()])?,
    };
    let is_claim = args.claim.is_some();
    let (kind, devices, flags) = match args.claim {
        // A pod has no other way to get its card.
        Some(_) if nvidia.is_none() => return Err(Failure::Input(NO_NVIDIA_SPEC.into())),
        Some(name) => {
            let flags = args.flags.or_named(&name);
            ("cotenant.dev/claim", vec![CdiDevice { name, card: Vec::from_iter(args.gpu) }], flags)
        }
        None => ("cotenant.dev/gpu", CdiDevice::of_host()?, args.flags),
    };
    let own_path = || std::env::current_exe().map_err(Failure::reading("/proc/self/exe".as_ref()));
    let cdi = Cdi {
        kind,
        devices,
        program: args.program.map_or_else(own_path, Ok)?,
        socket: args.socket.path,
        flags: flags.words().into_iter().chain(is_claim.then(|| "--ignore-environment".into())).collect(),
        ask: flags.terms()?.ask("container".into()),
        preload: folder.join(PRELOAD_FILE),
        nvidia,
    };
    let spec = format!("{:#}\n", cdi.spec()?);

    DirBuilder::new().recursive(true).mode(0o755).create(folder).map_err(Failure::writing(folder))?;
    output::check_paths(&Vec::from_iter(cdi.nvidia.iter().map(|it| &it.path)), &[Some(&path)])?;
    cdi.check_neighbours(&path)?;
    write_preload(&cdi.preload).map_err(Failure::writing(&cdi.preload))?;
    AtomicFile::write(&path, spec).map_err(Failure::writing(&path))?;
    match &cdi.nvidia {
        Some(nvidia) => output::note(format_args!(
            "The cards and the driver come from {}. Run this again whenever that changes.",
            nvidia.path.display()
        )),
        None => output::warn(format_args!(
            "{NO_NVIDIA_SPEC} and run this again, or give containers `--gpus all` too"
        )),
    }
    // Under sudo the default socket is not the user's.
    if !is_claim && let Err(error) = cotenant_live::status(cdi.socket.as_deref()) {
        output::warn(format_args!("containers cannot start while {error}, or name its --socket here"));
    }
    let names: Vec<_> = cdi.devices.iter().map(|device| format!("  {kind}={}", device.name)).collect();
    output::print(format_args!("Wrote {}, with the devices\n{}", path.display(), names.join("\n")))
}

/// A container's user who could not read it would run without the gate.
fn write_preload(path: &Path) -> io::Result<()> {
    let list = format!("{PRELOAD_LIST}\n");
    if fs::read(path).ok().as_deref() != Some(list.as_bytes()) {
        AtomicFile::write(path, list)?;
    }
    fs::set_permissions(path, Permissions::from_mode(0o644))
}
