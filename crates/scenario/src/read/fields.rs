//! The fields of one group: each is asked for by name, and whatever is left over is an error.

use super::Reader;
use crate::error::suggest;
use crate::source::Span;
use crate::syntax::{Entry, Node, Shape};

pub(super) struct Fields<'r, 'n> {
    reader: &'r Reader<'r>,
    span: Span,
    entries: &'n [Entry],
    known: Vec<&'static str>,
    /// Required fields that are absent, each with an example of a value.
    missing: Vec<(&'static str, &'static str)>,
    unnamed_taken: usize,
}

impl Reader<'_> {
    /// The fields of `(..)`, which may have `name` before it.
    pub(super) fn record<'n>(&self, node: &'n Node, name: &str) -> Option<Fields<'_, 'n>> {
        match &node.shape {
            Shape::Group(Some(found), _) if !found.eq_ignore_ascii_case(name) => {
                self.mismatch(node, &format!("`{name}(..)`"), format!("write `{name}(`, or just `(`"))
            }
            Shape::Group(..) => Some(Fields::of(self, node)),
            _ => self.mismatch(node, &format!("`{name}(..)`"), "write its fields as `(field: value, ...)`"),
        }
    }

    /// Which of `names` the node is, and the fields that follow the name.
    pub(super) fn variant<'k, 'n>(
        &self,
        node: &'n Node,
        names: &[&'k str],
    ) -> Option<(&'k str, Fields<'_, 'n>)> {
        Some((self.variant_name(node, names)?, Fields::of(self, node)))
    }
}

impl<'r, 'n> Fields<'r, 'n> {
    fn of(reader: &'r Reader<'r>, node: &'n Node) -> Self {
        let entries = if let Shape::Group(_, entries) = &node.shape { &entries[..] } else { &[] };
        Self { reader, span: node.span, entries, known: Vec::new(), missing: Vec::new(), unnamed_taken: 0 }
    }

    /// An optional field; `None` written as its value leaves it out.
    pub fn node(&mut self, name: &'static str) -> Option<&'n Node> {
        self.known.push(name);
        let value = &self.entries.iter().find(|entry| entry.is(name))?.value;
        (!matches!(&value.shape, Shape::Word(word) if word == "None")).then_some(value)
    }

    /// Reads an optional field.
    pub fn get<T>(&mut self, name: &'static str, read: impl FnOnce(&'n Node) -> Option<T>) -> Option<T> {
        self.node(name).and_then(read)
    }

    /// Replaces the default in `slot` if the field is there.
    pub fn fill<T>(&mut self, name: &'static str, slot: &mut T, read: impl FnOnce(&'n Node) -> Option<T>) {
        if let Some(value) = self.get(name, read) {
            *slot = value;
        }
    }

    /// A required field; `example` shows a value in the message if it is absent.
    pub fn need(&mut self, name: &'static str, example: &'static str) -> Option<&'n Node> {
        let node = self.node(name);
        if node.is_none() {
            self.missing.push((name, example));
        }
        node
    }

    /// Lets required fields be absent after all.
    pub fn excuse(&mut self, names: &[&str]) {
        self.missing.retain(|(name, _)| !names.contains(name));
    }

    /// An optional field whose name may be left out, as in `Fifo(8)`.
    pub fn leading(&mut self, name: &'static str) -> Option<&'n Node> {
        let unnamed = self.entries.get(self.unnamed_taken).filter(|entry| entry.key.is_none());
        let named = self.node(name);
        // A setting names the field that it replaces; in a file, giving both is a mistake.
        if unnamed.is_some() && named.is_none_or(|named| named.span.is_in_setting()) {
            self.unnamed_taken += 1;
        }
        named.or(unnamed.map(|entry| &entry.value))
    }

    /// A required field whose name may be left out, as in `Every("33ms")`.
    pub fn need_leading(&mut self, name: &'static str, example: &'static str) -> Option<&'n Node> {
        let node = self.leading(name);
        if node.is_none() {
            self.missing.push((name, example));
        }
        node
    }

    /// Reports unknown, repeated and missing fields.
    pub fn finish(mut self) {
        let reader = self.reader;
        let mut seen = Vec::new();
        for entry in self.entries[self.unnamed_taken..].iter().take_while(|_| !reader.has_found_enough()) {
            match &entry.key {
                None if self.known.is_empty() => {
                    reader.report(entry.value.span, "this form takes no value", "remove it")
                }
                None => {
                    let remedy =
                        format!("write `field: value`; the fields are `{}`", self.known.join("`, `"));
                    reader.report(entry.value.span, "this value has no field name", remedy);
                }
                Some((key, span)) if !self.known.contains(&key.as_str()) => {
                    let remedy = suggest(key, &self.known);
                    // A misspelt field is one problem, not also a missing one.
                    self.missing.retain(|(name, _)| remedy != format!("did you mean `{name}`?"));
                    reader.report(*span, format!("unknown field `{key}`"), remedy);
                }
                Some((key, span)) if seen.contains(&key) => {
                    reader.report(*span, format!("the field `{key}` is given twice"), "remove one of them");
                }
                Some((key, _)) => seen.push(key),
            }
        }
        for (name, example) in self.missing {
            reader.report(
                self.span,
                format!("the field `{name}` is missing"),
                format!("add `{name}: {example}`"),
            );
        }
    }
}
