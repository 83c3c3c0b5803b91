//! What is wrong with a scenario: where, and what to write instead.

use std::fmt;

use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet};

use crate::source::{Source, Span};

/// Problems past this many are not shown, and lists are not searched for more.
pub(crate) const MOST_SHOWN: usize = 20;
/// Longer lines get no snippet.
const LONGEST_LINE: usize = 2000;
/// Messages quote the user's text, which can be of any length.
const LONGEST_MESSAGE: usize = 1000;

/// Everything found wrong with a scenario. It displays as a compiler's errors do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ScenarioError {
    problems: Vec<Problem>,
    more: bool,
}

/// One thing wrong with a scenario.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Problem {
    /// The file, or the setting, that holds it.
    pub file: String,
    /// Its line and column, both from one; absent if the file could not be read.
    pub place: Option<(usize, usize)>,
    /// What is wrong.
    pub message: String,
    /// What would do instead; may be empty if the message says so.
    pub remedy: String,
    line: String,
    marked: std::ops::Range<usize>,
}

/// A problem whose place is not yet turned into a line and a column.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Flaw {
    pub span: Span,
    pub message: String,
    pub remedy: String,
}

impl Flaw {
    pub fn new(span: Span, message: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { span, message: message.into(), remedy: remedy.into() }
    }

    fn locate(self, source: &Source) -> Problem {
        let (text, Span { start, end, .. }) = (&source.text, self.span);
        let line_start = text[..start].rfind('\n').map_or(0, |at| at + 1);
        let line_end = text[start..].find('\n').map_or(text.len(), |at| start + at);
        let line_number = text[..line_start].matches('\n').count() + 1;
        let line = &text[line_start..line_end];
        Problem {
            file: source.name.clone(),
            place: Some((line_number, text[line_start..start].chars().count() + 1)),
            message: printable(&self.message),
            remedy: printable(&self.remedy),
            line: if line.len() <= LONGEST_LINE { line.to_owned() } else { String::new() },
            marked: start - line_start..end.min(line_end) - line_start,
        }
    }
}

impl ScenarioError {
    /// The problems in order of place, up to the first twenty.
    pub fn problems(&self) -> &[Problem] {
        &self.problems
    }

    pub(crate) fn located(mut flaws: Vec<Flaw>, sources: &[impl AsRef<Source>]) -> Self {
        flaws.sort_by_key(|flaw| flaw.span);
        flaws.dedup();
        let more = flaws.len() > MOST_SHOWN;
        let locate = |flaw: Flaw| {
            let source = sources[flaw.span.source].as_ref();
            flaw.locate(source)
        };
        Self { problems: flaws.into_iter().take(MOST_SHOWN).map(locate).collect(), more }
    }

    pub(crate) fn unreadable(file: &str, cause: &std::io::Error) -> Self {
        let problem = Problem {
            file: file.to_owned(),
            place: None,
            message: printable(&format!("cannot read {file}: {cause}")),
            remedy: "name a scenario file; `cotenant init` writes one to start from".to_owned(),
            line: String::new(),
            marked: 0..0,
        };
        Self { problems: vec![problem], more: false }
    }
}

impl Problem {
    fn report<'a>(&'a self, file: &'a str) -> Group<'a> {
        let mut group = Group::with_title(Level::ERROR.primary_title(&self.message));
        match self.place {
            Some((line, column)) if self.line.is_empty() => {
                group = group.element(Origin::path(file).line(line).char_column(column));
            }
            Some((line, _)) => {
                let mark = AnnotationKind::Primary.span(self.marked.clone());
                group =
                    group.element(Snippet::source(&self.line).path(file).line_start(line).annotation(mark));
            }
            None => {}
        }
        if self.remedy.is_empty() { group } else { group.element(Level::HELP.message(&self.remedy)) }
    }
}

impl fmt::Display for ScenarioError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let render = |problem: &Problem| {
            let report = Renderer::plain().render(&[problem.report(&printable(&problem.file))]);
            report.replace(|c: char| c.is_control() && c != '\n', "\u{fffd}")
        };
        f.write_str(&self.problems.iter().map(render).collect::<Vec<_>>().join("\n\n"))?;
        if self.more { write!(f, "\n\nand more, past these {MOST_SHOWN}") } else { Ok(()) }
    }
}

impl std::error::Error for ScenarioError {}

/// `text` cut to a readable length, with nothing that a terminal would obey.
fn printable(text: &str) -> String {
    let harmless = |c: char| if c.is_control() && c != '\n' { '\u{fffd}' } else { c };
    let mut shown: String = text.chars().take(LONGEST_MESSAGE).map(harmless).collect();
    if text.chars().nth(LONGEST_MESSAGE).is_some() {
        shown.push_str("...");
    }
    shown
}

/// A remedy for a name that is none of `known`: the nearest if one is near, or else all of them.
pub fn suggest(name: &str, known: &[&str]) -> String {
    const MOST_LISTED: usize = 24;
    let start = |name: &str| name.chars().take(40).collect::<String>().to_lowercase();
    let name = start(name);
    let likeness = |known: &str| {
        let known = start(known);
        let part = name.len().min(known.len()) >= 3 && (known.contains(&name) || name.contains(&known));
        let likeness = strsim::normalized_damerau_levenshtein(&name, &known);
        if part { 0.7 + 0.3 * likeness } else { likeness }
    };
    match known.iter().rev().map(|known| (likeness(known), known)).max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((likeness, nearest)) if likeness >= 0.6 => format!("did you mean `{nearest}`?"),
        Some(_) => format!("use one of `{}`", known[..known.len().min(MOST_LISTED)].join("`, `")),
        None => "remove it".to_owned(),
    }
}
