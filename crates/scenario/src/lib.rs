//! Scenario, workload and request files, device profiles and seeded arrivals.

mod arrivals;
mod document;
mod error;
mod files;
mod limits;
mod llm;
pub mod profile;
pub mod quantity;
mod read;
mod requests;
mod setting;
mod source;
mod spec;
pub mod stored;
mod syntax;
pub mod table;
pub mod text;
mod timed;
mod write;

pub use arrivals::{arrivals, stream};
pub use document::{Document, load, load_profile, parse};
pub use error::{Problem, ScenarioError, suggest};
pub use files::Folder;
pub use llm::{Length, Llm, Pass};
pub use profile::Profile;
pub use requests::{LogError, LogOptions, LogTimes, Place, Requests, parse_requests, read_requests};
pub use spec::{Arrivals, Expectations, Fault, FaultKind, RequestLog, Spec, TenantSpec};
pub use timed::Timed;
pub use write::{Unwritable, to_text, to_text_moved};
