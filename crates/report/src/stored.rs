//! Results as a JSON file.

use std::io::Read;
use std::path::Path;

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::input::{ReadError, open_text};
use crate::log;
use crate::results::Results;

/// Far above the results of the most tenants that a run may have.
const MOST_BYTES: u64 = 256 << 20;
const ADVICE: &str = "expected results as `cotenant run --json` prints them";

#[derive(Deserialize)]
struct Versioned {
    version: Option<u64>,
}

/// What every result has. The other fields may be absent, so that new ones can be added.
#[derive(Deserialize)]
#[allow(dead_code, reason = "only their presence is checked")]
struct Required {
    tenants: Vec<RequiredOfTenant>,
}

#[derive(Deserialize)]
#[allow(dead_code, reason = "only their presence is checked")]
struct RequiredOfTenant {
    name: IgnoredAny,
    arrived: IgnoredAny,
    completed: IgnoredAny,
    deadline_misses: IgnoredAny,
    latency_ms: IgnoredAny,
}

impl Results {
    /// As indented JSON, without a final newline.
    pub fn to_json(&self) -> String {
        let indented =
            serde_json::to_string_pretty(self).expect("results hold only strings, numbers and lists");
        // A list of numbers stays on one line, or a tenant's `sm_ids` would fill a screen or three.
        let (mut json, mut after_number) = (String::new(), false);
        for line in indented.lines() {
            let is_number = line.trim_start().starts_with(|c: char| c.is_ascii_digit());
            if std::mem::replace(&mut after_number, is_number) || is_number {
                json += line.trim_start();
            } else {
                json.extend([if json.is_empty() { "" } else { "\n" }, line]);
            }
        }
        json
    }

    /// Reads stored results, or works them out from a stored log.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, ReadError> {
        let path = path.as_ref();
        let mut text = open_text(path)?;
        if log::begins(text.fill_buf().map_err(|error| ReadError::io(path, error))?) {
            return log::LogReader::new(path, text)?.results();
        }
        let mut json = Vec::new();
        text.take(MOST_BYTES).read_to_end(&mut json).map_err(|error| ReadError::io(path, error))?;
        if json.len() as u64 == MOST_BYTES {
            return Err(ReadError::at_line(path, 1, format!("the file is over 256 MiB; {ADVICE}")));
        }
        Self::parse(path, &json)
    }

    fn parse(path: &Path, json: &[u8]) -> Result<Self, ReadError> {
        if !json.trim_ascii_start().starts_with(b"{") {
            let what = if json.trim_ascii().is_empty() { "is empty" } else { "is not a JSON object" };
            return Err(ReadError::at_line(path, 1, format!("the file {what}; {ADVICE}")));
        }
        let malformed = |error| ReadError::json(path, 1, &error, ADVICE);
        let Versioned { version } = serde_json::from_slice(json).map_err(malformed)?;
        if let Some(found) = version.filter(|&found| found > Self::VERSION.into()) {
            return Err(ReadError::TooNew { path: path.to_owned(), found, supported: Self::VERSION });
        }
        serde_json::from_slice::<Required>(json).map_err(malformed)?;
        Ok(Self { version: Self::VERSION, ..serde_json::from_slice(json).map_err(malformed)? })
    }
}
