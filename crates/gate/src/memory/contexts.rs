//! The contexts that allocations belong to, and the captures in them.

use super::account::{Account, Context};
use super::card::{self, Outcome};
use super::room::Memory;
use crate::abi::{Access, Code, Handle, Location, OUT_OF_MEMORY, SUCCESS};
use crate::calls;
use crate::memory_page::Question;

impl Memory {
    /// Whether the host has cards besides this one.
    pub fn has_siblings(&self) -> bool {
        self.lock_when_told().orders.has_siblings
    }

    /// The UUID of `device`, or of this card.
    pub fn card_of(&self, device: Option<i32>) -> u128 {
        let mut account = self.lock();
        device.map_or(account.orders.card, |it| account.device(it).uuid)
    }

    /// The UUID of `device`, if that is a card and not this one.
    pub fn other_card(&self, device: i32) -> Option<u128> {
        self.has_siblings()
            .then(|| self.card_of(Some(device)))
            .filter(|&it| it != 0 && it != self.card_of(None))
    }

    /// Learns what the process did before it came to this card.
    pub fn inherit(&self, earlier: &Self) {
        let (earlier, mut account) = (earlier.lock(), self.lock());
        (account.contexts, account.is_fixed) = (earlier.contexts.clone(), earlier.is_fixed);
    }

    pub fn context(&self, handle: Handle) -> Option<Context> {
        self.lock().contexts.get(&handle).copied()
    }

    pub fn note_context(&self, handle: Handle, context: Context) {
        self.lock().contexts.insert(handle, context);
    }

    /// Stands in for `call`, which makes a context or retains the primary one of a `device`.
    pub fn make_context(
        &self,
        device: Option<i32>,
        call: impl Fn() -> Code,
        made: impl Fn() -> Handle,
    ) -> Code {
        let mut account = self.lock_when_told();
        let is_there =
            account.contexts.values().any(|it| it.is_primary && Some(it.device) == device && !it.was_reset);
        let asks = !is_there && account.is_governed() && device.is_none_or(|it| account.governs(it));
        drop(account);
        if asks {
            // Its size is a guess, so the driver has the last word.
            let _ = self.room(0, Question::Context);
        }
        let code = match if asks { self.touch(&call) } else { call() } {
            OUT_OF_MEMORY if asks => self.retry(&|| self.touch(&call)),
            code => code,
        };
        if let Some(found) = (code == SUCCESS).then(|| device.or_else(|| Some(card::current()?.1))).flatten()
        {
            let mut account = self.lock();
            account
                .contexts
                .insert(made(), Context { device: found, is_primary: device.is_some(), was_reset: false });
            account.makes_movable(found);
        }
        // Servers size themselves to the free memory that they see next.
        if asks {
            let _ = self.room(0, Question::Look);
        }
        code
    }

    /// Stands in for `call`, after which the contexts that `ends` picks may have ended or been reset.
    pub fn end_context(
        &self,
        is_reset: bool,
        ends: impl Fn(Handle, i32, bool) -> bool,
        call: impl FnOnce() -> Code,
    ) -> Code {
        // Held throughout, so that no memory moves in a context that is ending.
        let mut account = self.lock();
        let code = call();
        for (handle, context) in account.contexts.clone() {
            let is_over = || !context.is_primary || is_reset || !card::is_active(context.device);
            if code == SUCCESS && ends(handle, context.device, context.is_primary) && is_over() {
                while self.forget_capture(&mut account, |_, its| its == handle) {}
                account.clear_context(handle);
                account.contexts.remove(&handle);
                account.contexts.extend(is_reset.then_some((handle, Context { was_reset: true, ..context })));
            }
        }
        self.publish(&mut account);
        code
    }

    /// A capture begins on `stream`. Call it inside the door.
    pub fn note_capture(&self, stream: Handle) {
        let (mut account, mut context) = (self.lock(), 0);
        calls::cuCtxGetCurrent(&mut context);
        account.captures.push((stream, context));
        self.door.enter();
    }

    /// Any capture on `stream` is over.
    pub fn end_capture(&self, stream: Handle) {
        if self.forget_capture(&mut self.lock(), |its, _| its == stream) {
            self.finish_freeing();
        }
    }

    /// Says whether there was one that `is_it` picks by its stream and context.
    fn forget_capture(&self, account: &mut Account, is_it: impl Fn(Handle, Handle) -> bool) -> bool {
        let Some(index) = account.captures.iter().position(|&(stream, context)| is_it(stream, context))
        else {
            return false;
        };
        account.captures.remove(index);
        self.door.leave();
        true
    }

    /// The current context has been given access to the memory of `owner`.
    pub fn add_peer(&self, owner: Handle) -> Outcome {
        let (mut account, Some((_, device))) = (self.lock(), card::current()) else { return Ok(()) };
        if account
            .contexts
            .get(&owner)
            .copied()
            .is_some_and(|it| account.is_governed() && !account.governs(it.device))
        {
            return Ok(());
        }
        let access = [Access::full(Location::device(device))];
        account.peers.push(device);
        let own = account.ledger.allocations().iter().filter_map(|(&start, it)| Some((start, it.reserved?)));
        own.collect::<Vec<_>>().into_iter().try_for_each(|(start, size)| {
            card::grant(start, size, &access)
                .map(|()| account.ledger.note_access(start..start + size, &access))
        })
    }
}
