//! The card as the program sees it: as large as its reservation or the budget, with all free that it could be given.

use std::ffi::CStr;

use super::account::Account;
use super::room::Memory;
use crate::abi::{Handle, SUCCESS};
use crate::loader;

/// Free and total memory, on a card that really has `total`.
fn view(account: &Account, total: u64) -> (u64, u64) {
    let total = total.min(account.orders.total);
    (account.orders.limit.saturating_sub(account.ledger.totals.size).min(total), total)
}

impl Memory {
    /// For `device`, or the current context's. Nothing if the truth is to be told.
    pub fn view(&self, device: Option<i32>, total: u64) -> Option<(u64, u64)> {
        let device = device.or_else(|| Some(self.governed()?.1))?;
        let mut account = self.lock_when_told();
        // A reservation is the same on each card, and the program may ask of one before it uses it.
        let is_capped_there =
            account.is_governed() && account.orders.has_siblings && account.orders.is_capped;
        (account.governs(device) || is_capped_there).then(|| view(&account, total))
    }

    /// The same, for one of NVML's devices.
    pub fn view_in_nvml(&self, device: Handle, total: u64) -> Option<(u64, u64)> {
        type Uuid = extern "C" fn(Handle, &mut [u8; 96], u32) -> i32;
        // SAFETY: that is its type in nvml.h.
        let read = unsafe { std::mem::transmute::<usize, Uuid>(loader::next(c"nvmlDeviceGetUUID")?) };
        let mut text = [0; 96];
        (read(device, &mut text, 96) == SUCCESS).then_some(())?;
        let digits =
            CStr::from_bytes_until_nul(&text).ok()?.to_str().ok()?.strip_prefix("GPU-")?.replace('-', "");
        let account = self.lock_when_told();
        (account.is_governed() && u128::from_str_radix(&digits, 16) == Ok(account.orders.card))
            .then(|| view(&account, total))
    }

    /// The start and the size of the allocation around `address`, where the driver would tell of one piece.
    pub fn range(&self, address: u64) -> Option<(u64, u64)> {
        let own =
            self.lock().ledger.allocation_at(address).map(|(start, allocation)| (start, allocation.size));
        own.or_else(|| self.shared_range(address))
    }
}
