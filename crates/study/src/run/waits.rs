//! Cuts a background's long waits on the host and long copies into pieces.
//!
//! They use no SM, so on a card they delay nobody's kernels. As single pieces they would fit no gap.

use cotenant_core::{Action, Bytes, Cut, Nanos, Op, Workload};
use cotenant_scenario::{Spec, TenantSpec};

const PAUSE: Nanos = Op::PAUSE.host_gap;
const CHUNK: Bytes = Bytes::mib(16);
/// An operation that repeats more often than this is left whole, since every repeat is written out.
const MOST_REPEATS: u32 = 64;

/// The work of a `tenant` that takes turns.
pub(super) fn cut(spec: &Spec, tenant: &TenantSpec) -> Workload {
    let mut work = (*tenant.work).clone();
    if tenant.deadline.is_none() && tenant.cut != Cut::Never {
        // One copy holds up the next in its direction until it ends.
        let blocks_foreground = |to_host| {
            let foreground = spec.tenants.iter().filter(|it| it.deadline.is_some());
            let mut ops = foreground.flat_map(|it| &it.work.ops);
            ops.any(|op| matches!(op.action, Action::Copy { to_host: way, .. } if way == to_host))
        };
        let divisible = [false, true].map(|way| tenant.cut == Cut::Blocks || !blocks_foreground(way));
        work.ops = work.ops.into_iter().flat_map(|op| cut_op(op, divisible)).collect();
    }
    work
}

fn cut_op(op: Op, divisible: [bool; 2]) -> Vec<Op> {
    let mut parts = Vec::new();
    let mut last = Op { repeat: 1, ..op.clone() };
    if op.host_gap > PAUSE * 2 {
        let repeat = u32::try_from(op.host_gap.0 / PAUSE.0).unwrap_or(u32::MAX);
        parts.push(Op { repeat, host_gap: op.host_gap / u64::from(repeat), ..Op::PAUSE });
        last.host_gap = Nanos::ZERO;
    }
    if let Action::Copy { bytes, to_host, traced_gb_s } = op.action
        && divisible[usize::from(to_host)]
        && bytes > CHUNK * 4
    {
        let repeat = u32::try_from((bytes.0 - 1) / CHUNK.0).unwrap_or(u32::MAX);
        parts.push(Op {
            action: Action::Copy { bytes: bytes - CHUNK * u64::from(repeat), to_host, traced_gb_s },
            ..last
        });
        last =
            Op { action: Action::Copy { bytes: CHUNK, to_host, traced_gb_s }, repeat, host_gap: Nanos::ZERO };
    }
    if parts.is_empty() || op.repeat > MOST_REPEATS {
        return vec![op];
    }
    parts.push(last);
    (0..op.repeat).flat_map(|_| parts.clone()).collect()
}
