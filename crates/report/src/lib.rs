//! Results, invariants, comparisons and charts from the event log.
//!
//! Everything here folds over steps as they stream, in bounded memory, and knows nothing of backends.

mod atomic;
mod compare;
mod event_stream;
#[cfg(test)]
mod fixtures;
mod input;
mod invariants;
mod log;
mod output;
mod page;
mod replay;
mod results;
#[cfg(test)]
mod script;
mod spool;
mod stored;
mod tally;
mod timeline;
mod trace;
pub mod wording;
mod worth;

pub use atomic::AtomicFile;
pub use compare::{Comparison, Metric, compare};
pub use input::ReadError;
pub use invariants::{Checker, Promise, Violation};
pub use log::{LogEnd, LogReader, LogWriter};
pub use page::{Bar, Emphasis, Page, Point};
pub use replay::{Difference, Replay, replay};
pub use results::{
    Cause, Decision, Delay, Drops, Explanation, LateJob, Latency, Results, TenantResults, Verdict,
    VramAction, VramResults,
};
pub use tally::Tally;
pub use timeline::{Recorder, Timeline};
pub use trace::TraceWriter;
pub use wording::printable;
