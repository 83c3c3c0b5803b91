//! What a device class and a claim say in their opaque configuration.

use serde_json::{Map, Value};

use super::BadClaim;

/// The names that may be given. Times are as `cotenant exec` reads them, and it judges them.
pub const NAMES: [&str; 6] = ["period", "deadline", "lead", "floor", "progressWindow", "priority"];

#[derive(Debug, Default)]
pub struct Parameters {
    pub period: Option<String>,
    pub deadline: Option<String>,
    pub lead: Option<String>,
    /// In percent.
    pub floor: Option<f64>,
    pub progress_window: Option<String>,
    pub priority: Option<i32>,
}

impl Parameters {
    /// A later layer's value replaces an earlier one's, and `null` takes it away.
    pub fn read<'a>(layers: impl Iterator<Item = &'a Value>) -> Result<Self, BadClaim> {
        let mut given = Map::new();
        for layer in layers {
            given.extend(layer.as_object().ok_or(BadClaim::NotAnObject)?.clone());
        }
        if let Some(name) = given.keys().find(|name| !NAMES.contains(&name.as_str())) {
            return Err(BadClaim::UnknownParameter(name.clone()));
        }
        let time = |name| {
            let read = |value: &Value| value.as_str().filter(|text| !text.contains('\0')).map(str::to_owned);
            field(&given, name, "a time with its unit, such as 33ms", read)
        };
        let percent = |value: &Value| {
            let number = value.as_f64().or_else(|| value.as_str()?.trim_end_matches('%').parse().ok());
            number.filter(|percent| (0.0..=100.0).contains(percent))
        };
        Ok(Self {
            period: time("period")?,
            deadline: time("deadline")?,
            lead: time("lead")?,
            floor: field(&given, "floor", "a percentage from 0 to 100", percent)?,
            progress_window: time("progressWindow")?,
            priority: field(&given, "priority", "a whole number of at most nine digits", |value| {
                value.as_i64()?.try_into().ok()
            })?,
        })
    }
}

fn field<T>(
    given: &Map<String, Value>,
    name: &'static str,
    expected: &'static str,
    read: impl Fn(&Value) -> Option<T>,
) -> Result<Option<T>, BadClaim> {
    let value = given.get(name).filter(|value| !value.is_null());
    value.map(|value| read(value).ok_or(BadClaim::Value { name, found: value.clone(), expected })).transpose()
}
