//! Whatever can be slow runs on other threads, so that a lease never waits for /proc, the driver or a pipe.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender, SyncSender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use nix::sys::eventfd::{EfdFlags, EventFd};

use super::sampler::Sampler;
use crate::error::{Doing, Error};
use crate::registry::{Sample, SuspendError, TenantKey};

pub enum Outcome {
    Sampled(Sample),
    Suspended(TenantKey, Result<(), SuspendError>),
    Resumed(TenantKey, Result<(), SuspendError>),
}

pub struct Threads {
    /// Readable while an outcome waits.
    pub ready: Arc<EventFd>,
    pub outcomes: Receiver<Outcome>,
    deliver: Arc<dyn Fn(Outcome) + Send + Sync>,
    samples: Sender<Sample>,
    queued: Vec<Box<dyn FnOnce() -> Outcome + Send>>,
}

impl Threads {
    pub fn start(mut sampler: Sampler) -> Result<Self, Error> {
        let flags = EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK;
        let ready = Arc::new(EventFd::from_flags(flags).doing("make an eventfd")?);
        let ((sender, outcomes), (samples, wanted), event) =
            (mpsc::channel(), mpsc::channel(), ready.clone());
        // Neither can fail while the daemon runs, and afterwards nobody listens.
        let deliver = Arc::new(move |outcome| _ = (sender.send(outcome), event.write(1)));
        let own = deliver.clone();
        spawn("sampler", move || {
            for mut sample in wanted {
                sampler.take(&mut sample);
                own(Outcome::Sampled(sample));
            }
        })?;
        Ok(Self { ready, outcomes, deliver, samples, queued: Vec::new() })
    }

    pub fn sample(&self, sample: Sample) {
        let _ = self.samples.send(sample);
    }

    /// Queues work on a tenant; none starts before the books that it rests on are stored.
    pub fn queue(&mut self, work: impl FnOnce() -> Outcome + Send + 'static) {
        self.queued.push(Box::new(work));
    }

    pub fn start_queued(&mut self) -> Result<(), Error> {
        for work in self.queued.drain(..) {
            let deliver = self.deliver.clone();
            spawn("checkpoint", move || deliver(work()))?;
        }
        Ok(())
    }
}

pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>, Error> {
    thread::Builder::new().name(name.to_owned()).spawn(work).doing("start a thread")
}

/// The daemon's messages to its operator. If they are not being read, they are lost rather than waited for.
pub struct Journal {
    lines: Option<SyncSender<String>>,
    writer: JoinHandle<()>,
}

impl Journal {
    pub fn start(mut write: impl FnMut(&str) + Send + 'static) -> Result<Self, Error> {
        let (lines, queue) = mpsc::sync_channel::<String>(4096);
        let writer = spawn("journal", move || queue.iter().for_each(|line| write(&line)))?;
        Ok(Self { lines: Some(lines), writer })
    }

    pub fn say(&self, line: impl Into<String>) {
        if let Some(lines) = &self.lines {
            let _ = lines.try_send(line.into());
        }
    }
}

impl Drop for Journal {
    fn drop(&mut self) {
        self.lines = None;
        let start = Instant::now();
        while !self.writer.is_finished() && start.elapsed() < Duration::from_secs(1) {
            thread::sleep(Duration::from_millis(1));
        }
    }
}
