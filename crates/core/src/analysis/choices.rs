//! The numbers in the sliced policy that are choices rather than measurements, each with its reason.

use crate::{Nanos, Ratio};

/// Slices between anticipated arrivals are no longer than this, so that a wrong estimate shows early.
pub(crate) const LONG_SLICE: Nanos = Nanos::millis(4);
/// Floors never shorten slices below this: launching them would cost more than it gains.
pub(crate) const SHORTEST_SLICE: Nanos = Nanos::micros(50);
/// Progress counts when a slice ends, so slices are a small part of the shortest window.
pub(crate) const SLICES_PER_WINDOW: u64 = 64;
/// A tenant has one slice running and one queued behind it, so that the card does not idle between them.
pub(crate) const IN_FLIGHT: usize = 2;

/// This part of a window is kept in hand for a late host or a slow piece.
pub(crate) const WINDOW_MARGIN: u64 = 200;
/// No other reserve takes more than this part of a window, since a floor gets that much more than it asks.
pub(crate) const WINDOW_PART: u64 = 16;
/// A floor that gaps may not keep waits for them through this part of its time to spare, before it takes slack.
pub(crate) const PATIENCE: Ratio = Ratio::percent(75);
/// Completions closer together than this part of a window count as one, which bounds a floor's account.
pub(crate) const MARKS_PER_WINDOW: u64 = 1024;
/// A floor keeps the card for this many changes of tenant, so that the two around its stint cost about 5%.
pub(crate) const HANDOVERS_PER_STINT: u64 = 40;

/// A foreground waits for a piece up to this long that a floor runs in its slack. Launched beside it, each would have
/// only some of the SMs to start on, and could take several times as long.
pub(crate) const LONGEST_AWAITED: Nanos = Nanos::millis(8);

/// Backgrounds change places after this much card time, or after this many handovers if that is longer.
pub(crate) const TURN: Nanos = Nanos::millis(8);
pub(crate) const HANDOVERS_PER_TURN: u64 = 200;
/// Background that would otherwise get nothing gets one part in so many.
pub(crate) const TRICKLE: u64 = 10;
/// It starts to get that out of the foreground's slack once there has been no gap for this long.
pub(crate) const DROUGHT: Nanos = Nanos::millis(500);
/// A piece that has fitted no gap for the foreground's longest period, or for this long, is taken to fit none.
pub(crate) const LONGEST_WAIT_FOR_A_GAP: Nanos = Nanos::millis(250);
/// Such a piece spoils the foreground's worst latencies anyway. For this long after one, nothing is gained by
/// leaving the card idle for pieces that merely fit badly.
pub(crate) const SPOILED_FOR: Nanos = Nanos::seconds(3);
/// After a miss beside such a piece, none runs for this many times the length of the late job, which keeps a wrong
/// guess under a hundredth of the jobs.
pub(crate) const CAUTION: u64 = 200;

/// Work that takes less of the card than this leaves enough for others to run beside it.
pub(crate) const LEAVES_ROOM: Ratio = Ratio::percent(75);
/// Background is taken to need so many times as long beside such work.
pub(crate) const SLOWED_BESIDE: u64 = 3;
/// What work is taken to cost another process that it is time-sliced with, switches included.
pub(crate) const SHARING_COST: Ratio = Ratio::percent(125);
/// Looking ahead, jobs are taken to need this much of their expected time.
pub(crate) const LOOKAHEAD_MARGIN: Ratio = Ratio::percent(102);
/// The driver's turns are played from so many phases, unless the worst is assumed.
pub(crate) const TURN_PHASES: u64 = 4;
/// Background with no floor leaves this part of a job's spare time alone, with one foreground and with several,
/// whose delays to each other are harder to foresee. A job that gives way to another keeps the second part too.
pub(crate) const KEPT_IN_HAND: [Ratio; 2] = [Ratio::percent(3), Ratio::percent(15)];
/// It leaves this part to run at once beside other work, which only gains it speed.
pub(crate) const KEPT_BESIDE_OTHERS: Ratio = Ratio::percent(70);
/// A job is eager if it comes back to the SMs this often, and is on them for less than this part of its time.
pub(crate) const EAGER_ENTRIES: u64 = 8;
pub(crate) const EAGER_ON_SMS: Ratio = Ratio::percent(60);
/// Its length depends on its host and its request, so background leaves it this part of its spare time.
pub(crate) const KEPT_BESIDE_EAGER: Ratio = Ratio::percent(40);
/// A long piece that such jobs could not bear for good leaves them this part, since a host varies by a millisecond or two.
pub(crate) const KEPT_FOR_THE_HOST: Ratio = Ratio::percent(15);
/// A background whose long pieces have put it this far ahead of one that gaps serve waits for that to catch up.
pub(crate) const LONGEST_LEAD: Nanos = Nanos::millis(50);
/// A more urgent job gives way to one that would otherwise be left with less than this part of its spare time.
pub(crate) const GIVES_WAY_WITHIN: Ratio = Ratio::percent(33);
/// The most jobs that a look ahead follows. By then their pattern has repeated.
pub(crate) const LOOKAHEAD_JOBS: usize = 256;
/// The most tenants that one rule passes over in a decision, which bounds its cost.
pub(crate) const MOST_PASSED_OVER: usize = 24;
/// Learned run times lead to a new plan at most this often.
pub(crate) const REPLAN_PAUSE: Nanos = Nanos::millis(50);
