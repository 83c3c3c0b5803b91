//! PyTorch profiler traces, in the Chrome trace format.

use std::fmt;
use std::io::Read;

use serde::de::{Deserialize, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::json::{Text, Window, parse};
use super::model::{Activity, Correlation, Device, Launch, Range, Shape, Span, Trace, Work};
use super::names;
use crate::ImportError;
use crate::table::{Decimal, Number};

pub fn read(source: impl Read) -> Result<Trace, ImportError> {
    let (mut window, mut trace) = (Window::new(source), Trace::default());
    let mut has_events = window.take(b'[')?;
    if has_events && !matches!(window.peek()?, Some(b'{' | b']') | None) {
        return Err(ImportError::UnknownFormat);
    } else if has_events {
        read_events(&mut window, &mut trace)?;
    } else {
        window.expect(b'{')?;
        window.each(b'}', |window| {
            let key: String = window.value(|bytes| parse(bytes))?;
            window.expect(b':')?;
            match key.as_str() {
                "traceEvents" => {
                    has_events = true;
                    window.expect(b'[')?;
                    read_events(window, &mut trace)
                }
                "deviceProperties" | "computeProperties" => {
                    add_devices(&window.value(|bytes| parse(bytes))?, &mut trace)
                }
                "roctracer_version" | "hip_runtime_version" | "hip_driver_version" => Err(ImportError::Amd),
                _ => window.value(|bytes| parse(bytes)).map(|IgnoredAny| ()),
            }
        })?;
    }
    if !has_events {
        return Err(ImportError::UnknownFormat);
    }
    window.end().map(|()| trace)
}

fn add_devices(list: &serde_json::Value, trace: &mut Trace) -> Result<(), ImportError> {
    for (position, properties) in list.as_array().into_iter().flatten().enumerate() {
        let number = |key: &str| properties[key].as_u64().and_then(|number| u32::try_from(number).ok());
        let name = properties["name"].as_str().filter(|name| !name.is_empty());
        if name
            .is_some_and(|name| ["AMD", "Radeon", "Instinct", "gfx"].iter().any(|word| name.contains(word)))
        {
            return Err(ImportError::Amd);
        }
        let sms = number("numSms").or(number("multiProcessorCount")).filter(|&sms| sms > 0);
        trace
            .devices
            .insert(number("id").unwrap_or(position as u32), Device { name: name.map(String::from), sms });
    }
    Ok(())
}

/// Many profilers write Chrome traces. Another's has events, but none in PyTorch's categories.
fn read_events(window: &mut Window<impl Read>, trace: &mut Trace) -> Result<(), ImportError> {
    let mut is_pytorch = None;
    window.each(b']', |window| {
        let offset = window.offset();
        let known = window.value(|bytes| {
            parse(bytes).map(|(event, length): (Event, _)| (event.add_to(trace, offset), length))
        })??;
        is_pytorch = is_pytorch.max(Some(known));
        Ok(())
    })?;
    if is_pytorch == Some(false) { Err(ImportError::UnknownFormat) } else { Ok(()) }
}

/// The fields that are used, from an event and its `args`. Figures stay text until the category says they matter.
#[derive(Default)]
struct Event<'a> {
    phase: Text<'a>,
    category: Text<'a>,
    name: Text<'a>,
    pid: &'a str,
    tid: &'a str,
    start: &'a str,
    duration: &'a str,
    device: &'a str,
    stream: &'a str,
    correlation: &'a str,
    external: &'a str,
    grid: &'a str,
    block: &'a str,
    registers: &'a str,
    shared_memory: &'a str,
    warps_per_sm: &'a str,
    bytes: &'a str,
    dimensions: &'a str,
    types: &'a str,
    values: &'a str,
    strides: &'a str,
}

impl Event<'_> {
    /// Tells whether the event is of a category that PyTorch writes.
    fn add_to(&self, trace: &mut Trace, offset: u64) -> Result<bool, ImportError> {
        if !matches!(&*self.phase.0, b"X" | b"") {
            return Ok(false);
        }
        let name = || String::from_utf8_lossy(&self.name.0);
        let correlation = Correlation { process: 0, id: identifier(self.correlation) };
        let work = match &*self.category.0 {
            b"kernel" | b"Kernel" => Work::Kernel { name: trace.texts.id(&*name()), shape: self.shape() },
            b"gpu_memcpy" | b"Memcpy" | b"gpu_memset" | b"Memset" => {
                Work::transfer(&name(), count(self.bytes))
            }
            b"cuda_runtime" | b"cuda_driver" | b"Runtime" if self.name.0.starts_with(b"hip") => {
                return Err(ImportError::Amd);
            }
            b"cuda_runtime" | b"cuda_driver" | b"Runtime" => {
                if let Some(span) = self.span() {
                    trace.add_call(&name(), span, correlation, identifier(self.tid));
                }
                return Ok(true);
            }
            category @ (b"cpu_op" | b"Operator" | b"user_annotation") => {
                self.add_host_span(trace, &name(), category == b"user_annotation");
                return Ok(true);
            }
            // ONNX Runtime's, whose `Kernel` events have other fields and include copies.
            b"Session" | b"Node" => return Err(ImportError::UnknownFormat),
            category => return Ok(category == b"Trace"),
        };
        let span = self.span().ok_or_else(|| ImportError::Damaged {
            place: format!("byte {offset}"),
            problem: "a GPU event needs a `ts`, and a `dur` of zero or more".into(),
        })?;
        let either = |own: &str, general| identifier(if own.is_empty() { general } else { own });
        let launch =
            Launch { work, gpu: either(self.device, self.pid), stream: either(self.stream, self.tid) };
        if let (Work::Kernel { shape, .. }, None) = (work, trace.devices.get(&launch.gpu)) {
            trace
                .devices
                .extend(self.sms(shape).map(|sms| (launch.gpu, Device { name: None, sms: Some(sms) })));
        }
        let launch = trace.launches.id(&launch);
        trace.activities.push(Activity { span, launch, correlation, external: identifier(self.external) });
        Ok(true)
    }

    fn add_host_span(&self, trace: &mut Trace, name: &str, annotation: bool) {
        // Before 2023 a program's own ranges had the operators' category.
        if annotation || !(name.contains("::") || name.contains("Backward")) {
            let name = trace.texts.id(name);
            trace.ranges.extend(self.span().map(|span| Range { span, name, process: 0 }));
        }
        if !annotation && !self.dimensions.is_empty() && names::may_launch(name) {
            let values = if names::needs_values(name) { self.values } else { "" };
            if let Some(span) = self.span() {
                let parts = [name, self.dimensions, self.types, values, self.strides];
                trace.add_operator(parts, span, identifier(self.tid), identifier(self.external));
            }
        }
    }

    fn span(&self) -> Option<Span> {
        let nanos = |micros: &str| Number::parse(micros.trim_matches('"'), Decimal::Point)?.times(1_000);
        Span::new(nanos(self.start)?, nanos(self.duration)?)
    }

    fn shape(&self) -> Shape {
        let small = |number: u64| u32::try_from(number).unwrap_or(u32::MAX);
        let product = |list: &str| {
            list.trim_matches(['[', ']', '"']).split(',').map(count).fold(1, u64::saturating_mul)
        };
        Shape {
            blocks: small(product(self.grid)),
            threads: small(product(self.block)),
            registers: small(count(self.registers)),
            shared_memory: small(count(self.shared_memory)),
            cluster: 0,
        }
    }

    /// Traces without device properties still divide a kernel's warps by the card's SMs.
    fn sms(&self, shape: Shape) -> Option<u32> {
        let per_sm = self.warps_per_sm.parse::<f64>().ok().filter(|&warps| warps >= 1.0)?;
        let sms = (f64::from(shape.blocks) * f64::from(shape.threads) / 32.0 / per_sm).round();
        (1.0..1024.0).contains(&sms).then_some(sms as u32)
    }
}

/// A whole number, written as one or not; zero if it is anything else.
fn count(text: &str) -> u64 {
    let text = text.trim().trim_matches('"');
    text.parse().unwrap_or_else(|_| text.parse::<f64>().map_or(0, |number| number as u64))
}

/// The low bits of the number in `7`, `"7"` or `"stream 7"`.
fn identifier(text: &str) -> u32 {
    let digits = text.bytes().take_while(|&byte| byte != b'.').filter(u8::is_ascii_digit);
    digits.fold(0, |sum: u32, digit| sum.wrapping_mul(10).wrapping_add(u32::from(digit - b'0')))
}

impl<'de> Deserialize<'de> for Event<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut event = Self::default();
        Fields { event: &mut event, in_args: false }.deserialize(deserializer)?;
        Ok(event)
    }
}

/// Fills an event from an object. A derived reader would refuse the keys that real traces repeat.
struct Fields<'e, 'de> {
    event: &'e mut Event<'de>,
    in_args: bool,
}

impl<'de> DeserializeSeed<'de> for Fields<'_, 'de> {
    type Value = ();
    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Fields<'_, 'de> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a trace event")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let event = self.event;
        while let Some(Text(key)) = map.next_key()? {
            let mut text = || map.next_value::<Option<Text>>().map(Option::unwrap_or_default);
            match (self.in_args, &*key) {
                (false, b"ph") => event.phase = text()?,
                (false, b"cat") => event.category = text()?,
                (false, b"name") => event.name = text()?,
                (false, b"args") => map.next_value_seed(Fields { event, in_args: true })?,
                (in_args, key) => match event.figure(in_args, key) {
                    Some(figure) => *figure = map.next_value::<&RawValue>()?.get(),
                    None => map.next_value().map(|IgnoredAny| ())?,
                },
            }
        }
        Ok(())
    }
}

impl<'a> Event<'a> {
    fn figure(&mut self, in_args: bool, key: &[u8]) -> Option<&mut &'a str> {
        Some(match (in_args, key) {
            (false, b"pid") => &mut self.pid,
            (false, b"tid") => &mut self.tid,
            (false, b"ts") => &mut self.start,
            (false, b"dur") => &mut self.duration,
            (true, b"device") => &mut self.device,
            (true, b"stream") => &mut self.stream,
            (true, b"correlation") => &mut self.correlation,
            (true, b"External id" | b"external id") => &mut self.external,
            (true, b"grid") => &mut self.grid,
            (true, b"block") => &mut self.block,
            (true, b"registers per thread") => &mut self.registers,
            (true, b"shared memory") => &mut self.shared_memory,
            (true, b"warps per SM") => &mut self.warps_per_sm,
            (true, b"bytes") => &mut self.bytes,
            (true, b"Input Dims" | b"Input dims") => &mut self.dimensions,
            (true, b"Input type") => &mut self.types,
            (true, b"Input Strides") => &mut self.strides,
            (true, b"Concrete Inputs") => &mut self.values,
            _ => return None,
        })
    }
}
