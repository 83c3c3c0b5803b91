//! The card's power and clock, from NVML. Only calibration reads them.

use std::ffi::CStr;

use nvml_wrapper::Nvml;
use nvml_wrapper::enum_wrappers::device::Clock;
use nvml_wrapper::enums::device::SampleValue;
use nvml_wrapper::structs::device::FieldId;
use nvml_wrapper::sys_exports::field_id::NVML_FI_DEV_POWER_INSTANT;

use super::checked::call;
use super::device::Device;

/// An open card in NVML.
pub struct Meter {
    nvml: Nvml,
    bus: String,
    pub cap_watts: f64,
}

impl Meter {
    /// Nothing, unless NVML is there and reports this card's cap and draw.
    pub fn open(device: &Device) -> Option<Self> {
        let mut bus = [0u8; 32];
        // SAFETY: the buffer is longer than the driver is told.
        unsafe { call!(device.api, cuDeviceGetPCIBusId(bus.as_mut_ptr().cast(), 31, device.ordinal)) }
            .ok()?;
        let (nvml, bus) = (Nvml::init().ok()?, CStr::from_bytes_until_nul(&bus).ok()?.to_str().ok()?);
        let cap = nvml.device_by_pci_bus_id(bus).ok()?.enforced_power_limit().ok()?;
        let meter = Self { nvml, bus: bus.into(), cap_watts: f64::from(cap) / 1e3 };
        (cap > 0 && meter.read().0 > 0.0).then_some(meter)
    }

    /// The draw in watts and the SM clock in MHz; zero where NVML does not say.
    pub fn read(&self) -> (f64, f64) {
        let Ok(card) = self.nvml.device_by_pci_bus_id(self.bus.as_str()) else { return (0.0, 0.0) };
        // The usual query gives the mean over a whole second.
        let fields = card.field_values_for(&[FieldId(NVML_FI_DEV_POWER_INSTANT)]).unwrap_or_default();
        let milliwatts = match fields.into_iter().flatten().find_map(|field| field.value.ok()) {
            Some(SampleValue::U32(milliwatts)) => milliwatts,
            _ => 0,
        };
        (f64::from(milliwatts) / 1e3, card.clock_info(Clock::SM).unwrap_or(0).into())
    }
}
