//! The names of kernels and of operators.

/// A name for people: without its return type, namespaces and parameters, and with the functor that tells kernels apart.
pub fn short_name(name: &str) -> String {
    const LONGEST: usize = 72;
    let name = name
        .strip_prefix("void ")
        .unwrap_or(name)
        .replace("(anonymous namespace)::", "")
        .replace("<unnamed>::", "");
    let (path, arguments) = name.split_once(['<', '(']).unwrap_or((&name, ""));
    let base = path.rsplit("::").next().unwrap_or(path).trim();
    let generic =
        base.contains("elementwise_kernel") || base.starts_with("Kernel") || base == "reduce_kernel";
    let plumbing = [
        "at",
        "native",
        "int",
        "void",
        "gpu_kernel_impl",
        "gpu_kernel_impl_nocast",
        "ReduceOp",
        "float",
        "c10",
        "Half",
    ];
    let mut words = arguments.split(|c: char| !c.is_alphanumeric() && c != '_');
    let detail = words.find(|word| {
        word.starts_with(char::is_alphabetic) && !plumbing.contains(word) && !word.ends_with("naryFunctor")
    });
    let short = match detail.filter(|_| generic) {
        Some(detail) => format!("{base}<{detail}>"),
        None => base.to_owned(),
    };
    short.chars().filter(|c| !c.is_control()).take(LONGEST).collect()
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

/// Whether an operator's cost depends on inputs that are not tensors.
pub fn needs_values(name: &str) -> bool {
    ["conv", "attention", "upsample"].iter().any(|word| name.contains(word))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_generic_kernel_keeps_its_functor() {
        let name =
            "void at::native::vectorized_elementwise_kernel<8, at::native::CUDAFunctor_add<c10::Half>>(int)";
        assert_eq!(super::short_name(name), "vectorized_elementwise_kernel<CUDAFunctor_add>");
    }
}
