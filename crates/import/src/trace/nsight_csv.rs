//! The `cuda_gpu_trace` report of Nsight Systems, as CSV.

use std::io::Read;

use super::model::{Device, Launch, Shape, Span, Trace, Work};
use crate::ImportError;
use crate::table::{self, Marks, Number};
use crate::text::excerpt;

/// The header comes after at most so many lines of titles and progress messages.
const MOST_TITLE_ROWS: usize = 50;

/// `sample` is the start of the file.
pub fn read(source: impl Read, sample: &str) -> Result<Trace, ImportError> {
    let separator = table::separator(sample);
    let mut marks = Marks::default();
    let mut sampled = table::reader(sample.as_bytes(), separator).into_records().flatten();
    let header = sampled.by_ref().take(MOST_TITLE_ROWS).find_map(|record| Header::find(&record));
    let mut header = header.ok_or(ImportError::UnknownFormat)?;
    if let Some(missing) =
        ["Start", "Duration", "Name"].iter().find(|it| header.column(&it.to_lowercase()).is_none())
    {
        let problem = format!("it has no column {missing}");
        return Err(ImportError::Damaged { place: "its header".into(), problem });
    }
    sampled.for_each(|record| record.iter().for_each(|cell| marks.see(table::clean(cell))));

    let (mut trace, mut in_table) = (Trace { omits_graphs: true, ..Trace::default() }, false);
    let mut source = QuoteCount { inner: source, odd: false };
    for record in table::reader(&mut source, separator).into_byte_records() {
        let record = csv::StringRecord::from_byte_record_lossy(record.map_err(io_error)?);
        let row = Row { record: &record, header: &header, marks, separator };
        let is_comment = record.get(0).is_some_and(|cell| cell.starts_with(['#', '`']));
        if row.text("name").eq_ignore_ascii_case("name") {
            in_table = true;
        } else if !in_table || is_comment {
            continue;
        } else if record.iter().map(table::clean).all(|cell| is_blank(cell) || unit(cell).is_some()) {
            header.take_units(&record);
        } else {
            row.add_to(&mut trace)?;
        }
    }
    if source.odd { Err(ImportError::CutShort) } else { Ok(trace) }
}

fn io_error(error: csv::Error) -> std::io::Error {
    match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => std::io::Error::other(format!("{other:?}")),
    }
}

/// Notices a file that ends inside a quoted name, which a CSV reader accepts.
struct QuoteCount<R> {
    inner: R,
    odd: bool,
}

impl<R: Read> Read for QuoteCount<R> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let count = self.inner.read(buffer)?;
        self.odd ^= buffer[..count].iter().filter(|&&byte| byte == b'"').count() % 2 == 1;
        Ok(count)
    }
}

/// Each column's name in lower case without spaces, and the nanoseconds or bytes in its unit.
struct Header(Vec<(String, u64)>);

impl Header {
    fn find(record: &csv::StringRecord) -> Option<Self> {
        let column = |heading: &str| {
            let mut words = table::words(&heading.to_lowercase());
            let unit = words.last().filter(|_| words.len() > 1).and_then(|word| unit(word));
            words.truncate(words.len() - usize::from(unit.is_some()));
            (words.concat(), unit.unwrap_or(1))
        };
        let header = Self(record.iter().map(column).collect());
        header.column("grdx").is_some().then_some(header)
    }

    /// From a row of units under the headings.
    fn take_units(&mut self, record: &csv::StringRecord) {
        for (column, cell) in self.0.iter_mut().zip(record) {
            column.1 = unit(table::clean(cell)).unwrap_or(column.1);
        }
    }

    fn column(&self, name: &str) -> Option<(usize, u64)> {
        self.0.iter().position(|column| column.0 == name).map(|index| (index, self.0[index].1))
    }
}

fn is_blank(cell: &str) -> bool {
    ["", "none", "null", "n/a", "na", "nan", "-"].iter().any(|blank| cell.eq_ignore_ascii_case(blank))
}

/// The nanoseconds or bytes in the unit that `word` names.
fn unit(word: &str) -> Option<u64> {
    let word = word.to_lowercase();
    let units = [
        ("b", 1),
        ("kb", 1_000),
        ("kib", 1 << 10),
        ("mb", 1_000_000),
        ("mib", 1 << 20),
        ("gb", 1_000_000_000),
    ];
    units.into_iter().find(|unit| unit.0 == word).map(|unit| unit.1).or_else(|| table::time_unit(&word))
}

struct Row<'a> {
    record: &'a csv::StringRecord,
    header: &'a Header,
    marks: Marks,
    separator: u8,
}

impl Row<'_> {
    fn text(&self, name: &str) -> &str {
        self.header.column(name).and_then(|(index, _)| self.record.get(index)).map_or("", table::clean)
    }

    fn damaged(&self, problem: String) -> ImportError {
        ImportError::Damaged {
            place: format!("line {}", self.record.position().map_or(0, csv::Position::line)),
            problem,
        }
    }

    /// In nanoseconds, bytes or ones; nothing for an empty cell.
    fn number(&self, name: &str) -> Result<Option<i128>, ImportError> {
        let (text, unit) = (self.text(name), self.header.column(name).map_or(1, |column| column.1));
        if is_blank(text) {
            return Ok(None);
        }
        let number = match self.marks.read(text, self.separator) {
            // Counts and nanoseconds are whole, so their marks group thousands.
            Err(readings) if unit == 1 => readings.into_iter().max(),
            Err(_) => {
                return Err(self.damaged(format!(
                    "\"{text}\" is ambiguous; use decimal points and commas between columns"
                )));
            }
            Ok(number) => number,
        };
        let number = number
            .and_then(|number: Number| number.times(unit))
            .filter(|&number| number >= 0 || name == "start");
        number
            .map(Some)
            .ok_or_else(|| self.damaged(format!("\"{}\" under {name} is not a number", excerpt(text))))
    }

    fn small(&self, name: &str) -> Result<u32, ImportError> {
        Ok(self.number(name)?.map_or(0, |number| u32::try_from(number).unwrap_or(u32::MAX)))
    }

    fn product(&self, names: [&str; 3]) -> Result<u32, ImportError> {
        names.iter().try_fold(1, |product: u32, name| Ok(product.saturating_mul(self.small(name)?)))
    }

    fn add_to(&self, trace: &mut Trace) -> Result<(), ImportError> {
        let name = self.text("name");
        if name.is_empty() {
            return Err(self.damaged("the row has nothing under Name; the file may be cut short".into()));
        }
        let span = self
            .number("start")?
            .zip(self.number("duration")?)
            .and_then(|(start, length)| Span::new(start, length));
        let span = span.ok_or_else(|| self.damaged("the row needs a start and a duration".into()))?;
        let (lower, has_grid) =
            (name.to_ascii_lowercase(), self.number("grdx")?.is_some_and(|size| size > 0));
        let work = if !has_grid && lower.contains("graph") {
            Work::Graph { name: trace.texts.id(name), id: 0 }
        } else if !has_grid && (lower.contains("[cuda") || self.number("bytes")?.is_some()) {
            Work::transfer(name, self.number("bytes")?.map_or(0, |bytes| bytes as u64))
        } else {
            let shape = Shape {
                blocks: self.product(["grdx", "grdy", "grdz"])?,
                threads: self.product(["blkx", "blky", "blkz"])?,
                registers: self.small("regtrd")?,
                shared_memory: self.small("stcsmem")?.saturating_add(self.small("dymsmem")?),
                cluster: 0,
            };
            Work::Kernel { name: trace.texts.id(name), shape }
        };
        // Such as `Tesla V100-SXM2-16GB (0)`.
        let (card, number) = self.text("device").rsplit_once('(').unwrap_or((self.text("device"), ""));
        let gpu = number.trim_end_matches(')').parse().unwrap_or(0);
        let named =
            || Device { name: Some(card.trim().to_owned()).filter(|name| !name.is_empty()), sms: None };
        trace.devices.entry(gpu).or_insert_with(named);
        trace.add_uncalled(span, Launch { work, gpu, stream: self.small("strm")? });
        Ok(())
    }
}
