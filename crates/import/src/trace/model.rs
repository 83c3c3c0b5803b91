//! What a profiler saw, in one form for every kind of file.
//!
//! A trace of a gigabyte has millions of events, so each is a few words, and what repeats is stored once.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Index;

/// A value's position in an [`Interned`].
pub type Id = u32;

/// Distinct values, numbered in the order in which they came.
#[derive(Debug)]
pub struct Interned<T> {
    values: Vec<T>,
    ids: BTreeMap<T, Id>,
}

impl<T> Default for Interned<T> {
    fn default() -> Self {
        Self { values: Vec::new(), ids: BTreeMap::new() }
    }
}

impl<T: Ord + Clone> Interned<T> {
    pub fn id<Q: Ord + ToOwned<Owned = T> + ?Sized>(&mut self, value: &Q) -> Id
    where
        T: std::borrow::Borrow<Q>,
    {
        if let Some(&id) = self.ids.get(value) {
            return id;
        }
        let id = self.values.len() as Id;
        self.values.push(value.to_owned());
        self.ids.insert(value.to_owned(), id);
        id
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.values.iter()
    }

    pub fn len(&self) -> usize {
        self.values.len()
    }
}

impl<T> Index<Id> for Interned<T> {
    type Output = T;
    fn index(&self, id: Id) -> &T {
        &self.values[id as usize]
    }
}

/// Nanoseconds on the profiler's clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span {
    pub start: i64,
    pub end: i64,
}

impl Span {
    /// Nothing if it is negative, or too far out for differences to be safe.
    pub fn new(start: i128, length: i128) -> Option<Self> {
        const FURTHEST: i128 = 1 << 62;
        let sound = (-FURTHEST..FURTHEST).contains(&start) && (0..FURTHEST - start.max(0)).contains(&length);
        sound.then(|| Self { start: start as i64, end: (start + length) as i64 })
    }

    pub fn length(self) -> i64 {
        self.end - self.start
    }

    pub fn contains(self, time: i64) -> bool {
        (self.start..=self.end).contains(&time)
    }
}

/// A kernel's launch. What the file does not give is zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Shape {
    pub blocks: u32,
    pub threads: u32,
    pub registers: u32,
    pub shared_memory: u32,
    pub cluster: u32,
}

impl Shape {
    pub fn is_known(self) -> bool {
        self.blocks > 0 && self.threads > 0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Work {
    Kernel {
        name: Id,
        shape: Shape,
    },
    /// Many kernels that were timed as one: a CUDA graph, or a TensorRT engine.
    Graph {
        name: Id,
        id: u32,
    },
    Memset {
        bytes: u64,
    },
    DeviceCopy {
        bytes: u64,
    },
    HostCopy {
        bytes: u64,
        to_host: bool,
    },
}

impl Work {
    /// The launch of a kernel or a graph. One that is not known fills a card of `sms` a few times over.
    pub fn shape(self, sms: u32) -> Option<Shape> {
        let filling = |shape| Shape { blocks: sms.saturating_mul(32), threads: 256, ..shape };
        match self {
            Self::Kernel { shape, .. } => Some(if shape.is_known() { shape } else { filling(shape) }),
            Self::Graph { .. } => Some(filling(Shape::default())),
            _ => None,
        }
    }

    /// A copy or memset, from a name such as `Memcpy HtoD (Pinned -> Device)` or `[CUDA memcpy Device-to-Host]`.
    pub(super) fn transfer(name: &str, bytes: u64) -> Self {
        let name = name.to_ascii_lowercase();
        let has = |words: &[&str]| words.iter().any(|word| name.contains(word));
        match () {
            () if has(&["memset"]) => Self::Memset { bytes },
            () if has(&["htod", "htoa", "host-to"]) => Self::HostCopy { bytes, to_host: false },
            () if has(&["toh", "to-host", "ptop", "peer"]) => Self::HostCopy { bytes, to_host: true },
            () => Self::DeviceCopy { bytes },
        }
    }
}

/// What an activity did and where, without its time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Launch {
    pub work: Work,
    pub gpu: u32,
    pub stream: u32,
}

/// Joins an activity to the call that issued it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Correlation {
    pub process: u32,
    pub id: u32,
}

/// Something that a GPU did.
#[derive(Clone, Copy, Debug)]
pub struct Activity {
    pub span: Span,
    pub launch: Id,
    pub correlation: Correlation,
    /// The operator that the profiler says it belongs to; zero for none.
    pub external: u32,
}

/// A host call that issued work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Call {
    pub correlation: Correlation,
    pub start: i64,
    pub end: i64,
    pub thread: u32,
}

/// A framework operator whose inputs are known.
#[derive(Clone, Copy, Debug)]
pub struct Operator {
    pub span: Span,
    pub thread: u32,
    pub external: u32,
    pub signature: Id,
}

/// An operator's name, then as JSON its inputs' dimensions, types, values and strides.
pub type Signature = [Id; 5];

/// A range that the program named.
#[derive(Clone, Copy, Debug)]
pub struct Range {
    pub span: Span,
    pub name: Id,
    pub process: u32,
}

#[derive(Clone, Debug, Default)]
pub struct Device {
    pub name: Option<String>,
    pub sms: Option<u32>,
}

#[derive(Debug, Default)]
pub struct Trace {
    pub texts: Interned<String>,
    pub launches: Interned<Launch>,
    pub signatures: Interned<Signature>,
    pub activities: Vec<Activity>,
    pub calls: Vec<Call>,
    /// The process and end of each call that waited for the GPU.
    pub waits: Vec<(u32, i64)>,
    /// Those of them that are named for it, with their starts.
    pub syncs: Vec<Span>,
    pub operators: Vec<Operator>,
    pub ranges: Vec<Range>,
    pub devices: BTreeMap<u32, Device>,
    /// Whether this kind of file has no sign of a CUDA graph that was traced whole.
    pub omits_graphs: bool,
    pub(super) graph_launches: BTreeSet<Correlation>,
}

impl Trace {
    pub fn launch(&self, activity: &Activity) -> Launch {
        self.launches[activity.launch]
    }

    pub fn is_kernel(&self, activity: &Activity) -> bool {
        matches!(self.launch(activity).work, Work::Kernel { .. } | Work::Graph { .. })
    }

    pub fn name(&self, launch: Id) -> &str {
        match self.launches[launch].work {
            Work::Kernel { name, .. } | Work::Graph { name, .. } => &self.texts[name],
            Work::Memset { .. } => "memset",
            Work::DeviceCopy { .. } => "memcpy",
            Work::HostCopy { to_host: true, .. } => "copy to host",
            Work::HostCopy { to_host: false, .. } => "copy to device",
        }
    }

    /// Whether most launches of graphs left no work in the trace. The last few may have run after its end.
    pub(super) fn lacks_graphs(&self) -> bool {
        let mut untraced = self.graph_launches.clone();
        self.activities.iter().for_each(|activity| _ = untraced.remove(&activity.correlation));
        let correlated =
            self.activities.iter().all(|activity| activity.correlation.id != 0 || !self.is_kernel(activity));
        correlated && untraced.len() * 2 > self.graph_launches.len()
    }

    /// Adds an activity from a file that has no host calls.
    pub(super) fn add_uncalled(&mut self, span: Span, launch: Launch) {
        let launch = self.launches.id(&launch);
        self.activities.push(Activity { span, launch, correlation: Correlation::default(), external: 0 });
    }

    pub(super) fn add_call(&mut self, name: &str, span: Span, correlation: Correlation, thread: u32) {
        if ["Launch", "Memcpy", "Memset"].iter().any(|word| name.contains(word)) {
            self.calls.push(Call { correlation, start: span.start, end: span.end, thread });
            self.graph_launches.extend(name.contains("GraphLaunch").then_some(correlation));
        } else if name.contains("Synchronize") {
            self.waits.push((correlation.process, span.end));
            self.syncs.push(span);
        }
    }

    pub(super) fn add_operator(&mut self, parts: [&str; 5], span: Span, thread: u32, external: u32) {
        // With shapes that never repeat, memory would grow with the file. Later kernels are then guessed.
        const MOST_SIGNATURES: usize = 100_000;
        const LONGEST_PART: usize = 4096;
        if self.signatures.len() < MOST_SIGNATURES && parts.iter().all(|part| part.len() <= LONGEST_PART) {
            let signature = parts.map(|part| self.texts.id(part));
            self.operators.push(Operator {
                span,
                thread,
                external,
                signature: self.signatures.id(&signature),
            });
        }
    }
}
