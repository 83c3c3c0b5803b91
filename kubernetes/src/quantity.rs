//! Kubernetes quantities, such as `8Gi`, `1500M` and `2e3`, as whole numbers.

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const DECIMAL: [&str; 7] = ["", "k", "M", "G", "T", "P", "E"];

/// Reads a quantity as the API server stores it. Gives nothing for a fraction, a negative number or an overflow.
pub fn read(quantity: &Quantity) -> Option<u64> {
    let text = &quantity.0;
    let (digits, suffix) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let power_in = |suffixes: &[&str]| suffixes.iter().position(|&it| it == suffix).map(|at| at as u32);
    let factor = match (power_in(&BINARY), power_in(&DECIMAL)) {
        (Some(power), _) => 1024_u64.pow(power + 1),
        (_, Some(power)) => 1000_u64.pow(power),
        _ => 10_u64.checked_pow(suffix.strip_prefix(['e', 'E'])?.parse().ok()?)?,
    };
    digits.parse::<u64>().ok()?.checked_mul(factor)
}

/// A size in the form that the API server would rewrite it to, so that what was stored compares equal.
pub fn mib(mut count: u64) -> Quantity {
    let mut unit = 1;
    while count >= 1024 && count.is_multiple_of(1024) && unit + 1 < BINARY.len() {
        (count, unit) = (count / 1024, unit + 1);
    }
    Quantity(format!("{count}{}", BINARY[unit]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_stored_form_is_read_exactly() {
        let read = |text: &str| read(&Quantity(text.into()));
        assert_eq!(read("0"), Some(0));
        assert_eq!(read("8Gi"), Some(8 << 30));
        assert_eq!(read("1500M"), Some(1_500_000_000));
        assert_eq!(read("2e3"), Some(2000));
        assert_eq!(read("2E"), Some(2_000_000_000_000_000_000));
        for other in ["", "Gi", "500m", "1e-3", "1.5Gi", "-1", "16Ei", "1e30", "8GiB"] {
            assert_eq!(read(other), None, "{other}");
        }
    }

    #[test]
    fn sizes_are_written_in_their_largest_whole_unit() {
        assert_eq!([1, 1536, 10240, 1 << 20].map(|count| mib(count).0), ["1Mi", "1536Mi", "10Gi", "1Ti"]);
    }
}
