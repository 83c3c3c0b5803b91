//! The arithmetic and the memory traffic of PyTorch's operators, from their inputs.

use serde_json::Value;

/// What an operator does if every tensor crosses the memory bus once.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cost {
    /// Those of matrix products only; the rest of a network's arithmetic hides behind its traffic.
    pub flops: f64,
    pub read: f64,
    pub written: f64,
    /// The result of a matrix product or a convolution, as matrices.
    pub result: Option<Matrices>,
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

/// Whether an operator may launch a kernel itself. Most operators in a trace only make views.
pub fn may_launch(name: &str) -> bool {
    const VIEWS: [&str; 24] = [
        "view",
        "t",
        "transpose",
        "as_strided",
        "reshape",
        "_reshape_alias",
        "_unsafe_view",
        "empty",
        "empty_like",
        "empty_strided",
        "slice",
        "select",
        "narrow",
        "expand",
        "permute",
        "squeeze",
        "unsqueeze",
        "detach",
        "resize_",
        "flatten",
        "unflatten",
        "to",
        "alias",
        "result_type",
    ];
    name.strip_prefix("aten::").is_some_and(|name| !VIEWS.contains(&name))
}

struct Tensor {
    dimensions: Vec<f64>,
    element: f64,
}

impl Tensor {
    fn elements(&self) -> f64 {
        self.dimensions.iter().product()
    }

    fn bytes(&self) -> f64 {
        self.elements() * self.element
    }

    /// The size of a dimension, counted from the last as one.
    fn last(&self, position: usize) -> Option<f64> {
        self.dimensions.iter().rev().nth(position - 1).copied()
    }
}

/// An operator's inputs.
pub struct Inputs {
    /// Those that are tensors with dimensions, in order.
    tensors: Vec<Tensor>,
    /// Those that are lists of numbers or truth values, where the trace has them.
    values: Vec<Value>,
}

impl Inputs {
    /// Reads the three JSON lists of a trace. Elements of unknown type have `element` bytes.
    pub fn parse(dimensions: &str, types: &str, values: &str, element: f64) -> Self {
        let list = |text| serde_json::from_str::<Vec<Value>>(text).unwrap_or_default();
        let (types, mut tensors) = (list(types), Vec::new());
        for (index, input) in list(dimensions).iter().enumerate() {
            let element = types.get(index).and_then(Value::as_str).and_then(element_size).unwrap_or(element);
            let members = input.as_array().filter(|members| members.first().is_some_and(Value::is_array));
            for tensor in members.map_or(std::slice::from_ref(input), Vec::as_slice) {
                let dimensions: Vec<_> =
                    tensor.as_array().into_iter().flatten().filter_map(Value::as_f64).collect();
                tensors.extend((!dimensions.is_empty()).then_some(Tensor { dimensions, element }));
            }
        }
        let value = |text: &Value| serde_json::from_str(&text.as_str()?.to_lowercase()).ok();
        Self { tensors, values: list(values).iter().filter_map(value).collect() }
    }

    /// Nothing where the inputs do not tell, as for a scatter, whose traffic depends on its indices.
    pub fn cost(&self, operator: &str) -> Option<Cost> {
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
            _ if has(&[
                "index",
                "gather",
                "scatter",
                "embedding",
                "sort",
                "topk",
                "upsample",
                "rnn",
                "lstm",
                "linear",
            ]) =>
            {
                None
            }
            _ => self.streaming(name),
        };
        cost.filter(|cost| {
            [cost.flops, cost.read, cost.written].iter().all(|figure| (0.0..1e20).contains(figure))
        })
    }

    fn read(&self) -> f64 {
        self.tensors.iter().map(Tensor::bytes).sum()
    }

    fn product(&self, first: usize) -> Option<Cost> {
        let (left, right) = (self.tensors.get(first)?, self.tensors.get(first + 1)?);
        let columns = if right.dimensions.len() > 1 { right.last(1)? } else { 1.0 };
        let written = left.elements() / left.last(1)? * columns * left.element;
        let rows = left.last(2).unwrap_or(1.0);
        let result =
            Some(Matrices { count: left.elements() / left.last(1)? / rows, rows, columns, images: false });
        Some(Cost { flops: 2.0 * left.elements() * columns, read: self.read(), written, result })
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
            read,
            written: if backward { read } else { query.bytes() },
            result: None,
        })
    }

    fn convolution(&self, name: &str) -> Option<Cost> {
        let [input, weight] = self.tensors.first_chunk()?;
        let lists: Vec<Vec<f64>> =
            self.values.iter().filter_map(|value| serde_json::from_value(value.clone()).ok()).collect();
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
            read: self.read(),
            written: outputs * channels * input.element,
            result: Some(Matrices {
                count: input.dimensions[0],
                rows: outputs / input.dimensions[0],
                columns: *channels,
                images: true,
            }),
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
        Some(Cost { flops, read: self.read(), written: gradient.bytes(), result: None })
    }

    fn look_up(&self) -> Option<Cost> {
        let [table, indices] = self.tensors.first_chunk()?;
        let rows = indices.elements() * table.bytes() / table.dimensions.first()?;
        Some(Cost { flops: 0.0, read: rows + indices.bytes(), written: rows, result: None })
    }

    /// One element for each index. The indices are left out: they are mostly one column, expanded to whole rows.
    fn gather(&self) -> Option<Cost> {
        let [table, indices] = self.tensors.first_chunk()?;
        let bytes = indices.elements() * table.element;
        Some(Cost { flops: 0.0, read: bytes, written: bytes, result: None })
    }

    /// Reads a row for each index, and writes one for each bag.
    fn pooled_look_up(&self) -> Option<Cost> {
        let [table, _, bags] = self.tensors.first_chunk()?;
        Some(Cost { written: bags.elements() * table.bytes() / table.dimensions.first()?, ..self.look_up()? })
    }

    /// Operators that read their inputs once and write one result.
    fn streaming(&self, name: &str) -> Option<Cost> {
        const REDUCTIONS: [&str; 12] =
            ["sum", "mean", "max", "min", "amax", "amin", "argmax", "all", "any", "norm", "var", "std"];
        let largest = self.tensors.iter().map(Tensor::bytes).reduce(f64::max)?;
        let (read, written) = match name {
            "fill" | "zero" | "normal" | "uniform" | "bernoulli" => (0.0, largest),
            "copy" => (self.read() - self.tensors[0].bytes(), self.tensors[0].bytes()),
            "cat" | "stack" => (self.read(), self.read()),
            _ if name.starts_with("foreach") || name.starts_with("fused_adam") => {
                (self.read(), self.read() / 2.0)
            }
            _ if REDUCTIONS.contains(&name) || name.starts_with("adaptive") => (self.read(), 0.0),
            // Nearly all pooling halves both sides.
            _ if name.contains("pool") && !name.contains("backward") => (self.read(), largest / 4.0),
            _ => (self.read(), largest),
        };
        Some(Cost { flops: 0.0, read, written, result: None })
    }
}

fn element_size(name: &str) -> Option<f64> {
    Some(match name {
        "c10::Half" | "c10::BFloat16" | "short int" => 2.0,
        "float" | "int" => 4.0,
        "double" | "long int" | "long" => 8.0,
        "bool" | "unsigned char" | "signed char" => 1.0,
        _ if name.contains("Float8") => 1.0,
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cost(name: &str, dimensions: &str, values: &str) -> Option<(f64, f64, f64)> {
        Inputs::parse(dimensions, "", values, 2.0)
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
    fn inputs_that_make_no_sense_give_no_cost() {
        assert_eq!(cost("aten::mm", "[[2, 0], [0, 5]]", ""), None);
        assert_eq!(cost("aten::add", "[[-4]]", ""), None);
        assert_eq!(cost("aten::mm", "7", ""), None);
    }
}
