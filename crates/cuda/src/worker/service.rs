//! The worker's side.

use std::fs::File;
use std::io::Read;
use std::os::fd::AsFd;
use std::sync::Arc;

use cotenant_core::{GpuError, Nanos};

use super::channel::{Channel, End};
use super::messages::{Reply, Request};
use crate::clock::{Clock, nap, relax};
use crate::driver::Geometry;
use crate::engine::Engine;
use crate::hardware::Hardware;
use crate::lane::Lane;
use crate::partitions::Partitions;
use crate::survey::survey;
use crate::workspace::Workspace;

/// Serves the parent until it goes. The channel's file comes as standard output.
pub fn serve() -> ! {
    let file = std::io::stdout().as_fd().try_clone_to_owned().map(File::from);
    let Ok(mut channel) = file.and_then(|file| Channel::map(&file, End::Worker)) else {
        eprintln!("error: only cotenant itself starts workers");
        std::process::exit(2);
    };
    #[allow(unsafe_code, reason = "std cannot replace a descriptor")]
    // SAFETY: both descriptors are open. Whatever a library prints must not land in the channel.
    unsafe {
        libc::dup2(libc::STDERR_FILENO, libc::STDOUT_FILENO)
    };
    std::thread::spawn(|| {
        // Nothing is ever written to this pipe. It closes when the parent dies, however that happens.
        std::io::stdin().read_to_end(&mut Vec::new()).ok();
        #[allow(unsafe_code, reason = "`exit` would run the driver's handlers, which can wait for the card")]
        // SAFETY: `_exit` has no preconditions.
        unsafe {
            libc::_exit(0)
        }
    });
    let Err(error) = work(&mut channel);
    channel.send(&Reply::Failed(error));
    loop {
        channel.flush();
        nap();
    }
}

fn work(channel: &mut Channel) -> Result<std::convert::Infallible, GpuError> {
    let hardware = Hardware::open()?;
    channel.send(&Reply::Ready);
    let (clock, mut engine, mut events) = (Clock::start(), None, Vec::new());
    loop {
        let garbled = |error| GpuError::Failed(format!("a worker process was sent nonsense: {error}"));
        while let Some(request) = channel.receive().map_err(garbled)? {
            if let Some(reply) = obey(&hardware, &mut engine, request, clock.now())? {
                channel.send(&reply);
            }
        }
        let Some(engine) = &mut engine else {
            nap();
            continue;
        };
        engine.poll(clock.now(), &mut events)?;
        events.drain(..).for_each(|event| channel.send(&Reply::Event(event)));
        // A grant can come at any moment, so during a run it never sleeps.
        if !engine.pump(clock.now())? {
            relax();
        }
    }
}

fn obey(
    hardware: &Arc<Hardware>,
    engine: &mut Option<Engine>,
    request: Request,
    now: Nanos,
) -> Result<Option<Reply>, GpuError> {
    match request {
        Request::Prepare { plans, requests, split } => {
            let mut partitions =
                Partitions::new(hardware, survey(hardware)?.partition(split, &requests)?, split);
            let mut lanes = Vec::new();
            for plan in plans {
                let stream = partitions.stream(plan.id, plan.setup.stream_priority)?;
                let workspace = Workspace::new(hardware, plan.scratch)?;
                lanes.push(Lane::new(hardware, plan, stream, workspace)?);
            }
            *engine = Some(Engine::new(hardware, lanes)?);
            Ok(Some(Reply::Ready))
        }
        Request::Submit(command) => {
            engine.as_mut().map_or(Ok(()), |engine| engine.submit(&command, now)).map(|()| None)
        }
        Request::Finish => Ok(Some(Reply::Finished(engine.take().map_or(Ok(Vec::new()), Engine::finish)?))),
        Request::Occupy(duration) => {
            hardware.kernels.linger(&hardware.stream, &Geometry::plain(1, 32), duration, None)?;
            Ok(Some(Reply::Ready))
        }
    }
}
