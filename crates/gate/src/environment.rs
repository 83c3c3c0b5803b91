//! The environment variables by which `exec` sets a gate up.

/// Holds the line with which a gate greets the daemon.
pub const GREETING_VARIABLE: &str = "COTENANT_GATE";
/// Names the daemon's socket.
pub const SOCKET_VARIABLE: &str = "COTENANT_SOCKET";
/// Names a folder in which each process records its launches: the card on the first line, then one event of
/// a Chrome trace a line.
pub const RECORD_VARIABLE: &str = "COTENANT_RECORD";
/// Set to 0, it keeps a background's long graphs whole.
pub const CUT_VARIABLE: &str = "COTENANT_CUT_GRAPHS";
