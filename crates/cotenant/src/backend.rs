//! The choice between the simulator and a real card.

use cotenant_core::Gpu;
use cotenant_cuda::CudaGpu;
use cotenant_scenario::{Document, Spec};
use cotenant_sim::Simulator;

use crate::Error;

/// What a scenario runs on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Backend {
    /// The simulator, with the scenario's `device`. The same scenario always gives the same results.
    #[default]
    Sim,
    /// The first visible NVIDIA card, in real time, whatever the scenario's `device` and without its faults.
    Cuda,
}

impl Backend {
    /// Its name in results and logs.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Sim => "sim",
            Self::Cuda => "cuda",
        }
    }

    /// A real card may run what the scenario's `device` cannot, so it is asked first if there is one.
    /// With none, a scenario that is wrong for its own device is still reported as wrong.
    pub(crate) fn open(self, document: &Document) -> Result<(Spec, Box<dyn Gpu>), Error> {
        match self {
            Self::Sim => {
                let spec = document.validate()?;
                let simulator = Simulator::new(spec.profile.clone(), spec.seed, &spec.faults);
                Ok((spec, Box::new(simulator)))
            }
            Self::Cuda => {
                let spec = document.validate_for_any_card()?;
                match CudaGpu::open() {
                    Ok(card) => Ok((spec, Box::new(card))),
                    Err(error) => Err(document
                        .validate()
                        .map_or_else(Error::from, |_| Error::of_backend(error, document))),
                }
            }
        }
    }
}
