//! A JSON document read one value at a time through a window of bounded size.
//!
//! serde_json parses a slice several times as fast as a stream, and can lend strings from it.

use std::borrow::Cow;
use std::fmt;
use std::io::Read;

use cotenant_core::Bytes;
use serde::de::{Deserialize, Deserializer, Visitor};

use crate::ImportError;

const WINDOW: usize = 1 << 20;
/// No event or header field is near this size.
const LARGEST_VALUE: usize = 64 << 20;

/// What some profiler versions write for a figure that they could not work out.
const NOT_NUMBERS: [&str; 8] = ["Infinity", "inf", "NaN", "nan", "N/A", "-nan", "-inf", "-Infinity"];

pub struct Window<R> {
    source: R,
    bytes: Vec<u8>,
    position: usize,
    /// The bytes before the window.
    passed: u64,
    ended: bool,
}

/// Parses the value at the start of `bytes`, and tells its length.
pub fn parse<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> serde_json::Result<(T, usize)> {
    let mut values = serde_json::Deserializer::from_slice(bytes).into_iter();
    let value = values.next().unwrap_or_else(|| serde_json::from_slice(b""))?;
    Ok((value, values.byte_offset()))
}

impl<R: Read> Window<R> {
    pub fn new(source: R) -> Self {
        Self { source, bytes: Vec::new(), position: 0, passed: 0, ended: false }
    }

    pub fn offset(&self) -> u64 {
        self.passed + self.position as u64
    }

    /// The next byte that is not white space; nothing at the end of the file.
    pub fn peek(&mut self) -> Result<Option<u8>, ImportError> {
        loop {
            self.position = self.bytes.len() - self.bytes[self.position..].trim_ascii_start().len();
            match self.bytes.get(self.position) {
                None if !self.ended => self.refill()?,
                next => return Ok(next.copied()),
            }
        }
    }

    /// Passes over `byte` if it comes next. The file must go on.
    pub fn take(&mut self, byte: u8) -> Result<bool, ImportError> {
        let found = self.peek()?.ok_or(ImportError::CutShort)? == byte;
        self.position += usize::from(found);
        Ok(found)
    }

    pub fn expect(&mut self, byte: u8) -> Result<(), ImportError> {
        if self.take(byte)? {
            Ok(())
        } else {
            Err(self.damaged(0, format!("expected `{}`", char::from(byte))))
        }
    }

    /// Reading to the end also checks a gzip file's sum.
    pub fn end(&mut self) -> Result<(), ImportError> {
        self.peek()?.map_or(Ok(()), |_| Err(self.damaged(0, "more follows the end of the trace".into())))
    }

    /// Calls `item` for each member of the list or object that `close` ends. A comma may trail.
    pub fn each(
        &mut self,
        close: u8,
        mut item: impl FnMut(&mut Self) -> Result<(), ImportError>,
    ) -> Result<(), ImportError> {
        while !self.take(close)? {
            item(self)?;
            if !self.take(b',')? {
                return self.expect(close);
            }
        }
        Ok(())
    }

    /// Has `read` parse the next value with [`parse`], as often as it takes for the window to hold all of it.
    pub fn value<T>(
        &mut self,
        mut read: impl FnMut(&[u8]) -> serde_json::Result<(T, usize)>,
    ) -> Result<T, ImportError> {
        self.peek()?;
        loop {
            let rest = &self.bytes[self.position..];
            match read(rest) {
                // A number may go on past the window.
                Ok((_, length))
                    if !self.ended && length == rest.len() && rest[length - 1].is_ascii_digit() =>
                {
                    self.refill()?
                }
                Ok((value, length)) => {
                    self.position += length;
                    return Ok(value);
                }
                Err(error) if error.is_eof() && self.ended => return Err(ImportError::CutShort),
                Err(error) => {
                    let lines = rest.split(|&byte| byte == b'\n').take(error.line().saturating_sub(1));
                    let at = lines.map(|line| line.len() + 1).sum::<usize>() + error.column();
                    if error.is_eof() || (!self.ended && at + 16 > rest.len()) {
                        self.refill()?;
                    } else if !self.mend(at) {
                        let message = error.to_string();
                        return Err(
                            self.damaged(at, message.split(" at line ").next().unwrap_or_default().into())
                        );
                    }
                }
            }
        }
    }

    /// Overwrites a word from [`NOT_NUMBERS`] that the parser stopped in with an empty string.
    fn mend(&mut self, stopped: usize) -> bool {
        let rest = &mut self.bytes[self.position..];
        let words = (stopped.saturating_sub(3)..stopped.min(rest.len()))
            .flat_map(|at| NOT_NUMBERS.map(|word| (at, word)));
        let Some((at, word)) = words.into_iter().find(|(at, word)| rest[*at..].starts_with(word.as_bytes()))
        else {
            return false;
        };
        rest[at..at + word.len()].fill(b' ');
        rest[at..at + 2].fill(b'"');
        true
    }

    pub fn damaged(&self, ahead: usize, problem: String) -> ImportError {
        ImportError::Damaged { place: format!("byte {}", self.offset() + ahead as u64), problem }
    }

    fn refill(&mut self) -> Result<(), ImportError> {
        self.passed += self.position as u64;
        self.bytes.drain(..self.position);
        self.position = 0;
        if self.bytes.len() >= LARGEST_VALUE {
            return Err(
                self.damaged(0, format!("one value is past the limit of {}", Bytes(LARGEST_VALUE as u64)))
            );
        }
        let wanted = WINDOW.max(self.bytes.len());
        self.ended = self.source.by_ref().take(wanted as u64).read_to_end(&mut self.bytes)? < wanted;
        Ok(())
    }
}

/// A string's bytes as they are: profilers copy names that are not UTF-8 into their files.
#[derive(Default)]
pub struct Text<'a>(pub Cow<'a, [u8]>);

impl<'de> Deserialize<'de> for Text<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Lend;
        impl<'de> Visitor<'de> for Lend {
            type Value = Text<'de>;
            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a string")
            }
            fn visit_borrowed_bytes<E>(self, bytes: &'de [u8]) -> Result<Self::Value, E> {
                Ok(Text(bytes.into()))
            }
            fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Self::Value, E> {
                Ok(Text(bytes.to_vec().into()))
            }
        }
        deserializer.deserialize_bytes(Lend)
    }
}
