//! Sharing out the host memory that swaps need: first for what is there already, then for the swaps under way, and
//! then, while the tenants do not fit on the card together, to be kept ready.

use cotenant_core::Bytes;
use cotenant_gate::{HOST_BLOCK, LARGEST_PIECE};

use super::share::Share;
use super::tenant::Tenant;
use super::tenants::Tenants;

/// What the host keeps free whatever the budget.
pub const MARGIN: Bytes = Bytes::mib(1024);
/// Kept back from a swap that nothing comes in for, so that two tenants can always trade places bit by bit.
const TRADING: Bytes = Bytes(2 * LARGEST_PIECE);

fn in_blocks(bytes: Bytes) -> Bytes {
    Bytes(bytes.0.next_multiple_of(HOST_BLOCK))
}

fn filled(tenant: &Tenant) -> Bytes {
    tenant.holdings.sum(|share| in_blocks(share.on_host()))
}

/// `limit` is what the card has for tenants.
pub fn share_out(tenants: &mut Tenants, budget: Bytes, limit: Bytes) {
    let taken = |tenant: &Tenant| tenant.holdings.sum(Share::host_at_sample);
    let available = tenants.all().map(|it| it.holdings.host_ceiling - taken(it)).max().unwrap_or_default();
    let pool = budget.min(available + tenants.all().map(taken).sum());
    let mut left = pool - tenants.all().map(filled).sum();
    let waiting = tenants.all().filter(|it| it.may_borrow() && it.holdings.is_busy());
    let returning: Vec<_> = waiting.map(|it| (it.key.id, filled(it))).collect();
    let excess = tenants.all().map(|it| it.record.requested).sum::<Bytes>() - limit;
    for tenant in tenants.all_mut().filter(|it| !it.holdings.shares.is_empty()) {
        let traded =
            returning.iter().filter(|it| it.0 != tenant.key.id).map(|it| it.1).max().unwrap_or_default();
        let on_host = tenant.holdings.sum(Share::on_host);
        let room = left + (filled(tenant) - on_host) + traded - TRADING.min(pool / 2);
        tenant.holdings.host_room = room.min(tenant.holdings.host_ceiling - on_host);
    }
    for is_victim in [true, false] {
        for tenant in tenants.all_mut().filter(|it| it.swap().is_some() == is_victim) {
            let mut own = tenant.holdings.host_ceiling - filled(tenant);
            let may_yield = tenant.pinned.is_none() && !tenant.has_deadline();
            for share in tenant.holdings.shares.values_mut() {
                let (filled, movable) = (in_blocks(share.on_host()), Bytes(share.report().movable));
                let leaving = if is_victim { share.on_card() - share.allowance() } else { Bytes::ZERO };
                let to_come =
                    if may_yield { excess.max(share.on_host() + leaving) } else { share.on_host() + leaving };
                // A swap moves whole pieces, and so up to one more than is asked for.
                let wanted = if to_come.is_zero() { to_come } else { to_come + Bytes(LARGEST_PIECE) };
                let more = (in_blocks(wanted.min(share.on_host() + movable)) - filled).min(left).min(own);
                let more = Bytes(more.0 / HOST_BLOCK * HOST_BLOCK);
                (left, own) = (left - more, own - more);
                share.orders.host = (filled + more).0;
            }
        }
    }
}
