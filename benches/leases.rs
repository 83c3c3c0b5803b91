//! What an uncontended lease costs with 100 tenants, as a multiple of a bare round trip on a Unix socket.
//!
//! A lease is timed whole: asking, the grant, and giving it back. The bare trip is the same two lines to and
//! from a process that does nothing else. The two take turns, and each figure is the median of its rounds.
#![allow(clippy::disallowed_methods, reason = "a benchmark reads the clock")]

use std::error::Error;
use std::io::{Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Child, Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

use cotenant::live::{Claim, Tenant};

const TENANTS: usize = 100;
const ROUNDS: usize = 101;
const TRIPS: usize = 1000;
const TARGET: f64 = 3.0;
const REQUEST: &[u8] = b"{\"op\":\"lease\"}\n";
const REPLY: &[u8] = b"{\"is\":\"granted\"}\n";

struct Killed(Child);

impl Drop for Killed {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

fn echo() -> std::io::Result<()> {
    let mut stream = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    while stream.read(&mut [0; 64])? > 0 {
        stream.write_all(REPLY)?;
    }
    Ok(())
}

fn join_all(socket: &Path) -> Result<Vec<Tenant>, Box<dyn Error>> {
    let start = Instant::now();
    while UnixStream::connect(socket).is_err() && start.elapsed() < Duration::from_secs(10) {
        std::thread::sleep(Duration::from_millis(10));
    }
    let join = |index| Claim::new(format!("tenant-{index}")).vram_bytes(1 << 20).socket(socket).join();
    Ok((0..TENANTS).map(join).collect::<Result<_, _>>()?)
}

/// Microseconds for each trip.
fn time(trip: impl FnMut(usize) -> Result<(), Box<dyn Error>>) -> Result<f64, Box<dyn Error>> {
    let start = Instant::now();
    (0..TRIPS).try_for_each(trip)?;
    Ok(start.elapsed().as_secs_f64() * 1e6 / TRIPS as f64)
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn main() -> Result<ExitCode, Box<dyn Error>> {
    if std::env::args().any(|argument| argument == "--echo") {
        return Ok(echo().map(|()| ExitCode::SUCCESS)?);
    }
    let folder = tempfile::tempdir()?;
    let socket = folder.path().join("socket");
    let program = std::env::var_os("COTENANT").unwrap_or(env!("CARGO_BIN_EXE_cotenant").into());
    let mut serve = Command::new(program);
    serve.args(["serve", "--no-device", "--vram-budget", "1GiB", "--socket"]).arg(&socket);
    let mut daemon = Killed(serve.stderr(Stdio::null()).spawn()?);
    let mut tenants = join_all(&socket)?;
    let (mut near, far) = UnixStream::pair()?;
    let _echo =
        Killed(Command::new(std::env::current_exe()?).arg("--echo").stdin(OwnedFd::from(far)).spawn()?);

    let (mut bare, mut leased) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        bare.push(time(|_| {
            Ok(near.write_all(REQUEST).and_then(|()| near.read_exact(&mut [0; REPLY.len()]))?)
        })?);
        leased.push(time(|trip| Ok(tenants[trip % TENANTS].lease().map(drop)?))?);
    }
    if daemon.0.try_wait()?.is_some() {
        return Err("the daemon died, so the leases were not its".into());
    }
    let (bare, leased) = (median(bare), median(leased));
    let ratio = leased / bare;
    println!(
        "bare round trip {bare:.2} us, lease with {TENANTS} tenants {leased:.2} us: {ratio:.2} times (target {TARGET})"
    );
    Ok(if ratio <= TARGET { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
