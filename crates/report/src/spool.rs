//! Hands steps to a thread, so that formatting and disks stay off the dispatch path.

use std::io;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use cotenant_core::{Command, Ending, Event, Header, Nanos, Step};

/// The thread looks for steps this often, so the dispatch path need not wake it.
const POLL: Duration = Duration::from_millis(50);
/// A simulated run waits for the thread when this many steps are pending.
const SIMULATED_BACKLOG: usize = 1 << 14;
/// A real run never waits: with this many pending (about 100 MB) the output ends there.
const REAL_BACKLOG: usize = 1 << 20;

/// What the thread does with the steps.
pub(crate) trait Sink: Send + 'static {
    fn step(&mut self, step: &Step) -> io::Result<()>;

    /// Called whenever the thread has caught up.
    fn caught_up(&mut self) -> io::Result<()> {
        Ok(())
    }

    /// Called last, with no ending if the run failed.
    fn close(self, ending: Option<Ending>) -> io::Result<()>;
}

/// Steps laid end to end, so that adding one allocates nothing.
#[derive(Debug, Default)]
struct Batch {
    /// Each step's time, and its numbers of events and commands.
    steps: Vec<(Nanos, usize, usize)>,
    events: Vec<Event>,
    commands: Vec<Command>,
}

impl Batch {
    fn empty_into(&mut self, sink: &mut impl Sink) -> io::Result<()> {
        let (mut events, mut commands) = (self.events.drain(..), self.commands.drain(..));
        let mut step = Step::default();
        for (at, event_count, command_count) in self.steps.drain(..) {
            step.at = at;
            step.events.splice(.., events.by_ref().take(event_count));
            step.commands.splice(.., commands.by_ref().take(command_count));
            sink.step(&step)?;
        }
        sink.caught_up()
    }
}

#[derive(Debug, Default)]
struct State {
    pending: Batch,
    /// No more steps are taken: the run is over, or the output has failed.
    closed: bool,
    overflowed: bool,
    ending: Option<Ending>,
}

#[derive(Debug, Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn serve(&self, mut sink: impl Sink) -> io::Result<()> {
        let mut batch = Batch::default();
        loop {
            let idle = |state: &mut State| !state.closed && state.pending.steps.len() < SIMULATED_BACKLOG;
            let waited = self.changed.wait_timeout_while(self.lock(), POLL, idle);
            let (mut state, _) = waited.unwrap_or_else(PoisonError::into_inner);
            std::mem::swap(&mut state.pending, &mut batch);
            let (closed, ending) = (state.closed, state.ending.take());
            drop(state);
            self.changed.notify_all();
            batch.empty_into(&mut sink)?;
            if closed {
                return sink.close(ending);
            }
        }
    }
}

/// Closes the spool when its thread ends in any way, so that no run waits for it for ever.
struct Closing(Arc<Shared>);

impl Drop for Closing {
    fn drop(&mut self) {
        self.0.lock().closed = true;
        self.0.changed.notify_all();
    }
}

/// The run's end of the hand-over. Dropping it closes the sink with no ending.
#[derive(Debug)]
pub(crate) struct Spool {
    shared: Arc<Shared>,
    /// Whether the run's clock stands still while it waits.
    simulated: bool,
    thread: Option<JoinHandle<io::Result<()>>>,
}

impl Spool {
    pub(crate) fn start(header: &Header, sink: impl Sink) -> io::Result<Self> {
        let shared = Arc::new(Shared::default());
        let closing = Closing(shared.clone());
        let thread = std::thread::Builder::new()
            .name("cotenant-output".into())
            .spawn(move || closing.0.serve(sink))?;
        Ok(Self { shared, simulated: header.backend == "sim", thread: Some(thread) })
    }

    pub(crate) fn push(&mut self, step: &Step) {
        let mut state = self.shared.lock();
        if self.simulated && state.pending.steps.len() >= SIMULATED_BACKLOG {
            self.shared.changed.notify_all();
            let full = |state: &mut State| !state.closed && !state.pending.steps.is_empty();
            state = self.shared.changed.wait_while(state, full).unwrap_or_else(PoisonError::into_inner);
        }
        if state.pending.steps.len() >= REAL_BACKLOG {
            (state.closed, state.overflowed) = (true, true);
        }
        if !state.closed {
            state.pending.steps.push((step.at, step.events.len(), step.commands.len()));
            state.pending.events.extend_from_slice(&step.events);
            state.pending.commands.extend_from_slice(&step.commands);
        }
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.shared.lock().closed
    }

    /// Waits until everything is written.
    pub(crate) fn close(&mut self, ending: Option<&Ending>) -> io::Result<()> {
        let Some(thread) = self.thread.take() else { return Ok(()) };
        let mut state = self.shared.lock();
        let overflowed = state.overflowed;
        (state.closed, state.ending) = (true, ending.filter(|_| !overflowed).cloned());
        drop(state);
        self.shared.changed.notify_all();
        thread.join().map_err(|_| io::Error::other("the writing thread panicked"))??;
        if overflowed {
            Err(io::Error::other("the disk fell too far behind the run, so the file ends early"))
        } else {
            Ok(())
        }
    }
}

impl Drop for Spool {
    fn drop(&mut self) {
        // Whoever wants to hear of errors has called `close`.
        let _ = self.close(None);
    }
}
