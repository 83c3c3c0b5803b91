//! The arithmetic and the memory traffic of PyTorch's operators, from their inputs.

use serde_json::Value;

use super::inputs::Inputs;

/// What an operator does if every tensor crosses the memory bus once.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Cost {
    /// Those of matrix products only; the rest of a network's arithmetic hides behind its traffic.
    pub flops: f64,
    pub read: f64,
    pub written: f64,
    /// The result of a matrix product or a convolution, as matrices.
    pub result: Option<Matrices>,
    /// Whether each of its kernels makes a pass over the data, and so moves all of this.
    pub in_passes: bool,
}

impl Cost {
    fn moving(read: f64, written: f64) -> Self {
        Self { read, written, ..Self::default() }
    }
}

/// So many matrices, each with a row for each token or pixel and a column for each feature.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Matrices {
    pub count: f64,
    pub rows: f64,
    pub columns: f64,
    /// Whether they are a convolution's images, which libraries lay out the other way round.
    pub images: bool,
}

impl Inputs {
    /// Nothing where the inputs do not tell, as for indexing by a mask, whose traffic depends on its values.
    pub fn cost(&self, operator: &str) -> Option<Cost> {
        const UNTOLD: [&str; 10] = [
            "index",
            "gather",
            "scatter",
            "embedding",
            "sort",
            "upsample",
            "rnn",
            "lstm",
            "linear",
            "nll_loss",
        ];
        let name = operator.strip_prefix("aten::")?.trim_matches('_');
        let has = |words: &[&str]| words.iter().any(|word| name.contains(word));
        let cost = match name {
            "mm" | "bmm" | "scaled_mm" | "int_mm" | "mv" | "matmul" => self.product(0),
            "addmm" | "baddbmm" | "addmm_activation" | "addmv" => {
                self.product(usize::from(self.tensors.len() > 2))
            }
            _ if has(&["attention"]) => self.attention(name),
            _ if has(&["conv"]) && has(&["backward"]) => self.convolution_backward(name),
            _ if has(&["conv"]) && !has(&["convert"]) => self.convolution(name),
            "index_select" | "embedding" => self.look_up(),
            "gather" => self.gather(),
            "embedding_bag" | "embedding_bag_forward_only" => self.pooled_look_up(),
            "index_add" | "index_reduce" | "scatter_add" | "scatter_reduce" => self.scatter(true),
            "index_copy" | "scatter" => self.scatter(false),
            "fft_r2c" | "fft_c2r" | "fft_c2c" | "sort" | "topk" => self.in_passes(name),
            _ if has(&["upsample"]) && !has(&["backward"]) => self.resample(),
            _ if name.ends_with("_cell") => self.streaming(name),
            _ if has(&UNTOLD) => None,
            _ => self.streaming(name),
        };
        cost.filter(|cost| {
            [cost.flops, cost.read, cost.written].iter().all(|figure| (0.0..1e20).contains(figure))
        })
    }

    fn product(&self, first: usize) -> Option<Cost> {
        let (left, right) = (self.tensors.get(first)?, self.tensors.get(first + 1)?);
        let columns = if right.dimensions.len() > 1 { right.last(1)? } else { 1.0 };
        let written = left.elements() / left.last(1)? * columns * left.element;
        let rows = left.last(2).unwrap_or(1.0);
        let result =
            Some(Matrices { count: left.elements() / left.last(1)? / rows, rows, columns, images: false });
        Some(Cost { flops: 2.0 * left.elements() * columns, result, ..Cost::moving(self.read(), written) })
    }

    fn attention(&self, name: &str) -> Option<Cost> {
        let backward = name.contains("backward");
        let [query, key, value] = self.tensors.get(usize::from(backward)..)?.first_chunk()?;
        // The inner operators of the flash and efficient kernels put the heads after the sequence.
        let heads_last =
            name.starts_with("flash") || name.starts_with("efficient") || query.dimensions.len() < 4;
        let axis = if heads_last { 3 } else { 2 };
        let (queries, keys) = (query.last(axis)?, key.last(axis)?);
        let flags: Vec<_> = self.values.iter().filter_map(Value::as_bool).collect();
        let causal =
            flags.get(usize::from(name.contains("cudnn") && !backward)) == Some(&true) && queries == keys;
        let passes = if backward { 2.5 } else { 1.0 } * if causal { 0.5 } else { 1.0 };
        let read = query.bytes() + key.bytes() + value.bytes();
        Some(Cost {
            flops: 4.0 * query.elements() * keys * passes,
            ..Cost::moving(read, if backward { read } else { query.bytes() })
        })
    }

    fn convolution(&self, name: &str) -> Option<Cost> {
        let [input, weight] = self.tensors.first_chunk()?;
        let lists: Vec<_> = self.lists().collect();
        // cuDNN's own operator and the depthwise one have another list before the stride.
        let stride = lists.get(usize::from(matches!(name, "cudnn_convolution" | "conv_depthwise2d")));
        let positions = input.elements() / input.dimensions.get(1)?;
        let (outputs, channels) = if name.contains("transpose") {
            (positions, weight.dimensions.get(1)?)
        } else {
            (positions / stride.map_or(1.0, |stride| stride.iter().product()), weight.dimensions.first()?)
        };
        Some(Cost {
            flops: 2.0 * outputs * weight.elements(),
            result: Some(Matrices {
                count: input.dimensions[0],
                rows: outputs / input.dimensions[0],
                columns: *channels,
                images: true,
            }),
            ..Cost::moving(self.read(), outputs * channels * input.element)
        })
    }

    /// Each gradient, of the input or of the weights, takes as much arithmetic as the forward pass.
    fn convolution_backward(&self, name: &str) -> Option<Cost> {
        let (gradient, weight, gradients) = match &self.tensors[..] {
            [gradient, weight] if name.ends_with("input") => (gradient, weight, 1.0),
            [gradient, _, weight, ..] if name == "convolution_backward" => (gradient, weight, 2.0),
            _ => return None,
        };
        let flops = gradients * 2.0 * gradient.elements() / gradient.dimensions.get(1)? * weight.elements();
        Some(Cost { flops, ..Cost::moving(self.read(), gradient.bytes()) })
    }

    fn look_up(&self) -> Option<Cost> {
        let [table, indices] = self.tensors.first_chunk()?;
        let rows = indices.elements() * table.bytes() / table.dimensions.first()?;
        Some(Cost::moving(rows + indices.bytes(), rows))
    }

    /// One element for each index. The indices are left out: they are mostly one column, expanded to whole rows.
    fn gather(&self) -> Option<Cost> {
        let [table, indices] = self.tensors.first_chunk()?;
        let bytes = indices.elements() * table.element;
        Some(Cost::moving(bytes, bytes))
    }

    /// Reads a row for each index, and writes one for each bag.
    fn pooled_look_up(&self) -> Option<Cost> {
        let [table, _, bags] = self.tensors.first_chunk()?;
        Some(Cost { written: bags.elements() * table.bytes() / table.dimensions.first()?, ..self.look_up()? })
    }

    /// Writes each element of a source to a place in a table, which it reads first if it `accumulates`.
    fn scatter(&self, accumulates: bool) -> Option<Cost> {
        let [table, _, source] = self.tensors.first_chunk()?;
        let touched = (source.elements() * table.element).min(table.bytes());
        Some(Cost::moving(source.bytes() + if accumulates { touched } else { 0.0 }, touched))
    }

    /// A Fourier transform makes a pass for each axis, and sorting and selection one for each digit of their keys.
    fn in_passes(&self, name: &str) -> Option<Cost> {
        let input = self.tensors.first()?;
        // A sort carries each key's position with it.
        let read = input.bytes() + if name == "sort" { 8.0 * input.elements() } else { 0.0 };
        Some(Cost { in_passes: true, ..Cost::moving(read, if name == "topk" { 0.0 } else { read }) })
    }

    /// Its first list is the size of each new image.
    fn resample(&self) -> Option<Cost> {
        let input = self.tensors.first()?;
        let elements: f64 = input.dimensions.iter().take(2).copied().chain(self.lists().next()?).product();
        Some(Cost::moving(input.bytes(), elements * input.element))
    }

    /// Operators that read their inputs once and write one result.
    fn streaming(&self, name: &str) -> Option<Cost> {
        const REDUCTIONS: [&str; 16] = [
            "sum",
            "mean",
            "max",
            "min",
            "amax",
            "amin",
            "argmax",
            "argmin",
            "all",
            "any",
            "norm",
            "linalg_vector_norm",
            "prod",
            "var",
            "var_mean",
            "std",
        ];
        let widest = self.tensors.iter().max_by(|one, other| one.bytes().total_cmp(&other.bytes()))?;
        // A norm's parameters lie along its channels, not along the last axis.
        let broadcasts = !name.contains("norm") && !name.contains("prelu");
        let largest = self.broadcast().filter(|_| broadcasts).unwrap_or(widest.elements()) * widest.element;
        let (read, written) = match name {
            "fill" | "zero" | "normal" | "uniform" | "bernoulli" => (0.0, largest),
            "copy" => (self.read() - self.tensors[0].bytes(), self.tensors[0].bytes()),
            "cat" | "stack" => (self.read(), self.tensors.iter().map(|it| it.elements() * it.element).sum()),
            _ if name.starts_with("foreach") || name.starts_with("fused_adam") => {
                (self.read(), self.read() / 2.0)
            }
            _ if REDUCTIONS.contains(&name) || name.starts_with("adaptive") => (self.read(), 0.0),
            // Nearly all pooling halves both sides.
            _ if name.contains("pool") && !name.contains("backward") => (self.read(), largest / 4.0),
            _ => (self.read(), largest),
        };
        Some(Cost::moving(read, written))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cost(name: &str, dimensions: &str, values: &str) -> Option<(f64, f64, f64)> {
        Inputs::parse([dimensions, "", values, ""], 2.0)
            .cost(name)
            .map(|cost| (cost.flops, cost.read, cost.written))
    }

    #[test]
    fn products_count_two_operations_for_each_term() {
        assert_eq!(cost("aten::addmm", "[[5], [2, 3], [3, 5], [], []]", ""), Some((60.0, 52.0, 20.0)));
        assert_eq!(cost("aten::bmm", "[[7, 2, 3], [7, 3, 5]]", "").unwrap().0, 420.0);
    }

    #[test]
    fn a_stride_shrinks_a_convolution() {
        let values = r#"["", "", "[1, 1]", "[2, 2]", "[1, 1]", "1"]"#;
        let (flops, _, written) =
            cost("aten::cudnn_convolution", "[[1, 4, 8, 8], [6, 4, 3, 3]]", values).unwrap();
        assert_eq!((flops, written), (2.0 * 16.0 * 216.0, 16.0 * 6.0 * 2.0));
    }

    #[test]
    fn attention_finds_its_sequence_in_either_layout() {
        let flash =
            cost("aten::_flash_attention_forward", "[[1, 10, 2, 8], [1, 10, 2, 8], [1, 10, 2, 8]]", "");
        let cudnn =
            cost("aten::_cudnn_attention_forward", "[[1, 2, 10, 8], [1, 2, 10, 8], [1, 2, 10, 8]]", "");
        assert_eq!(flash, cudnn);
        assert_eq!(flash.unwrap().0, 4.0 * 2.0 * 10.0 * 10.0 * 8.0);
    }

    #[test]
    fn a_look_up_moves_its_rows_and_not_its_table() {
        assert_eq!(cost("aten::gather", "[[1000, 8], [], [5, 8]]", ""), Some((0.0, 80.0, 80.0)));
        assert_eq!(cost("aten::_embedding_bag", "[[1000, 8], [6], [2]]", ""), Some((0.0, 108.0, 32.0)));
    }

    #[test]
    fn a_scatter_touches_no_more_of_its_table_than_there_is() {
        assert_eq!(cost("aten::index_add_", "[[4, 8], [], [100], [100, 8]]", ""), Some((0.0, 1664.0, 64.0)));
        assert_eq!(cost("aten::index_copy_", "[[1000, 8], [], [2], [2, 8]]", ""), Some((0.0, 32.0, 32.0)));
    }

    #[test]
    fn a_result_may_be_larger_than_every_input() {
        assert_eq!(cost("aten::sub", "[[3, 10, 1], [1, 10]]", ""), Some((0.0, 80.0, 600.0)));
        let values = r#"["", "[8, 8]", "False"]"#;
        assert_eq!(cost("aten::upsample_bilinear2d", "[[1, 3, 4, 4]]", values), Some((0.0, 96.0, 384.0)));
    }

    #[test]
    fn an_expanded_view_is_read_once() {
        let inputs = ["[[10, 8], [10, 8]]", r#"["c10::complex<float>", "float"]"#, "", "[[8, 1], [1, 0]]"];
        assert_eq!(Inputs::parse(inputs, 2.0).cost("aten::div"), Some(Cost::moving(680.0, 640.0)));
    }

    #[test]
    fn inputs_that_make_no_sense_give_no_cost() {
        assert_eq!(cost("aten::mm", "[[2, 0], [0, 5]]", ""), None);
        assert_eq!(cost("aten::add", "[[-4]]", ""), None);
        assert_eq!(cost("aten::mm", "7", ""), None);
    }
}
