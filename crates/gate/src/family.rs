//! The code that every hook has around its body: exports, and a copy for each of the driver's entry points.

use std::cell::Cell;
use std::ffi::{CStr, c_void};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::abi::{Code, SUCCESS};
use crate::loader;
use crate::slots::{Entry, Slots, is_per_thread};

/// Calls that one hook serves.
pub struct Family {
    /// Without the suffixes for versions and streams.
    pub names: &'static [&'static str],
    pub exports: &'static [&'static str],
    pub slots: Slots,
    pub hook: fn(usize) -> *mut c_void,
}

thread_local! {
    pub static INSIDE: Cell<bool> = const { Cell::new(false) };
}

/// Defines a family from its `body`, in which `call()` makes the driver's call, and exports its names.
macro_rules! family {
    ($module:ident, $names:expr, [$($export:ident),*], $arguments:tt, |$entry:pat_param, $call:ident| $body:expr) => {
        #[allow(non_snake_case, reason = "it may be the driver's name")]
        mod $module {
            use std::sync::atomic::AtomicUsize;

            use super::*;
            use crate::abi::NOT_FOUND;
            use crate::family::{INSIDE, linked};
            use crate::slots::{SLOTS, Slots};

            pub static FAMILY: Family =
                Family { names: &$names, exports: &[$(stringify!($export)),*], slots: Slots::new(), hook };

            family!(@hooks $arguments, |$entry, $call| $body);
            $(family!(@export $export, $arguments);)*
        }
    };
    (@hooks ($($argument:ident: $type:ty),*), |$entry:pat_param, $call:ident| $body:expr) => {
        #[allow(clippy::too_many_arguments, reason = "they are the driver's")]
        #[inline(never)]
        unsafe fn run(entry: Entry, $($argument: $type),*) -> Code {
            // SAFETY: the address is the driver's for a call of this family, and the arguments are its caller's.
            let $call = move || unsafe {
                std::mem::transmute::<usize, unsafe extern "C" fn($($type),*) -> Code>(entry.address)($($argument),*)
            };
            // Another interposer can lead one call through two hooks.
            if INSIDE.replace(true) {
                return $call();
            }
            crate::relay::note_call();
            let $entry = entry;
            let code = $body;
            INSIDE.set(false);
            code
        }

        unsafe extern "C" fn slotted<const SLOT: usize>($($argument: $type),*) -> Code {
            // SAFETY: a slot's hook is handed out only once the slot is filled.
            unsafe { run(FAMILY.slots.get(SLOT), $($argument),*) }
        }

        fn hook(slot: usize) -> *mut c_void {
            let hooks: [unsafe extern "C" fn($($type),*) -> Code; SLOTS] = [
                slotted::<0>, slotted::<1>, slotted::<2>, slotted::<3>, slotted::<4>, slotted::<5>,
                slotted::<6>, slotted::<7>, slotted::<8>, slotted::<9>, slotted::<10>, slotted::<11>,
                slotted::<12>, slotted::<13>, slotted::<14>, slotted::<15>,
            ];
            hooks[slot] as *mut c_void
        }
    };
    (@export $export:ident, ($($argument:ident: $type:ty),*)) => {
        #[cfg_attr(preloaded, unsafe(no_mangle))]
        #[allow(non_snake_case, reason = "it is the driver's name")]
        unsafe extern "C" fn $export($($argument: $type),*) -> Code {
            static ADDRESS: AtomicUsize = AtomicUsize::new(0);
            match linked(&ADDRESS, concat!(stringify!($export), "\0")) {
                // SAFETY: the entry point is the one that the caller meant.
                Some(entry) => unsafe { run(entry, $($argument),*) },
                None => NOT_FOUND,
            }
        }
    };
}

/// Defines `FAMILIES` whose bodies are one `hook`. A row with a pattern also passes it the call's first six words, and
/// a function of them. No call takes more than ten; the spare ones are only read from the caller's stack and passed on.
macro_rules! families {
    ($hook:ident; $($name:ident: $($export:ident)* $(, $words:pat => $value:expr)?;)*) => {
        pub static FAMILIES: &[&Family] = &[$(&$name::FAMILY),*];

        $(family!(
            $name,
            [stringify!($name)],
            [$($export),*],
            (a: usize, b: usize, c: usize, d: usize, e: usize, f: usize, g: usize, h: usize, i: usize, j: usize),
            |entry, call| $hook(entry, &call $(, [a, b, c, d, e, f], |$words| $value)?)
        );)*
    };
}

pub(crate) use {families, family};

/// The entry point that a program would have been linked to, were it not for the gate.
#[inline]
pub fn linked(known: &AtomicUsize, name: &'static str) -> Option<Entry> {
    if known.load(Relaxed) == 0 {
        crate::relay::note_lookup(name.as_bytes());
        known.store(loader::next(CStr::from_bytes_with_nul(name.as_bytes()).ok()?)?, Relaxed);
    }
    Some(Entry {
        address: known.load(Relaxed),
        per_thread: is_per_thread(&name.as_bytes()[..name.len() - 1]),
    })
}

pub fn on_success(code: Code, then: impl FnOnce()) -> Code {
    if code == SUCCESS {
        then();
    }
    code
}

/// Makes the driver's call with other arguments than the program's.
///
/// # Safety
/// The call takes no more than these, each a word, and they are fit for it.
pub unsafe fn redirected(entry: Entry, [a, b, c, d, e, f, g]: [usize; 7]) -> Code {
    type Call = unsafe extern "C" fn(usize, usize, usize, usize, usize, usize, usize) -> Code;
    // SAFETY: the caller's promise.
    unsafe { std::mem::transmute::<usize, Call>(entry.address)(a, b, c, d, e, f, g) }
}

/// Hands the program what the gate has made in the driver's place.
///
/// # Safety
/// The driver could write there.
pub unsafe fn deliver<T>(outcome: Result<T, Code>, place: *mut T) -> Code {
    // SAFETY: the caller's promise.
    outcome.map(|value| unsafe { place.write(value) }).err().unwrap_or(SUCCESS)
}
