//! The delays between the host and an idle card.

use std::sync::Arc;

use cotenant_core::Nanos;

use crate::clock::Clock;
use crate::driver::DriverError;
use crate::hardware::Hardware;
use crate::workspace::{Loaded, Portion, Workspace};

/// Medians, for an empty kernel.
#[derive(Clone, Copy, Debug)]
pub struct Latency {
    /// The host's time in one launch.
    pub call: Nanos,
    /// From asking for it to seeing its mark.
    pub round_trip: Nanos,
}

impl Latency {
    pub fn measure(hardware: &Arc<Hardware>, empty: &Loaded, samples: usize) -> Result<Self, DriverError> {
        let (stream, mut workspace) = (&hardware.stream, Workspace::new(hardware, None)?);
        let marker = stream.marker()?;
        let (mut calls, mut round_trips) = (Vec::new(), Vec::new());
        for _ in 0..samples {
            let clock = Clock::start();
            workspace.launch(stream, empty, Portion::WHOLE)?;
            calls.push(clock.now());
            stream.mark(&marker)?;
            marker.wait(Nanos::ZERO)?;
            round_trips.push(clock.now());
        }
        let median = |mut times: Vec<Nanos>| *times.select_nth_unstable(samples / 2).1;
        Ok(Self { call: median(calls), round_trip: median(round_trips) })
    }
}
