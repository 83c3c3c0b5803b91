//! Figures that a trace cannot give, fitted to models alone and in pairs on an H200.
//!
//! `docs/import.md` names the models, and gives the errors on others. Times are nanoseconds.

/// From the end of a kernel to the start of the one that depends on it.
pub const GAP: f64 = 880.0;
/// The host's time for each node of a graph that it launches.
pub const GRAPH_NODE: f64 = 400.0;

/// No block that moves data lives for less than a round trip to memory.
pub const ROUND_TRIP: f64 = 900.0;
/// How many times as long as a plain copy's a real kernel's bytes take at its SM's port.
pub const PORT_COST: f64 = 1.2;
/// The same for their load on memory.
pub const LOAD_COST: f64 = 1.15;
/// The same on the tensor cores, whose blocks fetch tiles of an operand and not whole rows.
pub const TILED_LOAD_COST: f64 = 1.38;
/// The bytes for each tensor operation that blocks fetch again, since an operand has left L2 between two tiles.
pub const REFETCHED: f64 = 1e-3;
/// The part of a tensor kernel's time that it pays once however many waves it takes: its launch, and cold caches.
pub const START_UP: f64 = 1500.0;
/// No kernel does its arithmetic at more than this part of the datasheet's rate.
pub const BEST_RATE: f64 = 0.94;

/// The whole card starts one block in about 1.2 cycles, and a kernel that takes fewer than this for each is bound by that.
pub const START_CYCLES: f64 = 1.5;
/// How long a block of such a kernel lives.
pub const BRIEF_BLOCK: f64 = 1450.0;

/// The tiles for each block of a persistent kernel whose tiles are not known.
pub const ROUNDS: f64 = 15.5;
/// The part of a tile's time that a block with one fewer of its own saves: it fills and drains its pipeline like the
/// others, and need not be among the last to start.
pub const TILE_SAVED: f64 = 0.5;

/// The energy of a library's tensor operation, in those of the profile's probe, whose operands never leave registers.
/// With [`DRAM_POWER`] it stands for all of a kernel's draw, so neither is a measurement of its own part.
pub const TENSOR_ENERGY: f64 = 2.5;
/// The part of the profile's power for memory that a real kernel's load draws.
pub const DRAM_POWER: f64 = 0.06;
/// The clock that a launch loses at once, for each time that its arithmetic alone would fill the power budget.
pub const DROOP: f64 = 0.045;
/// It never loses more than this.
pub const DEEPEST_DROOP: f64 = 0.25;
