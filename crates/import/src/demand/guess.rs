//! A kernel's demand from its name, its launch and its time, for want of operator shapes.
//!
//! The parts of peak rates here are fitted to kernels whose shapes were known, on an H200.

use super::kinds::Kind;
use super::{Card, Estimate, Launched};

/// The part of the datasheet's bandwidth that a kernel reaches while it streams its weights.
const STREAMING: f64 = 0.85;
/// The seconds for which such a kernel starts and drains, and moves nothing.
const RAMP: f64 = 2e-6;
/// The part of the datasheet's arithmetic that a library's product reaches when that is what binds it.
const MULTIPLYING: f64 = 0.65;
/// Real layers are oblong, so they move this much more than square ones with the same arithmetic.
const OBLONG: f64 = 1.3;
/// The part of a persistent product's blocks that have no tile in its last round. Libraries choose tiles that keep it small.
const LAST_ROUND_EMPTY: f64 = 0.25;

impl Launched {
    pub(super) fn guess(&self, card: Card) -> Estimate {
        let filled = f64::from(self.shape.blocks) / f64::from(card.sms);
        let tensor = self.multiplies() && self.name.tensor_cost().is_some();
        let peak_flops = filled.min(1.0) * card.peak(tensor) * self.seconds;
        // Half of the SMs are enough to fill the memory bus.
        let peak_bytes = (2.0 * filled).min(1.0) * self.most_bytes(card);
        let streamed = STREAMING * peak_bytes * (1.0 - RAMP / self.seconds).max(0.5);
        let (flops, bytes, tiles) = match (self.kind, self.name.tile().filter(|_| tensor)) {
            (Kind::Matrix | Kind::Attention, _) if self.name.is_thin() => (0.02 * peak_flops, streamed, 0),
            (Kind::Matrix, Some(tile)) => {
                let flops = MULTIPLYING * peak_flops;
                let (bytes, tiles) = self.product(flops, tile, card.sms);
                // A product that could not have fetched so much in its time was waiting for memory, and did less.
                if bytes > streamed { (flops * streamed / bytes, streamed, 0) } else { (flops, bytes, tiles) }
            }
            (Kind::Matrix, None) if self.name.has(&["depthwise", "_c1_k1"]) => {
                (0.1 * peak_flops, 0.2 * peak_bytes, 0)
            }
            (Kind::Matrix, None) => (0.55 * peak_flops, 0.25 * peak_bytes, 0),
            (Kind::Attention, _) => (0.4 * peak_flops, 0.2 * peak_bytes, 0),
            (Kind::Elementwise, _) => {
                (0.0, self.name.elementwise_bytes(self.shape).unwrap_or(0.7 * peak_bytes), 0)
            }
            (Kind::LayoutIn | Kind::LayoutOut, _) => (0.0, self.tile_bytes(), 0),
            (Kind::Communication, _) => (0.0, 0.1 * peak_bytes, 0),
            (Kind::Other, _) => (0.0, self.usual_traffic() * peak_bytes, 0),
        };
        self.within_reach(Estimate { flops, tensor, bytes, tiles, guessed: true }, card)
    }

    /// The traffic of the likeliest product with so many `flops`, and its tiles where the grid does not show them.
    ///
    /// A grid of one block for each tile gives the result's area, and with the arithmetic that gives the inner
    /// dimension. A layer's weights are about square, so a long inner dimension means a wide result of few rows: a
    /// decoding step, which moves far more for its arithmetic than a prompt does.
    fn product(&self, flops: f64, (height, width): (u32, u32), sms: u32) -> (f64, u32) {
        let terms = flops / 2.0 / self.name.tensor_cost().unwrap_or(1.0);
        let (tile, narrow) = (f64::from(height) * f64::from(width), f64::from(height.min(width)));
        let (blocks, element) = (f64::from(self.shape.blocks), self.name.element_size());
        let convolves = self.name.has(&["prop", "grad"]);
        // Libraries give a large result a narrow tile only if it has few rows, however many tiles each block does.
        if convolves || (narrow > 64.0 && self.shape.blocks == sms) {
            let area = libm::pow(terms, 2.0 / 3.0);
            // A convolution reads each input for several of its taps.
            let operands = if convolves { 1.5 } else { 3.0 };
            let tiles = if area / tile > 1.5 * blocks {
                blocks * ((area / tile / blocks).ceil() - LAST_ROUND_EMPTY)
            } else {
                0.0
            };
            return (OBLONG * operands * area * element, tiles as u32);
        }
        let area = blocks * tile;
        let inner = terms / area;
        // The inner dimension of a weight gradient is the batch, which says nothing of the result's shape.
        let columns =
            if self.name.has(&["_nt"]) { area.sqrt() } else { inner.min(area / narrow).max(area.sqrt()) };
        (((columns + area / columns) * inner + area) * element, 0)
    }

    /// The part of the card's bandwidth that kernels with such a name use.
    fn usual_traffic(&self) -> f64 {
        let name = self.name.without_arguments();
        match () {
            () if name.has(&["fft"]) => 0.65,
            () if name.has(&["layer_norm", "moments", "pool", "gather"]) => 0.25,
            () if name.has(&["indexfunc"]) => 0.15,
            () => 0.4,
        }
    }
}
