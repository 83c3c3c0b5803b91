//! NVIDIA's control program, the only documented way to speak to MPS.
#![allow(unsafe_code, reason = "a new session for a child")]

use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::signal::SigSet;
use nix::unistd::setsid;

use super::folder::{Folder, PIPE_VARIABLE};

pub const PROGRAM: &str = "nvidia-cuda-mps-control";
const PATIENCE: Duration = Duration::from_secs(10);
const BUSY: Duration = Duration::from_secs(3);

#[derive(Debug, thiserror::Error)]
pub enum ControlError {
    #[error(
        "there is no {PROGRAM} on the PATH; it comes with NVIDIA's driver (nvidia-compute-utils on Ubuntu)"
    )]
    Missing,
    #[error("{PROGRAM} did not answer within {} s", PATIENCE.as_secs())]
    Silent,
    #[error("{PROGRAM} failed: {0}")]
    Failed(String),
    #[error("{PROGRAM} cannot be run: {0}")]
    System(#[from] io::Error),
}

/// Starts MPS's control daemon, which starts a server for its first client. `card` is a UUID.
pub fn start(folder: &Folder, card: Option<&str>) -> Result<(), ControlError> {
    let mut command = command(folder);
    command.arg("-d").envs(card.map(|card| ("CUDA_VISIBLE_DEVICES", card)));
    run(command, "").and_then(|_| servers(folder)).map(drop)
}

/// Fails unless the control daemon answers.
pub fn servers(folder: &Folder) -> Result<Vec<i32>, ControlError> {
    pids(folder, "get_server_list")
}

/// How many processes use the card through its servers.
pub fn clients(folder: &Folder) -> Result<usize, ControlError> {
    servers(folder)?
        .into_iter()
        .map(|server| Ok(pids(folder, &format!("get_client_list {server}"))?.len()))
        .sum()
}

pub fn quit(folder: &Folder) -> Result<(), ControlError> {
    ask(folder, "quit").map(drop)
}

fn pids(folder: &Folder, question: &str) -> Result<Vec<i32>, ControlError> {
    Ok(ask(folder, question)?.lines().filter_map(|line| line.trim().parse().ok()).collect())
}

/// The control daemon can turn away a command that comes at the same time as others.
fn ask(folder: &Folder, line: &str) -> Result<String, ControlError> {
    let began = Instant::now();
    loop {
        match run(command(folder), &format!("{line}\n")) {
            Err(ControlError::Failed(why))
                if why.contains("Cannot send command") && began.elapsed() < BUSY =>
            {
                std::thread::sleep(Duration::from_millis(20));
            }
            answer => return answer,
        }
    }
}

fn command(folder: &Folder) -> Command {
    let mut command = Command::new(PROGRAM);
    // The server would make these the default for every client.
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"CUDA_MPS_"))
    {
        command.env_remove(name);
    }
    command.env(PIPE_VARIABLE, folder.pipes()).env("CUDA_MPS_LOG_DIRECTORY", folder.logs());
    detach(&mut command);
    command
}

/// Puts the command out of reach of this process's terminal, with none of its signals blocked.
pub fn detach(command: &mut Command) {
    // SAFETY: both calls are safe between fork and exec.
    unsafe { command.pre_exec(|| Ok(setsid().and_then(|_| SigSet::empty().thread_set_mask())?)) };
}

fn run(mut command: Command, input: &str) -> Result<String, ControlError> {
    // Not a pipe, which a daemon that the program leaves behind would keep open.
    let mut output = File::from(memfd_create("mps-control", MFdFlags::MFD_CLOEXEC).map_err(io::Error::from)?);
    let (reader, mut writer) = io::pipe()?;
    writer.write_all(input.as_bytes())?;
    drop(writer);
    command.stdin(reader).stdout(output.try_clone()?).stderr(Stdio::from(output.try_clone()?));
    let mut child = match command.spawn() {
        Err(error) if error.kind() == ErrorKind::NotFound => return Err(ControlError::Missing),
        child => child?,
    };
    let began = Instant::now();
    let status = loop {
        match child.try_wait()? {
            Some(status) => break status,
            None if began.elapsed() > PATIENCE => {
                let _ = (child.kill(), child.wait());
                return Err(ControlError::Silent);
            }
            None => std::thread::sleep(Duration::from_millis(2)),
        }
    };
    let mut bytes = Vec::new();
    output.rewind().and_then(|()| output.read_to_end(&mut bytes))?;
    let text = String::from_utf8_lossy(&bytes).into_owned();
    match text.trim() {
        _ if status.success() => Ok(text),
        "" => Err(ControlError::Failed(status.to_string())),
        complaint => Err(ControlError::Failed(complaint.replace('\n', " "))),
    }
}
