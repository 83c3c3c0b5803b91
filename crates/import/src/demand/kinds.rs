//! What a kernel's name and launch shape tell about it.

use super::operators::Matrices;
use crate::trace::{Shape, short_name};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Matrix products and convolutions.
    Matrix,
    Attention,
    /// Changes a convolution's input to the layout that its main kernel wants.
    LayoutIn,
    /// Changes a convolution's output back.
    LayoutOut,
    Elementwise,
    /// Waits on other cards for most of its time.
    Communication,
    Other,
}

/// A kernel's name in lower case.
#[derive(PartialEq, Eq)]
pub struct Name(String);

impl Name {
    pub fn new(name: &str) -> Self {
        Self(name.to_ascii_lowercase())
    }

    /// Template arguments and parameters hold words that say nothing of the work, such as `IndexType`.
    pub fn without_arguments(&self) -> Self {
        Self(short_name(&self.0))
    }

    pub fn has(&self, words: &[&str]) -> bool {
        words.iter().any(|word| self.0.contains(word))
    }

    pub fn kind(&self) -> Kind {
        const MATRIX: [&str; 14] = [
            "gemm",
            "gemv",
            "nvjet",
            "xmma",
            "cutlass",
            "convolve",
            "conv2d",
            "conv_depthwise",
            "scudnn",
            "grad_alg",
            "grad_engine",
            "matmul",
            "mul_mat",
            "triton_tem",
        ];
        match () {
            () if self.has(&["nccl"]) => Kind::Communication,
            () if self.has(&["elementwise_kernel", "triton_poi"]) => Kind::Elementwise,
            () if self.has(&["nchwtonhwc", "addpadding"]) => Kind::LayoutIn,
            () if self.has(&["nhwctonchw"]) => Kind::LayoutOut,
            () if self.has(&["splitkreduce", "_combine"]) => Kind::Other,
            () if self.has(&["flash", "fmha", "sdpa", "attention", "attn"]) => Kind::Attention,
            () if self.has(&MATRIX) || self.has(&["cudnn_generated", "884cudnn", "1688cudnn"]) => {
                Kind::Matrix
            }
            () => Kind::Other,
        }
    }

    /// How many half-precision operations one of its own takes the tensor cores for; nothing if it does not use them.
    pub fn tensor_cost(&self) -> Option<f64> {
        const TENSOR: [&str; 12] = [
            "mma",
            "nvjet",
            "tensorop",
            "s884",
            "h884",
            "1688",
            "16816",
            "flash",
            "fmha",
            "sdpa",
            "triton_tem",
            "cudnn_generated",
        ];
        match () {
            () if !self.has(&TENSOR) || self.has(&["ffma", "simt", "gemm_f32f32_f32f32"]) => None,
            () if self.has(&["tf32", "tensorop_s1688", "_sss_"]) && !self.has(&["f16"]) => Some(2.0),
            () if self.has(&["e4m3", "e5m2", "i8i8", "_qq"]) => Some(0.5),
            () => Some(1.0),
        }
    }

    /// The bytes in an element, by the types in the name.
    pub fn element_size(&self) -> f64 {
        match () {
            () if self
                .has(&["half", "f16", "fp16", "bfloat16", "_hsh_", "_tst_", "_hhh_", "h884", "h1688"]) =>
            {
                2.0
            }
            () if self.has(&["double", "dgemm", "complex<float>"]) => 8.0,
            () => 4.0,
        }
    }

    /// The numbers in the first group such as `128x64` after `marker`.
    fn numbers_after(&self, marker: &str) -> Vec<u32> {
        let rest = self.0.split_once(marker).map_or("", |(_, rest)| rest).trim_start_matches("(int)");
        rest.split(|c: char| !c.is_ascii_digit() && c != 'x')
            .next()
            .unwrap_or("")
            .split('x')
            .map_while(|n| n.parse().ok())
            .collect()
    }

    /// cuBLAS names a kernel `nvjet_..._192x192_64x4_2x1_...`: its tile, its depth and stages, and its cluster.
    fn nvjet_pair(&self, index: usize) -> Option<(u32, u32)> {
        let pairs = self.0.strip_prefix("nvjet")?.split('_').filter_map(|part| part.split_once('x'));
        pairs.filter_map(|(one, two)| one.parse().ok().zip(two.parse().ok())).nth(index)
    }

    /// The height and width of a product's tile: the first group such as `_128x64` in its name.
    pub fn tile(&self) -> Option<(u32, u32)> {
        self.0.split('_').find_map(|part| {
            let mut sides = part.trim_start_matches("tilesize").split('x').map(|side| side.parse().ok());
            sides.next()?.zip(sides.next()?).filter(|&(height, width)| height > 0 && width > 0)
        })
    }

    /// Whether it multiplies a matrix by a few vectors, and so streams its weights.
    pub fn is_thin(&self) -> bool {
        // cuDNN names an attention kernel by its tile of queries first.
        self.has(&["gemv", "mul_mat_vec", "splitkv", "paged", "decode"])
            || (self.has(&["sdpa"]) && self.has(&["_16x"]))
            || self.nvjet_pair(0).is_some_and(|(one, two)| one.min(two) <= 32)
    }

    /// Whether it is one of cuBLAS's thin products. In a partition these take no whole waves, but share their work evenly.
    pub fn streams_weights(&self) -> bool {
        self.has(&["nvjet"]) && self.is_thin()
    }

    /// The tiles of `result`, by the tile size in the name. Clusters work on groups of whole tiles.
    pub fn tiles(&self, result: Matrices) -> Option<u32> {
        let Matrices { count, rows, columns, images } = result;
        let ((height, width), (down, across)) =
            match (self.nvjet_pair(0), &self.numbers_after("tilesize")[..]) {
                (Some(tile), _) => (tile, self.nvjet_pair(2)?),
                (None, &[height, width, ..]) => ((height, width), (1, 1)),
                _ => return None,
            };
        let (count, first, second) = match images {
            true if self.has(&["implicit_gemm"]) => (1.0, count * rows, columns),
            true => (count, rows, columns),
            false => (count, columns, rows),
        };
        let along = |size: f64, tile: u32, group: u32| {
            (size / f64::from(tile) / f64::from(group)).ceil() * f64::from(group)
        };
        let tiles = count * along(first, height, down) * along(second, width, across);
        (!self.has(&["splitk"]) && !self.streams_weights() && (1.0..1e9).contains(&tiles))
            .then_some(tiles as u32)
    }

    /// How much of its time waits on memory's latency, from how such kernels slowed beside a bandwidth-bound
    /// neighbour on an H200. Elementwise kernels need no figure: each block waits for one round trip.
    /// Nor does attention, which fetches its next tiles while it works.
    pub fn memory_wait_pct(&self) -> f64 {
        match self.kind() {
            Kind::Elementwise | Kind::Communication => 0.0,
            Kind::Matrix | Kind::Attention if self.is_thin() => 100.0,
            Kind::Attention => 0.0,
            Kind::Matrix => 62.0,
            Kind::LayoutIn | Kind::LayoutOut => 88.0,
            // Nothing waits for the result of a scatter's writes.
            Kind::Other if self.has(&["indexfunc"]) => 62.0,
            Kind::Other
                if self.has(&["batch_norm", "bn_", "memcpy", "memset", "copy", "index", "gather"]) =>
            {
                100.0
            }
            Kind::Other if self.has(&["pool"]) => 35.0,
            Kind::Other => 62.0,
        }
    }

    /// Blocks per cluster; PyTorch's traces have it in the name alone.
    pub fn cluster(&self, shape: Shape) -> u32 {
        let product = |numbers: Vec<u32>| numbers.into_iter().fold(1, u32::saturating_mul);
        let named = match self.nvjet_pair(2) {
            Some((one, two)) => one.saturating_mul(two),
            None => product(self.numbers_after("cgasize")).max(product(self.numbers_after("_cga"))),
        };
        let cluster = if shape.cluster > 0 { shape.cluster } else { named };
        if (1..=16).contains(&cluster) && shape.blocks.is_multiple_of(cluster) { cluster } else { 1 }
    }

    /// Whether its blocks stay on the card and loop over the work, their number set by the card and not by the problem.
    /// `tiles` is zero where they are not known.
    pub fn is_persistent(&self, shape: Shape, tiles: u32, sms: u32) -> bool {
        let registers = shape.registers.saturating_mul(shape.threads);
        let per_sm = (65_536 / registers.max(1))
            .min(233_472 / shape.shared_memory.max(1))
            .min(2048 / shape.threads)
            .max(1);
        let one_wave = shape.blocks <= sms.saturating_mul(per_sm);
        // Clusters leave some SMs of each GPC unused.
        let nearly_full = per_sm == 1 && f64::from(shape.blocks) >= 0.85 * f64::from(sms);
        match self.kind() {
            Kind::Matrix if self.streams_weights() => one_wave,
            Kind::Matrix | Kind::Attention => {
                one_wave && (tiles > shape.blocks || nearly_full || shape.blocks.is_multiple_of(sms))
            }
            Kind::Other => {
                one_wave
                    && shape.blocks.is_multiple_of(sms)
                    && (per_sm == 1 || self.has(&["persistent", "grid_stride"]))
            }
            _ => false,
        }
    }

    /// The traffic of one of PyTorch's elementwise kernels, whose template arguments give a thread's elements.
    pub fn elementwise_bytes(&self, shape: Shape) -> Option<f64> {
        let (width, passes) = match self.numbers_after("vectorized_elementwise_kernel<").first() {
            Some(&width) => (Some(width), self.numbers_after("array<char*, ").first().copied()),
            None => (None, None),
        };
        let per_thread = match width {
            // PyTorch doubled a thread's elements when it took up the standard library's arrays.
            Some(_) if self.has(&["std::array"]) => 8,
            Some(width) => width.max(4),
            None if self.has(&["unrolled_elementwise"]) => 4,
            None => *self.numbers_after(&format!("elementwise_kernel<{}, ", shape.threads)).first()?,
        };
        // A binary operator is left unvectorized mostly because one operand is broadcast, and so costs little.
        let passes = f64::from(passes.unwrap_or(2));
        let element = if width == Some(8) { 2.0 } else { self.element_size() };
        Some(f64::from(shape.blocks) * f64::from(shape.threads) * f64::from(per_thread) * element * passes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GEMM: Shape =
        Shape { blocks: 132, threads: 384, registers: 168, shared_memory: 213_204, cluster: 0 };

    #[test]
    fn a_library_product_is_persistent_and_clustered() {
        let name = Name::new("nvjet_sm90_hsh_192x192_64x4_2x1_v_bz_coopB_TNN");
        assert_eq!((name.kind(), name.tensor_cost(), name.cluster(GEMM)), (Kind::Matrix, Some(1.0), 2));
        assert!(name.is_persistent(GEMM, 0, 132));
        let smaller = Shape { blocks: 110, ..GEMM };
        assert!(name.is_persistent(smaller, 640, 132) && !name.is_persistent(smaller, 110, 132));
        assert!(!Name::new("sm90_xmma_gemm").is_persistent(Shape { blocks: 1000, ..GEMM }, 0, 132));
        assert_eq!(Name::new("ampere_sgemm_32x32").tensor_cost(), None);
    }

    #[test]
    fn a_thin_product_shares_its_work_among_the_sms_that_it_has() {
        let name = Name::new("nvjet_sm90_hsh_128x8_64x12_4x1_v_bz_TNT");
        assert!(name.streams_weights() && name.is_persistent(Shape { blocks: 88, ..GEMM }, 0, 132));
        assert_eq!(name.tiles(Matrices { count: 1.0, rows: 1.0, columns: 11008.0, images: false }), None);
    }

    #[test]
    fn attention_for_a_few_queries_streams_its_cache() {
        let thin =
            |tile| Name::new(&format!("cudnn_generated_sdpa_flash_fprop_knob_7_{tile}_4x1x1")).is_thin();
        assert_eq!((thin("16x128x128"), thin("64x128x64")), (true, false));
    }

    #[test]
    fn an_addition_moves_three_tensors() {
        let name = "void at::native::vectorized_elementwise_kernel<8, at::native::CUDAFunctor_add<c10::Half>, std::array<char*, 3ul>>(int)";
        let shape = Shape { blocks: 9216, threads: 128, ..Shape::default() };
        assert_eq!(Name::new(name).elementwise_bytes(shape), Some(3.0 * 2.0 * 32.0 * 384.0 * 768.0));
    }
}
