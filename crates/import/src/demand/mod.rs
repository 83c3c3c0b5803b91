//! Estimates of what each kernel asks of the card.

mod guess;
mod inputs;
mod kinds;
mod operators;

use std::collections::BTreeMap;

use cotenant_core::PeakRates;

use self::inputs::Inputs;
use self::kinds::Kind;
pub use self::kinds::Name;
use self::operators::Cost;
use crate::job::{Step, Timeline};
use crate::trace::{Id, Shape};

/// The card that a trace was taken on, as far as it is known.
#[derive(Clone, Copy)]
pub struct Card {
    pub sms: u32,
    pub rates: PeakRates,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Estimate {
    /// On the tensor cores, the half-precision operations that take as long.
    pub flops: f64,
    pub tensor: bool,
    pub bytes: f64,
    /// The parts of a product's result that blocks work on; zero if that is not known.
    pub tiles: u32,
    /// Whether it comes from the kernel's kind and launch shape, for want of operator shapes.
    pub guessed: bool,
}

struct Launched {
    name: Name,
    kind: Kind,
    shape: Shape,
    seconds: f64,
}

/// One estimate for each step; those of copies are empty.
pub fn estimate(timeline: &Timeline, steps: &[Step], card: Card) -> Vec<Estimate> {
    let trace = &timeline.trace;
    let launched = |step: &Step| {
        let shape = trace.launch(&step.activity).work.shape(card.sms)?;
        let name = Name::new(trace.name(step.activity.launch));
        Some(Launched { kind: name.kind(), name, shape, seconds: step.solo.as_seconds() })
    };
    let mut estimates = vec![Estimate::default(); steps.len()];
    let mut operators: BTreeMap<(usize, Id), Vec<usize>> = BTreeMap::new();
    for (index, step) in steps.iter().enumerate() {
        let Some(kernel) = launched(step) else { continue };
        estimates[index] = kernel.guess(card);
        if let Some(operator) = timeline.operator(&step.activity) {
            operators.entry(operator).or_default().push(index);
        }
    }
    for ((_, signature), members) in operators {
        let kernels: Vec<_> = members.iter().filter_map(|&index| launched(&steps[index])).collect();
        let [name, inputs @ ..] = trace.signatures[signature].map(|part| trace.texts[part].as_str());
        let element = kernels.iter().map(|kernel| kernel.name.element_size()).fold(8.0, f64::min);
        let Some(cost) = Inputs::parse(inputs, element).cost(name) else { continue };
        for (kernel, &index) in kernels.iter().zip(&members) {
            estimates[index] = kernel.share(cost, &kernels, card).unwrap_or(estimates[index]);
        }
    }
    estimates
}

impl Launched {
    fn multiplies(&self) -> bool {
        matches!(self.kind, Kind::Matrix | Kind::Attention)
    }

    /// Its part of the `cost` of the operator that launched `all`; nothing for a helper whose work that leaves out.
    fn share(&self, cost: Cost, all: &[Self], card: Card) -> Option<Estimate> {
        let has_product = cost.flops > 0.0 && all.iter().any(Self::multiplies);
        let main = |kernel: &&Self| !has_product || kernel.multiplies();
        let (flops, bytes) = match self.kind {
            _ if self.multiplies() && cost.flops == 0.0 => return None,
            Kind::LayoutIn if has_product => (0.0, self.tile_bytes().min(2.0 * cost.read)),
            Kind::LayoutOut if has_product => (0.0, self.tile_bytes().min(2.0 * cost.written)),
            // One that is too short for a pass only prepares or merges those of the others.
            _ if cost.in_passes && cost.read + cost.written > self.most_bytes(card) => return None,
            _ if cost.in_passes => (0.0, cost.read + cost.written),
            _ if main(&self) => {
                let seconds: f64 = all.iter().filter(main).map(|kernel| kernel.seconds).sum();
                let part = self.seconds / seconds.max(1e-9);
                // An operator with two long kernels, such as a normalisation, reads its input in each.
                let in_stages = !has_product && all.iter().any(|kernel| kernel.name != self.name);
                let again = if in_stages && (0.2..0.8).contains(&part) { cost.read } else { 0.0 };
                (cost.flops * part, (cost.read + cost.written + again) * part)
            }
            _ => return None,
        };
        let tensor_cost = self.name.tensor_cost().filter(|_| flops > 0.0);
        let estimate = Estimate {
            flops: flops * tensor_cost.unwrap_or(1.0),
            tensor: tensor_cost.is_some(),
            bytes,
            tiles: cost.result.and_then(|result| self.name.tiles(result)).unwrap_or(0),
            guessed: false,
        };
        Some(self.within_reach(estimate, card))
    }

    /// cuDNN's layout kernels read and write a tile of 32 by 32 elements in each block.
    fn tile_bytes(&self) -> f64 {
        f64::from(self.shape.blocks) * 1024.0 * 2.0 * self.name.element_size()
    }

    /// Fast algorithms, views and the cache do less than the shapes say, and never more than the card can.
    fn within_reach(&self, estimate: Estimate, card: Card) -> Estimate {
        Estimate {
            flops: estimate.flops.min(card.peak(estimate.tensor) * self.seconds),
            bytes: estimate.bytes.min(self.most_bytes(card)),
            ..estimate
        }
    }

    fn most_bytes(&self, card: Card) -> f64 {
        card.rates.bandwidth * self.seconds
    }
}

impl Card {
    fn peak(self, tensor: bool) -> f64 {
        if tensor { self.rates.tensor } else { self.rates.fp32 }
    }
}
