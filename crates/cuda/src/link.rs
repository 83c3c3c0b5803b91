//! Copies over the host link.

use std::sync::Arc;

use cotenant_core::{Bytes, GpuError, Nanos};

use crate::clock::Clock;
use crate::draft::Task;
use crate::driver::{Buffer, DriverError, HostBuffer, Stream};
use crate::hardware::Hardware;
use crate::stopwatch::typical;

/// Longer copies go in chunks of this size, since pinning memory takes about a millisecond a MiB.
pub const CHUNK: Bytes = Bytes::mib(16);

const SENT: u8 = 0xa5;

/// The two ends of one direction's copies.
pub struct Link {
    host: HostBuffer,
    card: Buffer,
    to_host: bool,
    /// The longest copy so far.
    reached: Bytes,
}

impl Link {
    pub fn new(hardware: &Arc<Hardware>, longest: Bytes, to_host: bool) -> Result<Self, DriverError> {
        let size = longest.min(CHUNK);
        let (on_host, on_card) = if to_host { (0, SENT) } else { (SENT, 0) };
        let (host, card) = (HostBuffer::new(&hardware.device, size)?, Buffer::new(&hardware.device, size)?);
        // The card fills the host's end, since the CPU's own writes are slower to copy.
        hardware.stream.set(&card, on_host)?;
        hardware.stream.copy(&host, &card, size, true)?;
        hardware.stream.set(&card, on_card)?;
        hardware.stream.drain(Nanos::millis(1))?;
        // A copy runs a fifth faster while the buffer is in the CPU's last cache, which other programs soon empty.
        host.evict();
        Ok(Self { host, card, to_host, reached: Bytes::ZERO })
    }

    /// Queues as much of `bytes` as goes in one chunk, and returns how much that is.
    pub fn copy(&mut self, stream: &Stream, bytes: Bytes) -> Result<Bytes, DriverError> {
        let bytes = bytes.min(self.card.size());
        stream.copy(&self.host, &self.card, bytes, self.to_host)?;
        self.reached = self.reached.max(bytes);
        Ok(bytes)
    }

    /// Checks the far end of the copies, which must have ended.
    pub fn audit(&self, whose: &str) -> Result<(), GpuError> {
        let reached = self.reached.0 as usize;
        let intact = match self.to_host {
            true => (0..reached / 4).all(|index| self.host.word(index) == u32::from_ne_bytes([SENT; 4])),
            false => self.card.read(reached / 8)?.iter().all(|&word| word == u64::from_ne_bytes([SENT; 8])),
        };
        if intact {
            Ok(())
        } else {
            Err(GpuError::Failed(format!("the copies of {whose:?} delivered the wrong bytes")))
        }
    }
}

/// What copies take of their stream, in each direction: the smallest, and each further byte.
#[derive(Default)]
pub struct CopyTimes(pub [(f64, f64); 2]);

impl CopyTimes {
    /// Measures the directions that `tasks` use.
    pub fn measure(hardware: &Arc<Hardware>, tasks: &[Task]) -> Result<Self, DriverError> {
        let mut times = Self::default();
        for (direction, longest) in
            [false, true].into_iter().filter_map(|way| Some((way, longest_copy(tasks, way)?)))
        {
            let size = longest.clamp(Bytes::mib(1), CHUNK);
            let mut link = Link::new(hardware, size, direction)?;
            let mut chain = |bytes: Bytes, count: u32| {
                let clock = Clock::start();
                (0..count).try_for_each(|_| link.copy(&hardware.stream, bytes).map(drop))?;
                hardware.stream.drain(Nanos::millis(10)).map(|()| clock.now().0 as f64)
            };
            // The difference between two lengths leaves out the wait for the first and the last.
            let mut each = |bytes: Bytes, count: u32| {
                let sample = |_| Ok((chain(bytes, 2 * count)? - chain(bytes, count)?) / f64::from(count));
                (0..3).map(sample).collect::<Result<_, DriverError>>().map(typical)
            };
            let least = each(Bytes(8), 16)?.max(1.0);
            times.0[usize::from(direction)] = (least, (each(size, 2)? - least).max(1.0) / size.0 as f64);
        }
        Ok(times)
    }

    pub fn of(&self, bytes: Bytes, to_host: bool) -> Nanos {
        let (least, per_byte) = self.0[usize::from(to_host)];
        Nanos((least * bytes.0.div_ceil(CHUNK.0).max(1) as f64 + per_byte * bytes.0 as f64) as u64)
    }
}

/// The longest of the copies in one direction, if there are any.
pub fn longest_copy<'a>(tasks: impl IntoIterator<Item = &'a Task>, direction: bool) -> Option<Bytes> {
    let length = |task: &Task| match *task {
        Task::Copy { bytes, to_host } if to_host == direction => Some(bytes),
        _ => None,
    };
    tasks.into_iter().filter_map(length).max()
}
