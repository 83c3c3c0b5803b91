//! RON to a tree that keeps every value's place.
//!
//! The `ron` crate stops at the first error and keeps no places, so the structure is parsed here and only
//! escapes in strings are left to it.

use crate::error::Flaw;
use crate::limits::MAX_NESTING;
use crate::source::Span;

/// A value as written.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Node {
    pub span: Span,
    pub shape: Shape,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Shape {
    /// A string.
    Text(String),
    /// Anything unquoted: a number, `true`, a variant without parentheses.
    Word(String),
    List(Vec<Node>),
    /// Parentheses, with or without a name before them.
    Group(Option<String>, Vec<Entry>),
}

/// An item between parentheses.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Entry {
    pub key: Option<(String, Span)>,
    pub value: Node,
}

impl Node {
    /// The value of a field of this group.
    pub fn field(&self, name: &str) -> Option<&Self> {
        let Shape::Group(_, entries) = &self.shape else { return None };
        entries.iter().find(|entry| entry.is(name)).map(|entry| &entry.value)
    }

    /// Whether this or any value within it has a field of that name that is not `None`.
    pub fn mentions(&self, name: &str) -> bool {
        let within = |entries: &[Entry]| entries.iter().any(|entry| entry.value.mentions(name));
        self.field(name).is_some_and(|value| value.spelling() != Some("None"))
            || matches!(&self.shape, Shape::Group(_, entries) if within(entries))
            || self.items().iter().any(|item| item.mentions(name))
    }

    /// The items of this list.
    pub fn items(&self) -> &[Self] {
        if let Shape::List(items) = &self.shape { items } else { &[] }
    }

    /// What this string or word spells.
    pub fn spelling(&self) -> Option<&str> {
        match &self.shape {
            Shape::Text(text) | Shape::Word(text) => Some(text),
            _ => None,
        }
    }
}

impl Entry {
    pub fn is(&self, name: &str) -> bool {
        self.key.as_ref().is_some_and(|(key, _)| key == name)
    }
}

/// Parses `text` from byte `start` on as one value; `source` is the text's number in its document.
pub(crate) fn parse(text: &str, start: usize, source: usize) -> Result<Node, Flaw> {
    let mut parser = Parser { text, at: start, source };
    parser.skip_attributes()?;
    if parser.rest().is_empty() {
        return Err(parser.flaw("there is no scenario here", "`cotenant init` writes one to start from"));
    }
    let node = parser.value(0)?;
    parser.eat(',')?;
    match parser.peek()? {
        None => Ok(node),
        Some(_) => Err(parser.flaw(
            "unexpected text after the end of the scenario",
            "all fields go inside one `Scenario( ... )`; look for a `)` too many above",
        )),
    }
}

struct Parser<'a> {
    text: &'a str,
    at: usize,
    source: usize,
}

impl<'a> Parser<'a> {
    fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    fn since(&self, start: usize) -> Span {
        Span { source: self.source, start, end: self.at }
    }

    /// A flaw at the next character.
    fn flaw(&self, message: impl Into<String>, remedy: impl Into<String>) -> Flaw {
        let end = self.at + self.rest().chars().next().map_or(0, char::len_utf8);
        Flaw::new(Span { source: self.source, start: self.at, end }, message, remedy)
    }

    /// The next character that is not blank or in a comment.
    fn peek(&mut self) -> Result<Option<char>, Flaw> {
        loop {
            let is_blank = |c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}' | '\u{1a}');
            self.at = self.text.len() - self.rest().trim_start_matches(is_blank).len();
            if self.rest().starts_with("//") {
                self.at += self.rest().find('\n').unwrap_or(self.rest().len());
            } else if self.rest().starts_with("/*") {
                self.skip_block_comment()?;
            } else {
                return Ok(self.rest().chars().next());
            }
        }
    }

    fn skip_block_comment(&mut self) -> Result<(), Flaw> {
        let (bytes, mut at, mut depth) = (self.text.as_bytes(), self.at + 2, 1usize);
        while depth > 0 {
            (at, depth) = match bytes.get(at..at + 2) {
                Some(b"/*") => (at + 2, depth + 1),
                Some(b"*/") => (at + 2, depth - 1),
                Some(_) => (at + 1, depth),
                None => return Err(self.flaw("this comment never ends", "end it with `*/`")),
            };
        }
        self.at = at;
        Ok(())
    }

    /// Skips `#![enable(..)]`: what RON's extensions allow is always allowed here.
    fn skip_attributes(&mut self) -> Result<(), Flaw> {
        while self.peek()?.is_some() && self.rest().starts_with("#![") {
            let end =
                self.rest().find(']').ok_or_else(|| self.flaw("this `#![` is never closed", "add `]`"))?;
            self.at += end + 1;
        }
        Ok(())
    }

    fn eat(&mut self, wanted: char) -> Result<bool, Flaw> {
        let found = self.peek()? == Some(wanted);
        self.at += usize::from(found);
        Ok(found)
    }

    fn value(&mut self, depth: usize) -> Result<Node, Flaw> {
        let next = self.peek()?;
        if depth > MAX_NESTING {
            let message = format!("values are nested deeper than the limit of {MAX_NESTING}");
            return Err(self.flaw(message, "remove the extra brackets"));
        }
        let start = self.at;
        let shape = match next {
            Some('"') => Shape::Text(self.string()?),
            Some('r') if self.rest()[1..].trim_start_matches('#').starts_with('"') => {
                Shape::Text(self.raw_string()?)
            }
            Some('[') => Shape::List(self.sequence(']', |parser| parser.value(depth + 1))?),
            Some('(') => self.group(None, depth)?,
            Some(c) if is_in_word(c) => self.word_or_group(depth)?,
            other => return Err(self.no_value(other)),
        };
        Ok(Node { span: self.since(start), shape })
    }

    fn word_or_group(&mut self, depth: usize) -> Result<Shape, Flaw> {
        let word = &self.rest()[..self.rest().find(|c| !is_in_word(c)).unwrap_or(self.rest().len())];
        self.at += word.len();
        let end = self.at;
        if word.starts_with(char::is_alphabetic) && self.peek()? == Some('(') {
            return self.group(Some(word), depth);
        }
        self.at = end;
        Ok(Shape::Word(word.to_owned()))
    }

    /// `Some(x)` reads as `x`, and `Timed((..))` as `Timed(..)`.
    fn group(&mut self, name: Option<&str>, depth: usize) -> Result<Shape, Flaw> {
        let mut entries = self.sequence(')', |parser| parser.entry(depth + 1))?;
        if let [Entry { key: None, value }] = &mut entries[..] {
            match &mut value.shape {
                shape if name == Some("Some") => {
                    return Ok(std::mem::replace(shape, Shape::List(Vec::new())));
                }
                Shape::Group(None, inner) if name.is_some() => entries = std::mem::take(inner),
                _ => {}
            }
        }
        Ok(Shape::Group(name.map(str::to_owned), entries))
    }

    fn entry(&mut self, depth: usize) -> Result<Entry, Flaw> {
        let first = self.value(depth)?;
        match (first.spelling(), self.peek()?) {
            (Some(key), Some(':')) => {
                self.at += 1;
                Ok(Entry { key: Some((key.to_owned(), first.span)), value: self.value(depth)? })
            }
            (Some(key), Some('=')) => {
                Err(self.flaw("a field takes `:`, not `=`", format!("write `{key}: ...`")))
            }
            _ => Ok(Entry { key: None, value: first }),
        }
    }

    /// Items with commas between them, from the opening bracket at hand to `close`.
    fn sequence<T>(
        &mut self,
        close: char,
        item: impl Fn(&mut Self) -> Result<T, Flaw>,
    ) -> Result<Vec<T>, Flaw> {
        let opening = self.at;
        self.at += 1;
        let (mut items, mut last) = (Vec::new(), opening..opening);
        let mut may_go_on = true;
        loop {
            match self.peek()? {
                Some(c) if c == close => {
                    self.at += 1;
                    return Ok(items);
                }
                None => {
                    self.at = opening;
                    return Err(self.flaw("this bracket is never closed", format!("add its `{close}`")));
                }
                Some(wrong @ (')' | ']')) => {
                    let line = self.text[..opening].matches('\n').count() + 1;
                    let remedy = format!("the bracket opened on line {line} must be closed first");
                    return Err(self.flaw(format!("expected `{close}`, found `{wrong}`"), remedy));
                }
                Some(c) if !may_go_on => return Err(self.no_comma(c, &self.text[last])),
                Some(_) => {
                    let start = self.at;
                    items.push(item(self)?);
                    last = start..self.at;
                    may_go_on = self.eat(',')?;
                }
            }
        }
    }

    fn string(&mut self) -> Result<String, Flaw> {
        let mut escaped = false;
        let closes = |c: char| {
            let closes = !escaped && matches!(c, '"' | '\n');
            escaped = !escaped && c == '\\';
            closes
        };
        let length = self.rest()[1..].find(closes).filter(|&at| self.rest()[1 + at..].starts_with('"'));
        let length = length.ok_or_else(|| self.flaw("this string never ends", "add the closing `\"`"))?;
        let literal = &self.rest()[..length + 2];
        if literal.contains('\u{fffd}') {
            return Err(self.flaw("this string is not valid UTF-8", "save the file as UTF-8"));
        }
        let text = match literal.contains('\\') {
            true => ron::from_str(literal).map_err(|error| {
                self.flaw(format!("bad escape in this string: {}", error.code), "write a backslash as `\\\\`")
            })?,
            false => literal[1..=length].to_owned(),
        };
        self.at += literal.len();
        Ok(text)
    }

    fn raw_string(&mut self) -> Result<String, Flaw> {
        let (opening, body) = self.rest().split_once('"').unwrap_or_default();
        let closing = format!("\"{}", &opening[1..]);
        let length = body
            .find(&closing)
            .ok_or_else(|| self.flaw("this string never ends", format!("add `{closing}`")))?;
        self.at += opening.len() + 1 + length + closing.len();
        Ok(body[..length].to_owned())
    }

    fn no_comma(&self, found: char, last: &str) -> Flaw {
        let value = last.rsplit(':').next().unwrap_or(last).trim();
        let same_line = !self.text[..self.at].trim_end_matches([' ', '\t']).ends_with('\n');
        let remedy = match found {
            '#' => "a comment starts with `//`".to_owned(),
            ';' => "put `,` in place of `;`".to_owned(),
            '{' => "write `( ... )` in place of `{ ... }`".to_owned(),
            c if c.is_alphabetic() && same_line && value.parse::<f64>().is_ok() => {
                "add a comma, or put a number with its unit in quotes, as in \"33 ms\"".to_owned()
            }
            _ if same_line && last.chars().all(is_in_word) => format!("write `{last}: ...`, or add a comma"),
            _ => "add a comma after the previous value".to_owned(),
        };
        self.flaw(format!("expected `,`, found {found:?}"), remedy)
    }

    fn no_value(&self, found: Option<char>) -> Flaw {
        let Some(found) = found else {
            return self.flaw("the text ends where a value should be", "is the file cut short?");
        };
        let remedy = match found {
            '{' => "scenarios are RON, not JSON: write `( field: value )` in place of `{ ... }`",
            '\'' | '\u{2018}'..='\u{201e}' | '«' | '`' => {
                "put text in straight double quotes, as in \"33ms\""
            }
            '#' => "a comment starts with `//`",
            ',' | ')' | ']' => "write a value before it, or remove the field or the extra comma",
            c if c.is_control() || c == '\u{fffd}' => {
                "a scenario is a text file in UTF-8; this looks like another kind"
            }
            _ => "a value is a number, a \"string\", a `Name(..)`, a `(..)` or a `[..]`",
        };
        self.flaw(format!("expected a value, found {found:?}"), remedy)
    }
}

fn is_in_word(c: char) -> bool {
    c.is_alphanumeric() || "_.+-%".contains(c)
}
