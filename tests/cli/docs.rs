//! The manual's pages: their links, and the listings that other tests try.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

use crate::support::{Sandbox, in_repository};

/// What the tests need of a Markdown file.
#[derive(Default)]
pub struct Page {
    /// Each fenced listing's language and text.
    pub listings: Vec<(String, String)>,
    links: Vec<String>,
    anchors: Vec<String>,
}

impl Page {
    pub fn read(path: &Path) -> Self {
        let (mut page, mut text) = (Self::default(), String::new());
        let mut language = String::new();
        for event in Parser::new_ext(&std::fs::read_to_string(path).unwrap(), Options::ENABLE_TABLES) {
            match event {
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    page.links.push(dest_url.into_string());
                }
                Event::Start(Tag::Heading { .. }) => text.clear(),
                Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(name))) => {
                    language = name.into_string();
                    text.clear();
                }
                Event::Text(words) | Event::Code(words) => text += &words,
                Event::End(TagEnd::Heading(_)) => page.anchors.push(anchor(&text)),
                Event::End(TagEnd::CodeBlock) => {
                    page.listings.push((std::mem::take(&mut language), text.clone()));
                }
                _ => {}
            }
        }
        page
    }

    pub fn listings_in(&self, language: &str) -> Vec<&str> {
        self.listings.iter().filter(|(it, _)| it == language).map(|(_, text)| text.as_str()).collect()
    }
}

/// The anchor that GitHub gives a heading.
fn anchor(heading: &str) -> String {
    heading
        .to_lowercase()
        .replace(' ', "-")
        .replace(|it: char| !it.is_alphanumeric() && !"-_".contains(it), "")
}

fn pages_under(path: &Path) -> Vec<PathBuf> {
    match path.read_dir() {
        Ok(entries) => entries.flat_map(|entry| pages_under(&entry.unwrap().path())).collect(),
        Err(_) if path.extension().is_some_and(|it| it == "md") => vec![path.canonicalize().unwrap()],
        Err(_) => Vec::new(),
    }
}

/// The links of these pages that lead nowhere, and the pages but the first that no other links to.
fn faults(paths: &[PathBuf]) -> Vec<String> {
    let pages: BTreeMap<_, _> = paths.iter().map(|path| (path, Page::read(path))).collect();
    let (mut faults, mut reached) = (Vec::new(), BTreeSet::new());
    for (&path, page) in &pages {
        for link in page.links.iter().filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.parent().unwrap().join(file) };
            let has_anchor = |target: &PathBuf| {
                anchor.is_empty()
                    || pages.get(target).is_some_and(|it| it.anchors.iter().any(|it| it == anchor))
            };
            match target.canonicalize().ok().filter(has_anchor) {
                Some(target) => reached.extend((target != *path).then_some(target)),
                None => faults.push(format!("{}: {link} leads nowhere", path.display())),
            }
        }
    }
    let orphans = paths[1..].iter().filter(|path| !reached.contains(*path));
    faults.extend(orphans.map(|path| format!("{}: no page links to it", path.display())));
    faults
}

#[test]
fn every_link_resolves_and_every_page_is_linked() {
    let roots = ["README.md", "CHANGELOG.md", "measure/README.md", "docs"];
    let faults = faults(&roots.map(|root| pages_under(&in_repository(root))).concat());
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn a_missing_file_a_missing_anchor_and_an_orphan_are_found() {
    let sandbox = Sandbox::new();
    sandbox.write("a.md", "[1](b.md#why-check) [2](b.md#how) [3](gone.md) [4](#none) `[5](code.md)`");
    sandbox.write("b.md", "# Why `check`?");
    sandbox.write("c.md", "# Alone\n[itself](#alone)");
    let faults = faults(&["a.md", "b.md", "c.md"].map(|name| sandbox.path(name).canonicalize().unwrap()));
    let faults: Vec<_> = faults.iter().map(|fault| fault.rsplit_once(": ").unwrap().1).collect();
    let nowhere = ["b.md#how leads nowhere", "gone.md leads nowhere", "#none leads nowhere"];
    assert_eq!(faults, [&nowhere[..], &["no page links to it"]].concat());
}
