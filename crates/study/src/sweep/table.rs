//! A sweep's output. Both forms are stored formats: columns and fields are only ever added, at the end.

use std::io::{self, Write};

use cotenant_core::GpuError;
use cotenant_report::{Results, TenantResults, printable};
use serde::Serialize;
use serde_json::{Map, Value};

use super::axis::Axis;

/// One run of a sweep.
pub(super) struct Record<'a> {
    pub values: Vec<&'a str>,
    pub seed: u64,
    /// Or why the card cannot run this combination.
    pub results: Result<Results, GpuError>,
}

const VERSION: u32 = 1;

type Column = (&'static str, fn(&Results, &TenantResults) -> String);

const COLUMNS: &[Column] = &[
    ("tenant", |_, it| it.name.clone()),
    ("granted_sms", |_, it| it.granted_sms.to_string()),
    ("arrived", |_, it| it.arrived.to_string()),
    ("completed", |_, it| it.completed.to_string()),
    ("dropped", |_, it| it.dropped.to_string()),
    ("deadline_misses", |_, it| it.deadline_misses.to_string()),
    ("p50_ms", |_, it| optional(it.latency_ms.p50)),
    ("p99_ms", |_, it| optional(it.latency_ms.p99)),
    ("max_ms", |_, it| optional(it.latency_ms.max)),
    ("progress_pct", |_, it| optional(it.progress_pct)),
    ("min_window_progress_pct", |_, it| optional(it.min_window_progress_pct)),
    ("floor_held", |_, it| optional(it.floor_held)),
    ("evictions", |_, it| it.evictions.to_string()),
    ("refusals", |_, it| it.refusals.to_string()),
    ("vram_peak_mib", |run, _| run.vram.peak_mib.to_string()),
];

/// These end each row if there is a language model.
const TOKEN_COLUMNS: &[Column] = &[
    ("first_token_p50_ms", |_, it| optional(it.first_token_ms.and_then(|it| it.p50))),
    ("first_token_p99_ms", |_, it| optional(it.first_token_ms.and_then(|it| it.p99))),
    ("between_tokens_p50_ms", |_, it| optional(it.between_tokens_ms.and_then(|it| it.p50))),
    ("between_tokens_p99_ms", |_, it| optional(it.between_tokens_ms.and_then(|it| it.p99))),
];

/// How a sweep is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// A row for each tenant of each run.
    Csv,
    /// Each run's full results.
    Json,
}

pub(super) struct Table<'a, W> {
    format: Format,
    sink: W,
    axes: &'a [Axis],
    /// The columns at the end of a row.
    tokens: &'static [Column],
    is_empty: bool,
}

impl<'a, W: Write> Table<'a, W> {
    pub fn start(format: Format, sink: W, axes: &'a [Axis], has_tokens: bool) -> io::Result<Self> {
        let tokens = if has_tokens { TOKEN_COLUMNS } else { &[] };
        let mut table = Self { format, sink, axes, tokens, is_empty: true };
        match format {
            Format::Json => write!(table.sink, "{{\"version\":{VERSION},\"runs\":[")?,
            Format::Csv => {
                let paths = axes.iter().map(|axis| &*axis.path).filter(|&path| path != "seed");
                let figures = COLUMNS.iter().map(|&(title, _)| title);
                table.row(
                    paths
                        .chain(["seed"])
                        .chain(figures)
                        .chain(["error", "format_version"])
                        .chain(tokens.iter().map(|&(title, _)| title))
                        .map(str::to_owned),
                )?;
            }
        }
        Ok(table)
    }

    pub fn add(&mut self, record: &Record) -> io::Result<()> {
        match self.format {
            Format::Json => self.add_object(record),
            Format::Csv => self.add_rows(record),
        }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.sink.flush()
    }

    pub fn finish(mut self) -> io::Result<()> {
        if self.format == Format::Json {
            writeln!(self.sink, "\n]}}")?;
        }
        self.sink.flush()
    }

    fn add_object(&mut self, record: &Record) -> io::Result<()> {
        #[derive(Serialize)]
        struct Object<'a> {
            values: Map<String, Value>,
            seed: u64,
            results: Option<&'a Results>,
            error: Option<String>,
        }
        let value = |text: &str| text.parse().map_or_else(|_| Value::from(text), Value::Number);
        let object = Object {
            values: self
                .axes
                .iter()
                .zip(&record.values)
                .map(|(axis, text)| (axis.path.clone(), value(text)))
                .collect(),
            seed: record.seed,
            results: record.results.as_ref().ok(),
            error: record.results.as_ref().err().map(ToString::to_string),
        };
        let separator = if std::mem::take(&mut self.is_empty) { "" } else { "," };
        write!(self.sink, "{separator}\n{}", serde_json::to_string(&object)?)
    }

    fn add_rows(&mut self, record: &Record) -> io::Result<()> {
        let values = self.axes.iter().zip(&record.values).filter(|(axis, _)| axis.path != "seed");
        let keys: Vec<_> =
            values.map(|(_, &value)| value.to_owned()).chain([record.seed.to_string()]).collect();
        let tokens = self.tokens;
        let mut row = |cell: &dyn Fn(&Column) -> String, error: String| {
            let figures =
                COLUMNS.iter().map(cell).chain([error, VERSION.to_string()]).chain(tokens.iter().map(cell));
            self.row(keys.iter().cloned().chain(figures))
        };
        match &record.results {
            Ok(results) => results
                .tenants
                .iter()
                .try_for_each(|tenant| row(&|(_, cell)| cell(results, tenant), String::new())),
            Err(error) => row(&|_| String::new(), error.to_string()),
        }
    }

    fn row(&mut self, cells: impl Iterator<Item = String>) -> io::Result<()> {
        let mut line = csv::Writer::from_writer(Vec::new());
        line.write_record(cells.map(|cell| inert(&cell)))?;
        self.sink.write_all(&line.into_inner().map_err(|error| error.into_error())?)
    }
}

fn optional(figure: Option<impl ToString>) -> String {
    figure.map(|it| it.to_string()).unwrap_or_default()
}

/// A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first.
fn inert(cell: &str) -> String {
    let is_number = cell.parse::<f64>().is_ok_and(f64::is_finite);
    let is_formula = cell.trim_start().starts_with(['=', '+', '-', '@']) && !is_number;
    format!("{}{}", if is_formula { "'" } else { "" }, printable(cell))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_formulas_are_defused() {
        let cells = ["=1+1", " @SUM(A1)", "-2+3", "-inf", "\t=1", "-2.5", "a=b"].map(inert);
        assert_eq!(cells, ["'=1+1", "' @SUM(A1)", "'-2+3", "'-inf", "'\\t=1", "-2.5", "a=b"]);
    }
}
