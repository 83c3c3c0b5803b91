//! The card's power and clock, from NVML. Only calibration reads them.

use std::ffi::{c_char, c_int, c_uint};

use libloading::Library;

use super::Device;
use super::checked::call;
use super::raw::Handle;

/// `nvmlFieldValue_t`, for a field whose value is an unsigned int.
#[derive(Default)]
#[repr(C)]
struct Field {
    id: c_uint,
    scope: c_uint,
    timestamp: i64,
    latency: i64,
    kind: c_uint,
    status: c_uint,
    value: [c_uint; 2],
}

/// An open card in NVML.
pub struct Meter {
    library: Library,
    card: Handle,
    pub cap_watts: f64,
}

/// Calls an NVML function with arguments of the given types, giving `Some(())` if it is there and succeeds.
macro_rules! nvml {
    ($library:expr, $name:ident($($argument:expr => $type:ty),*)) => {
        $library.get::<unsafe extern "C" fn($($type),*) -> c_int>(stringify!($name)).ok()
            .filter(|function| function($($argument),*) == 0)
            .map(drop)
    };
}

impl Meter {
    /// Nothing, unless NVML is there and reports this card's cap and draw.
    pub fn open(device: &Device) -> Option<Self> {
        let (mut bus, mut cap) = ([0 as c_char; 32], 0);
        // SAFETY: the types are those of cuda.h and nvml.h, and the pointers are to locals that are long enough.
        let meter = unsafe {
            call!(device.api, cuDeviceGetPCIBusId(bus.as_mut_ptr(), 31, device.ordinal)).ok()?;
            let library = Library::new("libnvidia-ml.so.1").ok()?;
            nvml!(library, nvmlInit_v2())?;
            let mut meter = Self { library, card: Handle::default(), cap_watts: 0.0 };
            nvml!(meter.library, nvmlDeviceGetHandleByPciBusId_v2(bus.as_ptr() => *const c_char, &mut meter.card => *mut Handle))?;
            nvml!(meter.library, nvmlDeviceGetEnforcedPowerLimit(meter.card => Handle, &mut cap => *mut c_uint))?;
            meter.cap_watts = f64::from(cap) / 1e3;
            meter
        };
        (cap > 0 && meter.read().0 > 0.0).then_some(meter)
    }

    /// The draw in watts and the SM clock in MHz; zero where NVML does not say.
    pub fn read(&self) -> (f64, f64) {
        // The usual query gives the mean over a whole second.
        const INSTANT_POWER: c_uint = 186;
        const SM_CLOCK: c_uint = 1;
        let (mut power, mut clock) = (Field { id: INSTANT_POWER, ..Field::default() }, 0);
        // SAFETY: the types are those of nvml.h, and the pointers are to locals.
        unsafe {
            nvml!(self.library, nvmlDeviceGetFieldValues(self.card => Handle, 1 => c_int, &mut power => *mut Field));
            nvml!(self.library, nvmlDeviceGetClockInfo(self.card => Handle, SM_CLOCK => c_uint, &mut clock => *mut c_uint));
        }
        (if power.status == 0 { f64::from(power.value[0]) / 1e3 } else { 0.0 }, clock.into())
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        // SAFETY: this undoes the one `nvmlInit`.
        unsafe { nvml!(self.library, nvmlShutdown()) };
    }
}
