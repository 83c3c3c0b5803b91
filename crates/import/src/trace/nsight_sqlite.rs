//! Nsight Systems reports, exported as SQLite. Tables and columns come and go between its versions.

use std::collections::BTreeSet;
use std::path::Path;

use cotenant_core::Bytes;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, OpenFlags, Row};

use super::model::{Activity, Correlation, Device, Launch, Range, Shape, Span, Trace, Work};
use super::names;
use crate::ImportError;

/// `header` is the start of the file.
pub fn read(path: &Path, header: &[u8], limit: Bytes) -> Result<Trace, ImportError> {
    let mut magic = [0; 6];
    std::io::Read::read_exact(&mut std::fs::File::open(path)?, &mut magic)?;
    let size = std::fs::metadata(path)?.len();
    if &magic != b"SQLite" {
        return Err(ImportError::PackedDatabase);
    } else if size > limit.0 {
        return Err(ImportError::TooLarge(limit));
    } else if stated_size(header).is_none_or(|stated| size < stated) {
        return Err(ImportError::CutShort);
    }
    let database = Database(Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?);
    if database.columns("StringIds")?.is_empty() {
        return Err(ImportError::UnknownFormat);
    }
    let mut trace = Trace::default();
    database.add_devices(&mut trace)?;
    database.add_kernels(&mut trace)?;
    database.add_transfers(&mut trace)?;
    database.add_graphs(&mut trace)?;
    database.add_host(&mut trace)?;
    Ok(trace)
}

/// The page size times the page count, from an SQLite header.
fn stated_size(header: &[u8]) -> Option<u64> {
    let page = u16::from_be_bytes(header.get(16..18)?.try_into().ok()?);
    let pages = u32::from_be_bytes(header.get(28..32)?.try_into().ok()?);
    Some(if page == 1 { 1 << 16 } else { u64::from(page) } * u64::from(pages))
}

struct Database(Connection);

/// A row whose missing and null cells read as zero or as no text.
struct Cells<'a>(&'a Row<'a>);

impl Cells<'_> {
    fn number(&self, column: usize) -> i64 {
        self.0.get(column).unwrap_or(0)
    }

    fn small(&self, column: usize) -> u32 {
        self.number(column).clamp(0, u32::MAX.into()) as u32
    }

    fn product(&self, first: usize) -> u32 {
        (first..first + 3).map(|column| self.small(column)).fold(1, u32::saturating_mul)
    }

    fn text(&self, column: usize) -> std::borrow::Cow<'_, str> {
        match self.0.get_ref(column) {
            Ok(ValueRef::Text(bytes)) => String::from_utf8_lossy(bytes),
            _ => "".into(),
        }
    }

    /// From the first two columns.
    fn span(&self) -> Option<Span> {
        let (start, end): (i64, i64) = (self.0.get(0).ok()?, self.0.get(1).ok()?);
        Span::new(start.into(), i128::from(end) - i128::from(start))
    }

    /// A global identifier holds a process above 24 bits of thread.
    fn process(&self, column: usize) -> u32 {
        (self.number(column) >> 24) as u32
    }

    /// From the columns of [`ACTIVITY`].
    fn correlation(&self) -> Correlation {
        Correlation { process: self.process(5), id: self.small(4) }
    }

    /// From the columns of [`ACTIVITY`].
    fn add_activity(&self, trace: &mut Trace, work: Work) -> Result<(), ImportError> {
        let span = self.span().ok_or_else(|| ImportError::Damaged {
            place: format!("the GPU activity that starts at {} ns", self.number(0)),
            problem: "it needs an end at or after its start".into(),
        })?;
        let launch = trace.launches.id(&Launch { work, gpu: self.small(2), stream: self.small(3) });
        trace.activities.push(Activity { span, launch, correlation: self.correlation(), external: 0 });
        Ok(())
    }
}

const ACTIVITY: &str = "start end deviceId streamId correlationId globalPid";

impl Database {
    fn columns(&self, table: &str) -> rusqlite::Result<Vec<String>> {
        // A view could compute without end.
        let query = "SELECT c.name FROM sqlite_master t, pragma_table_info(t.name) c WHERE t.type = 'table' AND t.name = ?";
        self.0.prepare(query)?.query_map([table], |row| row.get(0))?.collect()
    }

    /// Visits the rows of `table`, if it is there. A column written `$name` is looked up among the strings.
    fn each(
        &self,
        table: &str,
        wanted: &str,
        mut visit: impl FnMut(Cells) -> Result<(), ImportError>,
    ) -> Result<(), ImportError> {
        let present = self.columns(table)?;
        if present.is_empty() {
            return Ok(());
        }
        let select = |column: &str| match column.strip_prefix('$') {
            _ if !present.iter().any(|name| name == column.trim_start_matches('$')) => "NULL".into(),
            Some(id) => format!("(SELECT value FROM StringIds WHERE id = t.{id})"),
            None => format!("t.\"{column}\""),
        };
        let columns: Vec<String> = wanted.split_whitespace().map(select).collect();
        let mut statement = self.0.prepare(&format!("SELECT {} FROM {table} t", columns.join(", ")))?;
        let mut rows = statement.query([])?;
        while let Some(row) = rows.next()? {
            visit(Cells(row))?;
        }
        Ok(())
    }

    fn add_devices(&self, trace: &mut Trace) -> Result<(), ImportError> {
        let mut cards = std::collections::BTreeMap::new();
        self.each("TARGET_INFO_GPU", "id name smCount", |row| {
            let name = Some(row.text(1).into_owned()).filter(|name| !name.is_empty());
            cards.insert(row.small(0), Device { name, sms: Some(row.small(2)).filter(|&sms| sms > 0) });
            Ok(())
        })?;
        trace.devices = cards.clone();
        // Kernels carry CUDA's numbers, which CUDA_VISIBLE_DEVICES sets apart from the machine's.
        self.each("TARGET_INFO_CUDA_DEVICE", "cudaId gpuId", |row| {
            trace.devices.extend(cards.get(&row.small(1)).map(|card| (row.small(0), card.clone())));
            Ok(())
        })
    }

    fn add_kernels(&self, trace: &mut Trace) -> Result<(), ImportError> {
        let columns = format!(
            "{ACTIVITY} $demangledName $shortName gridX gridY gridZ blockX blockY blockZ clusterX clusterY clusterZ \
             registersPerThread staticSharedMemory dynamicSharedMemory"
        );
        self.each("CUPTI_ACTIVITY_KIND_KERNEL", &columns, |row| {
            let name = trace.texts.id(&*if row.text(6).is_empty() { row.text(7) } else { row.text(6) });
            let shape = Shape {
                blocks: row.product(8),
                threads: row.product(11),
                cluster: row.product(14),
                registers: row.small(17),
                shared_memory: row.small(18).saturating_add(row.small(19)),
            };
            row.add_activity(trace, Work::Kernel { name, shape })
        })
    }

    fn add_transfers(&self, trace: &mut Trace) -> Result<(), ImportError> {
        let bytes = |row: &Cells| row.number(6).max(0) as u64;
        self.each("CUPTI_ACTIVITY_KIND_MEMSET", &format!("{ACTIVITY} bytes"), |row| {
            row.add_activity(trace, Work::Memset { bytes: bytes(&row) })
        })?;
        self.each("CUPTI_ACTIVITY_KIND_MEMCPY", &format!("{ACTIVITY} bytes copyKind"), |row| {
            // The values of CUpti_ActivityMemcpyKind, then Nsight's own for unified memory.
            let work = match row.number(7) {
                1 | 3 | 11 => Work::HostCopy { bytes: bytes(&row), to_host: false },
                2 | 4 | 9 | 10 | 12 | 13 => Work::HostCopy { bytes: bytes(&row), to_host: true },
                _ => Work::DeviceCopy { bytes: bytes(&row) },
            };
            row.add_activity(trace, work)
        })
    }

    /// Unless it is told to trace their nodes, Nsight times each launch of a CUDA graph as a whole.
    fn add_graphs(&self, trace: &mut Trace) -> Result<(), ImportError> {
        let mut by_node: Option<BTreeSet<_>> = None;
        self.each("CUPTI_ACTIVITY_KIND_GRAPH_TRACE", &format!("{ACTIVITY} graphId"), |row| {
            let by_node =
                by_node.get_or_insert_with(|| trace.activities.iter().map(|it| it.correlation).collect());
            if row.correlation().id != 0 && by_node.contains(&row.correlation()) {
                return Ok(());
            }
            let name = trace.texts.id("CUDA graph");
            row.add_activity(trace, Work::Graph { name, id: row.small(6) })
        })
    }

    fn add_host(&self, trace: &mut Trace) -> Result<(), ImportError> {
        self.each("CUPTI_ACTIVITY_KIND_RUNTIME", "start end globalTid correlationId $nameId", |row| {
            if let Some(span) = row.span() {
                let correlation = Correlation { process: row.process(2), id: row.small(3) };
                // Trimmed exports lose the names of calls.
                let name = if row.text(4).is_empty() { "Launch".into() } else { row.text(4) };
                trace.add_call(&name, span, correlation, row.number(2) as u32);
            }
            Ok(())
        })?;
        self.each("NVTX_EVENTS", "start end globalTid text $textId", |row| {
            let Some(span) = row.span() else { return Ok(()) };
            let text = if row.text(3).is_empty() { row.text(4) } else { row.text(3) };
            // PyTorch's emit_nvtx writes `aten::mm, seq = 3, op_id = 7, sizes = [[2, 3], [3, 4]], ...`.
            let name = [", seq = ", ", op_id = ", ", sizes = "]
                .iter()
                .fold(&*text, |name, field| name.split(field).next().unwrap_or(name));
            if let Some((_, sizes)) = text.split_once(", sizes = ").filter(|_| names::may_launch(name)) {
                let sizes = sizes.split(", input_op_ids").next().unwrap_or(sizes);
                trace.add_operator([name, sizes, "", "", ""], span, row.number(2) as u32, 0);
            }
            if !name.starts_with("aten::") {
                let name = trace.texts.id(name);
                trace.ranges.push(Range { span, name, process: row.process(2) });
            }
            Ok(())
        })
    }
}
