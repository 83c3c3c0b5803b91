//! Plain values out of the tree. A reader that returns `None` has recorded why.

use std::fmt::Display;
use std::ops::RangeInclusive;

use cotenant_core::{Bytes, Nanos, Ratio};

use super::Reader;
use crate::error::suggest;
use crate::limits::MAX_NAME;
use crate::quantity::{QuantityError, parse_bytes, parse_nanos, parse_period};
use crate::syntax::{Node, Shape};

impl Reader<'_> {
    /// Records that `node` is not the `wanted` kind of value.
    pub fn mismatch<T>(&self, node: &Node, wanted: &str, remedy: impl Into<String>) -> Option<T> {
        let found = match &node.shape {
            Shape::Text(text) => format!("the string {text:?}"),
            Shape::Word(word) => format!("`{word}`"),
            Shape::List(_) => "a list".to_owned(),
            Shape::Group(name, _) => format!("`{}(..)`", name.as_deref().unwrap_or_default()),
        };
        self.refuse(node.span, format!("expected {wanted}, found {found}"), remedy)
    }

    /// A string. Settings come through a shell, so there the quotes may be left out.
    pub fn text<'n>(&self, node: &'n Node) -> Option<&'n str> {
        match &node.shape {
            Shape::Text(text) => Some(text),
            Shape::Word(word) if node.span.is_in_setting() => Some(word),
            Shape::Word(word) => self.mismatch(node, "a string", format!("put it in quotes: \"{word}\"")),
            _ => self.mismatch(node, "a string", "write it in double quotes"),
        }
    }

    pub fn name(&self, node: &Node) -> Option<String> {
        match self.text(node)? {
            name if name.trim().is_empty() => {
                self.refuse(node.span, "the name is empty", "give one, such as \"detector\"")
            }
            name if name.chars().count() > MAX_NAME => {
                self.refuse(node.span, "the name is too long", format!("the limit is {MAX_NAME} characters"))
            }
            name if name.contains(char::is_control) => {
                self.refuse(node.span, "the name holds a control character", "use printable characters only")
            }
            name => Some(name.to_owned()),
        }
    }

    pub fn time(&self, node: &Node) -> Option<Nanos> {
        self.quantity(node, parse_nanos, "a time, such as \"33ms\"")
    }

    /// A time above zero; `what` names it in the message.
    pub fn lasting(&self, node: &Node, what: &str) -> Option<Nanos> {
        self.above_zero(node, self.time(node)?, what)
    }

    /// The same, which may also be written as a rate.
    pub fn period(&self, node: &Node, what: &str) -> Option<Nanos> {
        let period = self.quantity(node, parse_period, "a time or a rate, such as \"33ms\" or \"30fps\"")?;
        self.above_zero(node, period, what)
    }

    fn above_zero(&self, node: &Node, time: Nanos, what: &str) -> Option<Nanos> {
        match time {
            Nanos::ZERO => {
                self.refuse(node.span, format!("{what} is zero"), "give a time above zero, such as \"33ms\"")
            }
            time => Some(time),
        }
    }

    pub fn size(&self, node: &Node) -> Option<Bytes> {
        self.quantity(node, parse_bytes, "a size, such as \"1.5GiB\"")
    }

    /// A size above zero; `what` names it in the message.
    pub fn some_size(&self, node: &Node, what: &str) -> Option<Bytes> {
        match self.size(node)? {
            Bytes::ZERO => {
                self.refuse(node.span, format!("{what} is zero"), "give a size above zero, such as \"64MiB\"")
            }
            size => Some(size),
        }
    }

    fn quantity<T>(
        &self,
        node: &Node,
        parse: fn(&str) -> Result<T, QuantityError>,
        wanted: &str,
    ) -> Option<T> {
        let Some(spelling) = node.spelling() else {
            return self.mismatch(node, wanted, "write a number and its unit in quotes");
        };
        match parse(spelling) {
            Ok(amount) if spelling == "0" => Some(amount),
            Ok(amount) => self.text(node).map(|_| amount),
            Err(error) => self.refuse(node.span, error.problem, error.remedy),
        }
    }

    pub fn flag(&self, node: &Node) -> Option<bool> {
        self.choice(node, &[("true", true), ("false", false)])
    }

    /// One of some variants that take no values.
    pub fn choice<T: Copy>(&self, node: &Node, choices: &[(&str, T)]) -> Option<T> {
        let names: Vec<&str> = choices.iter().map(|&(name, _)| name).collect();
        let (name, fields) = self.variant(node, &names)?;
        fields.finish();
        choices.iter().find(|(known, _)| *known == name).map(|&(_, value)| value)
    }

    /// The one of `names` that `node` is, whatever its case.
    pub fn variant_name<'k>(&self, node: &Node, names: &[&'k str]) -> Option<&'k str> {
        let known = |name: &str| names.iter().copied().find(|known| known.eq_ignore_ascii_case(name));
        let wanted = || format!("one of `{}`", names.join("`, `"));
        match &node.shape {
            Shape::Word(name) | Shape::Group(Some(name), _) => known(name)
                .or_else(|| self.refuse(node.span, format!("unknown value `{name}`"), suggest(name, names))),
            Shape::Text(text) => match known(text) {
                Some(name) => self.mismatch(node, &wanted(), format!("write `{name}` without quotes")),
                None => self.mismatch(
                    node,
                    &wanted(),
                    format!("write a form such as `{}`, without quotes", names[0]),
                ),
            },
            _ => {
                self.mismatch(node, &wanted(), format!("start it with a form's name, such as `{}`", names[0]))
            }
        }
    }

    pub fn list<'n>(&self, node: &'n Node) -> Option<&'n [Node]> {
        match &node.shape {
            Shape::List(items) => Some(items),
            _ => self.mismatch(node, "a list", "put the items between `[` and `]`"),
        }
    }

    /// Reads every item, so that all their problems are found.
    pub fn each<T>(&self, items: &[Node], read: impl FnMut(&Node) -> Option<T>) -> Option<Vec<T>> {
        let values: Vec<T> = items.iter().take_while(|_| !self.has_found_enough()).filter_map(read).collect();
        (values.len() == items.len()).then_some(values)
    }

    fn digits(&self, node: &Node) -> Option<String> {
        match &node.shape {
            Shape::Word(word) => Some(word.replace('_', "")),
            Shape::Text(_) => {
                self.mismatch(node, "a number", "write a plain number, without quotes or a unit")
            }
            _ => self.mismatch(node, "a number", "write a plain number"),
        }
    }

    pub fn whole<T>(&self, node: &Node, range: RangeInclusive<T>) -> Option<T>
    where
        T: TryFrom<i128> + PartialOrd + Display,
    {
        let digits = self.digits(node)?;
        let remedy = || format!("give a whole number from {} to {}", range.start(), range.end());
        let Some(number) = parse_whole(&digits) else {
            return self.mismatch(node, "a whole number", remedy());
        };
        let within = T::try_from(number).ok().filter(|number| range.contains(number));
        within.or_else(|| self.refuse(node.span, format!("{digits} is out of range"), remedy()))
    }

    pub fn number(&self, node: &Node, range: RangeInclusive<f64>) -> Option<f64> {
        let digits = self.digits(node)?;
        let short = |end: &f64| if *end < 1e7 { end.to_string() } else { format!("{end:e}") };
        let remedy =
            || format!("give a plain number from {} to {}", short(range.start()), short(range.end()));
        match digits.parse::<f64>().ok().or_else(|| parse_whole(&digits).map(|whole| whole as f64)) {
            Some(number) if range.contains(&number) => Some(number + 0.0),
            Some(number) if number.is_finite() => {
                self.refuse(node.span, format!("{digits} is out of range"), remedy())
            }
            Some(_) => self.refuse(node.span, format!("{digits} is not a finite number"), remedy()),
            None => self.mismatch(node, "a number", remedy()),
        }
    }

    pub fn percent(&self, node: &Node) -> Option<Ratio> {
        self.number(node, 0.0..=100.0).map(|percent| Ratio::from_f64(percent / 100.0))
    }

    pub fn factor(&self, node: &Node) -> Option<Ratio> {
        self.number(node, 1e-6..=1e6).map(Ratio::from_f64)
    }
}

/// Reads RON's integers, and floats such as `1e3` that are whole. Very large ones saturate.
fn parse_whole(digits: &str) -> Option<i128> {
    let radix = [("0x", 16), ("0o", 8), ("0b", 2)];
    match radix.iter().find_map(|&(prefix, radix)| Some((digits.strip_prefix(prefix)?, radix))) {
        Some((digits, radix)) => i128::from_str_radix(digits, radix).ok(),
        None => digits.parse().ok().or_else(|| {
            digits.parse::<f64>().ok().filter(|number| number.fract() == 0.0).map(|number| number as i128)
        }),
    }
}
