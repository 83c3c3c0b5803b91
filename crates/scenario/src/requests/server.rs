//! The text logs of web servers: nginx, Apache and their like, and Ollama.

use jiff::SignedDuration;

use super::error::{LogError, Place};
use super::log::{Log, Row};
use crate::table::{Moment, leading_date};
use crate::text::excerpt;

/// What starts a request's line in the log of Ollama, which is built on the Gin framework.
const GIN: &str = "[GIN] ";
/// Ollama's POST requests that run no model.
const ADMINISTRATION: [&str; 8] = ["show", "pull", "push", "create", "copy", "blobs", "me\"", "signout"];
const METHODS: [&str; 7] = ["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS"];

/// The requests in `text` as a table of one column, or nothing if it is no server's log.
pub fn parse(text: &str) -> Option<Result<Log, LogError>> {
    let lines = || (1..).map(Place::Line).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty());
    let (_, top) = lines().next()?;
    if top.contains([',', ';', '\t']) && !top.contains(|c: char| c.is_ascii_digit()) {
        // That is the header of a table, whose cells may quote any log.
        return None;
    }
    let is_gin = text.contains(GIN) && lines().any(|(_, line)| gin_fields(line).is_some());
    if !is_gin && !lines().find(|(_, line)| has_request(line)).is_some_and(|(_, line)| is_prose(line)) {
        return None;
    }
    let mut log = Log::new(vec!["time".to_owned()], Vec::new(), b',');
    let read = lines().try_for_each(|(place, line)| {
        let bad = |value, expected| LogError::Value { place, value: excerpt(value), expected };
        let line = match gin_fields(line) {
            Some([stamp, _, took, _, request]) if is_gin && runs_a_model(request) => {
                let parsed = took.trim().parse::<SignedDuration>();
                log.durations
                    .push(parsed.map_err(|_| bad(took.trim(), "a duration such as 1.5s"))?.as_nanos());
                stamp
            }
            _ if !is_gin && has_request(line) => line,
            _ => return Ok(()),
        };
        let (_, stamp, _) = split_at_stamp(line).ok_or_else(|| bad(line, "a date and a time of day"))?;
        log.rows.push(Row::new(place, vec![stamp].into()));
        Ok(())
    });
    let others = lines().count() - log.rows.len();
    let kind = if is_gin { "Ollama's log, each at its stamp less its duration" } else { "an access log" };
    let left_out = if is_gin { "that run no model" } else { "with no HTTP request" };
    log.origin = Some(if others == 0 { kind.into() } else { format!("{kind}; lines {left_out}: {others}") });
    Some(read.map(|()| log))
}

/// The stamp, status, duration, client and request of a line.
fn gin_fields(line: &str) -> Option<[&str; 5]> {
    line.split_once(GIN)?.1.splitn(5, '|').collect::<Vec<_>>().try_into().ok()
}

fn runs_a_model(request: &str) -> bool {
    let path = request.split_once("/api/").map_or("", |(_, path)| path);
    request.contains("POST") && !ADMINISTRATION.iter().any(|name| path.starts_with(name))
}

/// Whether a line has a method and then a path, as in `"POST /v1/chat HTTP/1.1"`.
fn has_request(line: &str) -> bool {
    let before_a_path = |method: &&str| {
        line.split(method).skip(1).any(|after| {
            [" /", " \"/", " http", " path=", " url=", " uri="].iter().any(|path| after.starts_with(path))
        })
    };
    METHODS.iter().any(before_a_path)
}

/// Whether a line's stamp stands among words, and not in a cell of its own.
fn is_prose(line: &str) -> bool {
    split_at_stamp(line).is_some_and(|(before, _, after)| {
        let after = after.trim_start_matches([']', '"']);
        !before.starts_with('{')
            && !before.contains(['\t', ';'])
            && after.starts_with(' ')
            && !after.trim_start().starts_with([',', ';', '|'])
    })
}

/// A line around its first date that has a time of day.
fn split_at_stamp(line: &str) -> Option<(&str, &str, &str)> {
    let mut starts = [0].into_iter().chain(line.match_indices([' ', '[', '=', '"']).map(|(at, _)| at + 1));
    // Trying the bracket first spares an access log's other words.
    let stamp_at = |start: usize| match leading_date(
        Some(&line[start..]).filter(|it| it.starts_with(char::is_alphanumeric))?,
    )? {
        (Moment::Dated { has_clock: true, .. }, after) => {
            Some((&line[..start], &line[start..line.len() - after.len()], after))
        }
        _ => None,
    };
    line.find('[').and_then(|bracket| stamp_at(bracket + 1)).or_else(|| starts.find_map(stamp_at))
}
