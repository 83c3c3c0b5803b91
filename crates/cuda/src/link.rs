//! Copies over the host link.

use std::sync::Arc;

use cotenant_core::{Bytes, GpuError, Nanos};

use crate::driver::{Buffer, DriverError, HostBuffer, Stream};
use crate::hardware::Hardware;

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
        // The card fills the host's end. What the CPU has just written is in its caches, and slower to copy.
        hardware.stream.set(&card, on_host)?;
        hardware.stream.copy(&host, &card, size, true)?;
        hardware.stream.set(&card, on_card)?;
        hardware.stream.drain(Nanos::millis(1))?;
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
