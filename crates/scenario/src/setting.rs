//! Changing one value of a scenario by its path, as in `vlm.work.pieces=90`.

use crate::error::{Flaw, suggest};
use crate::limits::MAX_NESTING;
use crate::source::Span;
use crate::syntax::{self, Entry, Node, Shape};

/// The scenario's own fields that have values inside them. Any other dotted path starts with a tenant.
const COMPOUND: &[&str] = &["timeouts", "faults", "tenants"];

/// Applies `PATH=VALUE`; `source` is the text's number in its document.
pub(crate) fn apply(root: &mut Node, text: &str, source: usize) -> Result<(), Flaw> {
    let up_to = |end| Span { source, start: 0, end };
    let Some(equals) = text.find('=') else {
        let remedy = "write PATH=VALUE, as in `slice=1ms` or `detector.deadline=20ms`";
        return Err(Flaw::new(up_to(text.len()), "the setting has no `=`", remedy));
    };
    let setting = Setting { value: value(text, equals + 1, source)?, span: up_to(equals) };
    let path = text[..equals].trim();
    if path.split('.').count() > MAX_NESTING {
        return Err(Flaw::new(setting.span, "the path is too long", "write it as in `vlm.work.pieces`"));
    }
    match path.split_once('.') {
        Some((first, _)) if !COMPOUND.contains(&first) => setting.put_in_field(root, "tenants", Some(path)),
        _ => setting.put(root, Some(path)),
    }
}

/// Shells eat quotes, so a value with no brackets or quotes is taken as it stands.
fn value(text: &str, start: usize, source: usize) -> Result<Node, Flaw> {
    let (written, span) = (text[start..].trim(), Span { source, start, end: text.len() });
    match written {
        "" => Err(Flaw::new(span, "the setting has no value", "give one after `=`; `None` removes a field")),
        _ if written.contains(['(', '[', '"']) => syntax::parse(text, start, source),
        _ => Ok(Node { span, shape: Shape::Word(written.to_owned()) }),
    }
}

struct Setting {
    value: Node,
    /// The place of the path.
    span: Span,
}

impl Setting {
    fn put(&self, node: &mut Node, path: Option<&str>) -> Result<(), Flaw> {
        let Some(path) = path else {
            *node = self.value.clone();
            return Ok(());
        };
        let (first, rest) = split(path);
        match &mut node.shape {
            Shape::List(items) => self.put_in_list(items, path),
            Shape::Group(_, entries) => match &mut entries[..] {
                // `work.0.blocks` reaches into `Kernels([..])`, as `work.blocks` does if there is one kernel.
                [Entry { value: list @ Node { shape: Shape::List(_), .. }, key: None }] => {
                    let sole = list.items().len() == 1 && first != "*" && first.parse::<usize>().is_err();
                    self.put(list, Some(&if sole { format!("0.{path}") } else { path.to_owned() }))
                }
                _ => self.put_in_field(node, first, rest),
            },
            Shape::Word(_) | Shape::Text(_) => self.put_in_field(node, first, rest),
        }
    }

    fn put_in_field(&self, node: &mut Node, field: &str, rest: Option<&str>) -> Result<(), Flaw> {
        if let Shape::Word(name) = &node.shape
            && name.starts_with(char::is_alphabetic)
        {
            node.shape = Shape::Group(Some(name.clone()).filter(|name| name != "None"), Vec::new());
        }
        let Shape::Group(_, entries) = &mut node.shape else {
            let message = format!("the value before `{field}` has no fields");
            return Err(Flaw::new(self.span, message, format!("end the path before `{field}`")));
        };
        let position = entries.iter().position(|entry| entry.is(field)).unwrap_or_else(|| {
            let value = Node { span: self.span, shape: Shape::Group(None, Vec::new()) };
            entries.push(Entry { key: Some((field.to_owned(), self.span)), value });
            entries.len() - 1
        });
        self.put(&mut entries[position].value, rest)
    }

    /// An item is picked by its name, which may hold dots, or by its position from zero; `*` picks all.
    fn put_in_list(&self, items: &mut [Node], path: &str) -> Result<(), Flaw> {
        fn name(item: &Node) -> Option<&str> {
            item.field("name")?.spelling()
        }
        let after_name =
            |(position, item)| Some((position, path.strip_prefix(name(item)?)?.strip_prefix('.')?));
        if let Some((position, rest)) =
            items.iter().enumerate().filter_map(after_name).min_by_key(|(_, rest)| rest.len())
        {
            return self.put(&mut items[position], Some(rest));
        }
        let (first, rest) = split(path);
        if first == "*" {
            return items.iter_mut().try_for_each(|item| self.put(item, rest));
        }
        if let Some(item) = first.parse().ok().and_then(|position: usize| items.get_mut(position)) {
            return self.put(item, rest);
        }
        Err(match &items.iter().filter_map(name).collect::<Vec<_>>()[..] {
            [] => {
                let remedy = format!("there are {} items, counted from 0; `*` picks all", items.len());
                Flaw::new(self.span, format!("the list has no item `{first}`"), remedy)
            }
            names => Flaw::new(self.span, format!("no tenant is named `{first}`"), suggest(first, names)),
        })
    }
}

fn split(path: &str) -> (&str, Option<&str>) {
    path.split_once('.').map_or((path, None), |(first, rest)| (first, Some(rest)))
}
