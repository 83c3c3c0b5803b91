//! Figures that a trace cannot give, fitted to models alone and in pairs on an H200.
//!
//! `docs/import.md` names the models, and gives the errors on others. Times are nanoseconds.

/// From the end of a kernel to the start of the one that depends on it.
pub const GAP: f64 = 750.0;
/// The host's time for each node of a graph that it launches.
pub const GRAPH_NODE: f64 = 400.0;

/// No block that moves data lives for less than a round trip to memory.
pub const ROUND_TRIP: f64 = 900.0;
/// How many times as long as a plain copy's a real kernel's bytes take at its SM's port.
pub const PORT_COST: f64 = 1.13;
/// The same for their load on memory; the count of bytes leaves out what is read twice.
pub const LOAD_COST: f64 = 1.38;

/// The tiles for each block of a persistent kernel whose tiles are not known.
pub const ROUNDS: f64 = 15.5;
/// In a partition, a library keeps its tiles if they keep the blocks this busy.
pub const KEEPS_TILES: f64 = 0.85;
/// Otherwise it chooses some that do about as well as so many for each block.
pub const NEW_ROUNDS: f64 = 3.5;

/// The energy of a library's tensor operation, in those of the profile's probe, whose operands never leave registers.
/// With [`DRAM_POWER`] it stands for all of a kernel's draw, so neither is a measurement of its own part.
pub const TENSOR_ENERGY: f64 = 2.48;
/// The part of the profile's power for memory that a real kernel's load draws.
pub const DRAM_POWER: f64 = 0.06;
/// The clock that a launch loses at once, for each time that its arithmetic alone would fill the power budget.
pub const DROOP: f64 = 0.045;
/// It never loses more than this.
pub const DEEPEST_DROOP: f64 = 0.25;
