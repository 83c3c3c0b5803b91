//! An operator's inputs, as a trace lists them.

use serde_json::Value;

pub struct Tensor {
    pub dimensions: Vec<f64>,
    /// The bytes in an element.
    pub element: f64,
    /// How many times an expanded view shows each stored element.
    repeats: f64,
}

impl Tensor {
    fn parse(dimensions: &Value, strides: &Value, element: f64) -> Option<Self> {
        let size = |size: &Value| size.as_f64().or_else(|| size.as_str()?.parse().ok());
        let dimensions: Vec<_> = dimensions.as_array()?.iter().map(size).collect::<Option<_>>()?;
        let expanded = dimensions.iter().enumerate().filter(|&(axis, _)| strides[axis] == 0);
        let repeats = expanded.map(|(_, size)| size.max(1.0)).product();
        (!dimensions.is_empty()).then_some(Self { dimensions, element, repeats })
    }

    pub fn elements(&self) -> f64 {
        self.dimensions.iter().product()
    }

    /// What it takes in memory.
    pub fn bytes(&self) -> f64 {
        self.elements() / self.repeats * self.element
    }

    /// The size of a dimension, counted from the last as one.
    pub fn last(&self, position: usize) -> Option<f64> {
        self.dimensions.iter().rev().nth(position - 1).copied()
    }
}

pub struct Inputs {
    /// Those that are tensors with dimensions, in order.
    pub tensors: Vec<Tensor>,
    /// Those that are lists of numbers or truth values, where the trace has them.
    pub values: Vec<Value>,
}

impl Inputs {
    /// Reads the JSON lists of a trace. Elements of unknown type have `element` bytes.
    pub fn parse([dimensions, types, values, strides]: [&str; 4], element: f64) -> Self {
        let list = |text| serde_json::from_str::<Vec<Value>>(text).unwrap_or_default();
        let (types, strides, mut tensors) =
            (Value::from(list(types)), Value::from(list(strides)), Vec::new());
        for (index, input) in list(dimensions).iter().enumerate() {
            let element = types[index].as_str().and_then(element_size).unwrap_or(element);
            match input.as_array().filter(|_| input[0].is_array()) {
                Some(members) => tensors.extend(
                    (members.iter().enumerate())
                        .filter_map(|(at, member)| Tensor::parse(member, &strides[index][at], element)),
                ),
                None => tensors.extend(Tensor::parse(input, &strides[index], element)),
            }
        }
        let value = |text: &Value| serde_json::from_str(&text.as_str()?.to_lowercase()).ok();
        Self { tensors, values: list(values).iter().filter_map(value).collect() }
    }

    /// The bytes of all its tensors.
    pub fn read(&self) -> f64 {
        self.tensors.iter().map(Tensor::bytes).sum()
    }

    /// The values that are lists of numbers.
    pub fn lists(&self) -> impl Iterator<Item = Vec<f64>> {
        self.values.iter().filter_map(|value| serde_json::from_value(value.clone()).ok())
    }

    /// The elements of the shape that its tensors broadcast to; nothing if they do not.
    pub fn broadcast(&self) -> Option<f64> {
        let rank = self.tensors.iter().map(|tensor| tensor.dimensions.len()).max()?;
        let size = |position| {
            let mut sizes =
                self.tensors.iter().filter_map(|it| it.last(position)).filter(|&size| size != 1.0);
            let first = sizes.next().unwrap_or(1.0);
            sizes.all(|size| size == first).then_some(first)
        };
        (1..=rank).map(size).product()
    }
}

fn element_size(name: &str) -> Option<f64> {
    Some(match name {
        "c10::Half" | "c10::BFloat16" | "short int" => 2.0,
        "float" | "int" | "c10::complex<c10::Half>" => 4.0,
        "double" | "long int" | "long" | "c10::complex<float>" => 8.0,
        "c10::complex<double>" => 16.0,
        "bool" | "unsigned char" | "signed char" => 1.0,
        _ if name.contains("Float8") => 1.0,
        _ => return None,
    })
}
