//! The memory that one tenant's kernels work in, and the check of what they did there.

use std::ops::Range;
use std::sync::Arc;

use cotenant_core::{Bytes, GpuError, Nanos};

use crate::driver::{Buffer, DriverError, Function, Geometry, Stream};
use crate::hardware::Hardware;
use crate::kernels::abi::{COPIED, LEDGER_FIELDS, SLOT_FIELDS, WORD, WRONG};
use crate::kernels::launch_tenant;
use crate::recipe::{Effort, Recipe, Room};

/// Enough for one round of the largest block, or for the largest tile.
const LEAST_SCRATCH: Bytes = Bytes::mib(2);

/// A recipe with its kernel loaded.
#[derive(Clone)]
pub struct Loaded {
    pub recipe: Recipe,
    pub function: Arc<Function>,
    pub blocks_per_sm: u32,
}

impl Loaded {
    pub fn new(hardware: &Hardware, recipe: Recipe) -> Result<Self, DriverError> {
        let function = hardware.kernels.get(recipe.entry(), recipe.registers)?;
        Ok(Self { blocks_per_sm: function.blocks_per_sm(&recipe.geometry)?, function, recipe })
    }

    /// The same kernel and block, doing something else.
    pub fn with(&self, recipe: Recipe) -> Self {
        Self { recipe, ..self.clone() }
    }
}

/// How one launch differs from its recipe.
#[derive(Clone, Debug)]
pub struct Portion {
    /// The blocks to run, if not all.
    pub blocks: Option<Range<u32>>,
    /// Multiplies each block's work.
    pub size: f64,
    /// Where on the card to write the launch's starting time, or zero.
    pub stamp: u64,
}

impl Portion {
    pub const WHOLE: Self = Self { blocks: None, size: 1.0, stamp: 0 };
}

/// What the launches so far must have done.
#[derive(Default)]
struct Due {
    blocks: u64,
    checksum: u64,
    arrivals: u64,
    /// The most distinct words of the target that one launch wrote.
    written: u64,
    /// Where traffic with no working set goes on, so that it never finds its words in L2.
    cursor: u32,
    /// The same, within working sets.
    working_cursor: u32,
}

/// A ledger, and a source and target for traffic. Tenants share none, or one would warm L2 for another.
pub struct Workspace {
    hardware: Arc<Hardware>,
    ledger: Buffer,
    scratch: Option<(Buffer, Buffer)>,
    due: Due,
}

/// The size that the source and the target should each have for `recipes`, if they move anything.
pub fn scratch_for<'a>(
    l2: Bytes,
    most: Bytes,
    recipes: impl IntoIterator<Item = &'a Recipe>,
) -> Option<Bytes> {
    let need = |recipe: &Recipe| match recipe.working_set() {
        Some(words) => Bytes(words) * WORD,
        None => (Bytes(recipe.words_read() as u64) * WORD).max(l2 * 4),
    };
    let largest = recipes.into_iter().filter(|recipe| recipe.moves_anything()).map(need).max()?;
    Some(largest.min(l2 * 16).min(most).min(Bytes::gib(4)).max(LEAST_SCRATCH))
}

/// A warning, if a source and a target of this size are too small for traffic to get past L2.
pub fn cramped(l2: Bytes, scratch: Bytes) -> Option<String> {
    (scratch < l2 * 2).then(|| {
        format!("too little of the card's memory is free to keep traffic out of its {l2} of L2, so DRAM will seem too fast; close other programs that hold memory")
    })
}

impl Workspace {
    pub fn new(hardware: &Arc<Hardware>, scratch: Option<Bytes>) -> Result<Self, DriverError> {
        let buffer = |size| Buffer::new(&hardware.device, size);
        let scratch = scratch.map(|size| Ok::<_, DriverError>((buffer(size)?, buffer(size)?))).transpose()?;
        if let Some((source, _)) = &scratch {
            hardware.kernels.fill(&hardware.stream, source)?;
        }
        let ledger = buffer(Bytes(LEDGER_FIELDS as u64 * 8))?;
        let mut workspace = Self { hardware: hardware.clone(), ledger, scratch, due: Due::default() };
        workspace.clear()?;
        Ok(workspace)
    }

    /// Forgets all that was launched, which must have ended.
    pub fn clear(&mut self) -> Result<(), DriverError> {
        let stream = &self.hardware.stream;
        self.due = Due::default();
        stream.set(&self.ledger, 0)?;
        if let Some((_, target)) = &self.scratch {
            stream.set(target, 0)?;
        }
        stream.drain(Nanos::millis(10))
    }

    /// Queues a launch on `stream`, and notes what it must do. Only one stream may use it at a time.
    pub fn launch(&mut self, stream: &Stream, kernel: &Loaded, portion: Portion) -> Result<(), DriverError> {
        let recipe = kernel.recipe.scaled(portion.size);
        let blocks = portion.blocks.unwrap_or(0..recipe.geometry.blocks);
        let geometry = Geometry { blocks: blocks.end - blocks.start, ..recipe.geometry };
        let words = self.scratch.as_ref().map_or(0, |(source, _)| source.size().0 / WORD) as u32;
        let mut arguments = recipe.arguments(Room { words, resident: kernel.blocks_per_sm * stream.sms().0 });
        if let Some((source, target)) = &self.scratch {
            (arguments.source, arguments.target) = (source.address(), target.address());
        }
        let (region, taken) = match recipe.effort {
            Effort::Work(_) => (arguments.span, geometry.blocks),
            Effort::Tiles(_) => (arguments.span * arguments.words, geometry.blocks / geometry.cluster),
        };
        assert!(region <= words, "a workspace is made for the recipes that it runs");
        let due = &mut self.due;
        let cursor = if recipe.working_set().is_some() { &mut due.working_cursor } else { &mut due.cursor };
        arguments.first_region = cursor.checked_div(region).unwrap_or(0) % arguments.regions;
        arguments.first_block = blocks.start;
        arguments.ledger = self.ledger.address();
        arguments.stamp = portion.stamp;
        arguments.arrivals = if geometry.cooperative { due.arrivals + u64::from(geometry.blocks) } else { 0 };
        launch_tenant(stream, &kernel.function, &geometry, arguments)?;

        let end = arguments.first_region + taken;
        if region > 0 {
            *cursor = end % arguments.regions * region;
        }
        due.written = due.written.max(arguments.words_written(&geometry));
        due.arrivals = due.arrivals.max(arguments.arrivals);
        due.blocks += u64::from(geometry.blocks);
        due.checksum = due.checksum.wrapping_add(arguments.checksum(geometry.blocks));
        Ok(())
    }

    /// Checks all that was launched, which must have ended, and starts afresh. Returns the SMs that it ran on.
    pub fn audit(&mut self, whose: &str) -> Result<Vec<u32>, GpuError> {
        let Hardware { kernels, stream, .. } = &*self.hardware;
        if let Some((_, target)) = &self.scratch {
            kernels.verify(stream, target, &self.ledger)?;
            stream.drain(Nanos::millis(10))?;
        }
        let ledger = self.ledger.read(LEDGER_FIELDS)?;
        let slots = || ledger.chunks(SLOT_FIELDS).skip(1);
        let total = |field: usize| slots().fold(0u64, |sum, slot| sum.wrapping_add(slot[field]));
        let fault = if ledger[WRONG] != 0 {
            format!("{} results or copied words were wrong", ledger[WRONG])
        } else if ledger[COPIED] < self.due.written {
            format!("{} words were copied where at least {} were due", ledger[COPIED], self.due.written)
        } else if total(0) != self.due.blocks {
            format!("{} blocks ran where {} were launched", total(0), self.due.blocks)
        } else if total(1) != self.due.checksum {
            "their checksum differs from the host's".into()
        } else {
            let sms = (0..).zip(slots()).filter(|(_, slot)| slot[0] > 0).map(|(sm, _)| sm).collect();
            self.clear()?;
            return Ok(sms);
        };
        Err(GpuError::Failed(format!("the kernels of {whose:?} wrote the wrong output: {fault}")))
    }
}
