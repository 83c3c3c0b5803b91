//! Makes pieces of their own of a tenant's long host gaps, in which others can have the card, and cuts long copies.

use cotenant_core::{Action, Bytes, Cut, Nanos, Op, Workload};
use cotenant_scenario::{Spec, TenantSpec};

/// A shorter gap is of no use to others.
const SHORTEST_PAUSE: Nanos = Nanos::micros(500);
/// Progress counts when a piece ends, so a floor's pauses are no longer than this.
const FLOOR_PAUSE: Nanos = Nanos::millis(2);
const CHUNK: Bytes = Bytes::mib(16);
/// An operation that repeats more often than this is left whole, since every repeat is written out.
const MOST_REPEATS: u32 = 256;

/// The work of a `tenant` that takes turns.
pub(super) fn cut(spec: &Spec, tenant: &TenantSpec) -> Workload {
    let mut work = (*tenant.work).clone();
    if tenant.cut != Cut::Never {
        // One copy holds up the next in its direction until it ends, and cutting it would hide that.
        let blocks_foreground = |to_host| {
            let foreground = spec.tenants.iter().filter(|it| it.deadline.is_some());
            let mut ops = foreground.flat_map(|it| &it.work.ops);
            ops.any(|op| matches!(op.action, Action::Copy { to_host: way, .. } if way == to_host))
        };
        let has_floor = tenant.floor.is_some();
        let divisible =
            [false, true].map(|way| tenant.cut == Cut::Blocks || has_floor && !blocks_foreground(way));
        let longest_pause = if has_floor { FLOOR_PAUSE } else { Nanos::MAX };
        work.ops = work.ops.into_iter().flat_map(|op| cut_op(op, longest_pause, divisible)).collect();
    }
    work
}

fn cut_op(op: Op, longest_pause: Nanos, divisible: [bool; 2]) -> Vec<Op> {
    let mut parts = Vec::new();
    let mut last = Op { repeat: 1, ..op.clone() };
    if op.host_gap >= SHORTEST_PAUSE {
        let repeat = u32::try_from(op.host_gap.0.div_ceil(longest_pause.0)).unwrap_or(u32::MAX);
        let (each, waits) = (op.host_gap / u64::from(repeat), u32::from(op.sync.is_some()));
        let pauses = [Op { sync: op.sync, ..Op::pause(each, waits) }, Op::pause(each, repeat - waits)];
        parts.extend(pauses.into_iter().filter(|it| it.repeat > 0));
        (last.host_gap, last.sync) = (Nanos::ZERO, None);
    }
    if let Action::Copy { bytes, to_host, traced_gb_s } = op.action
        && divisible[usize::from(to_host)]
        && bytes > CHUNK * 4
    {
        let copy = |bytes| Action::Copy { bytes, to_host, traced_gb_s };
        let repeat = u32::try_from((bytes.0 - 1) / CHUNK.0).unwrap_or(u32::MAX);
        parts.push(Op { action: copy(bytes - CHUNK * u64::from(repeat)), ..last });
        last = Op { action: copy(CHUNK), repeat, host_gap: Nanos::ZERO, sync: None };
    }
    if parts.is_empty() || op.repeat > MOST_REPEATS {
        return vec![op];
    }
    parts.push(last);
    (0..op.repeat).flat_map(|_| parts.clone()).collect()
}
