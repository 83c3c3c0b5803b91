//! A plan as text and as a page.

use std::fmt;

use cotenant_core::{GpuError, Wait};
use cotenant_report::wording::{columns, count, list, percent, wait};
use cotenant_report::{Emphasis, Page, Recorder, Results, Tally, Timeline, Verdict, printable};
use cotenant_scenario::Spec;
use rayon::prelude::*;

use super::answer::{Candidate, MOST_TENANTS, Plan, Share, Span, millis};
use crate::run::Run;

impl Plan {
    /// One page with the advice, the table and a run of each way. `scenario` is the recommended one's text.
    pub fn html(&self, scenario: Option<&str>) -> Result<String, GpuError> {
        let duration = |option: &Candidate| cotenant_core::Nanos((option.duration_s * 1e9).round() as u64);
        let runs: Vec<_> = self
            .options
            .par_iter()
            .map(|it| record(&Spec { duration: duration(it), ..it.spec.clone() }))
            .collect();
        let runs = runs.into_iter().collect::<Result<Vec<_>, _>>()?;
        let page = Page::new(self.caption(), Verdict::new(self.works, &self.advice));
        let chosen_column =
            self.options.iter().position(|it| Some(it.kind) == self.recommended).map(|it| it + 1);
        let mut heading = self.heading();
        let marked = chosen_column.map(|column| (column, format!("{} (recommended)", heading[column])));
        if let Some((column, label)) = &marked {
            heading[*column] = label;
        }
        let emphasis = Emphasis { chosen_column, ..Emphasis::default() };
        let page = page
            .table_with("The ways side by side", &heading, self.rows(), &emphasis)
            .warnings(self.warnings());
        let mut page = self.remarks().concat().iter().fold(page, |page, line| page.text(line));
        let named: Vec<_> =
            self.options.iter().zip(&runs).map(|(it, (results, _))| (it.kind.label(), results)).collect();
        page = page.latencies(&named).text(&self.one_run_remark());
        if let Some(text) = scenario {
            page = page.listing("The recommended scenario", text);
        }
        if let Some(commands) = &self.commands {
            let lines: Vec<_> = commands.lines().map(String::as_str).collect();
            page = page.listing("The commands", &lines.join("\n"));
            page = commands.not_enforced.iter().fold(page, |page, line| page.text(line));
        }
        let mut ways: Vec<_> = self.options.iter().zip(&runs).collect();
        ways.sort_by_key(|(it, _)| Some(it.kind) != self.recommended);
        for (option, (results, timeline)) in ways {
            let lead = if Some(option.kind) == self.recommended { "Recommended:" } else { "With" };
            page = page.run(
                &format!("{lead} {}", option.setup),
                &self.one_run_remark(),
                results,
                Some(timeline),
            );
        }
        Ok(page.to_html())
    }

    /// Why the figures of one run can differ from the table's.
    fn one_run_remark(&self) -> String {
        let tenants = self.options.iter().flat_map(|it| &it.tenants);
        let has_ranges =
            tenants.flat_map(|it| [it.p99_ms, it.progress_pct]).flatten().any(|it| it.low != it.high);
        let seeds =
            (self.seeds.len() > 1).then(|| format!("each figure's worst of {} seeds", self.seeds.len()));
        let ranges = has_ranges.then(|| "a range over the bandwidth that the work might use".to_owned());
        match list(&seeds.into_iter().chain(ranges).collect::<Vec<_>>(), 2).as_str() {
            "" => String::new(),
            table => format!(
                "These figures are from seed {} with the work as written. The table of the ways gives {table}, so it can differ.",
                self.seeds[0]
            ),
        }
    }

    fn caption(&self) -> String {
        let seeds = match self.seeds.len() {
            1 => "one seed".to_owned(),
            seeds => format!("the worst of {seeds} seeds"),
        };
        format!(
            "{}, {} s, {seeds}, {} simulated",
            self.device,
            self.duration_s,
            count(self.ways_tried as u64, "way")
        )
    }

    fn heading(&self) -> Vec<&'static str> {
        [""].into_iter().chain(self.options.iter().map(|it| it.kind.label())).collect()
    }

    fn rows(&self) -> Vec<Vec<String>> {
        let row = |title: String, cell: &dyn Fn(&Candidate) -> String| {
            [title].into_iter().chain(self.options.iter().map(cell)).collect::<Vec<_>>()
        };
        let whole = |span: Span<u64>| span.in_words(|it| it.to_string());
        let or_dash = |span: Option<Span<f64>>, show: fn(f64) -> String| {
            span.map_or("-".to_owned(), |it| it.in_words(show))
        };
        let pct = |it| percent(Some(it));
        let mut rows = vec![row("works".to_owned(), &|it| self.judgement(it).to_owned())];
        for (index, tenant) in self.options[0].tenants.iter().enumerate().take(MOST_TENANTS) {
            let mut add = |title: &str, cell: &dyn Fn(&Share) -> String| {
                rows.push(row(format!("{}: {title}", tenant.name), &|it| cell(&it.tenants[index])));
            };
            add("SMs", &|it| it.granted_sms.to_string());
            match tenant.deadline_ms {
                Some(_) => add("misses", &|it| whole(it.deadline_misses)),
                None => add("progress", &|it| or_dash(it.progress_pct, pct)),
            }
            for each in Wait::ALL {
                let deadline = tenant.deadline_ms.filter(|_| each == tenant.deadline_for);
                if deadline.is_some() || self.options[0].spec.tenants[index].llm.is_some() {
                    let deadline = deadline.map_or(String::new(), |it| format!(" (deadline {it})"));
                    add(&format!("p99 ms{}{deadline}", wait(each)), &|it| or_dash(it.p99_of(each), millis));
                }
            }
            if self.options.iter().any(|it| it.tenants[index].longest_vram_wait_ms.is_some()) {
                add("longest wait for VRAM, ms", &|it| or_dash(it.longest_vram_wait_ms, millis));
            }
            if let Some(floor) = tenant.floor_pct {
                add(&format!("worst window (floor {floor}%)"), &|it| {
                    or_dash(it.min_window_progress_pct, pct)
                });
            }
        }
        if self.options[0].tenants.len() > MOST_TENANTS {
            rows.push(row("misses of all tenants".to_owned(), &|it| whole(it.deadline_misses)));
        }
        rows.push(row("stranded SMs".to_owned(), &|it| it.stranded_sms.in_words(|sms| format!("{sms:.0}"))));
        rows.push(row("evictions".to_owned(), &|it| whole(it.evictions)));
        rows
    }

    fn judgement(&self, option: &Candidate) -> &'static str {
        match option {
            Candidate { works: false, .. } => "no",
            Candidate { works_at_any_bandwidth: false, .. } => "if bandwidth allows",
            Candidate { has_margin: false, .. } => "narrowly",
            _ if Some(option.kind) == self.recommended => "yes, best",
            _ => "yes",
        }
    }

    /// Paragraphs of lines for under the table.
    fn remarks(&self) -> [Vec<String>; 3] {
        let failures = self.options.iter().filter(|it| !it.works);
        let failures = failures.map(|it| format!("With {}, {}.", it.setup, list(&it.failures, 3)));
        let changes = self.changes.iter().skip(1).map(|change| format!("Or {}.", change.sentence()));
        let changes = changes.chain(self.finer_cut.iter().map(|it| it.gain.clone()));
        [changes.collect(), failures.collect(), self.notes.clone()]
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [changes, failures, notes] = self.remarks();
        for line in [&self.advice].into_iter().chain(&changes) {
            writeln!(f, "{}", printable(line))?;
        }
        writeln!(f, "\n{}\n{}", printable(&self.caption()), columns(&self.heading(), self.rows(), 1))?;
        for paragraph in [failures, notes].iter().filter(|it| !it.is_empty()) {
            writeln!(f)?;
            paragraph.iter().try_for_each(|line| writeln!(f, "{}", printable(line)))?;
        }
        let Some(commands) = &self.commands else { return Ok(()) };
        writeln!(f)?;
        commands.not_enforced.iter().try_for_each(|line| writeln!(f, "{}", printable(line)))?;
        writeln!(f, "On the card, start each of these, with a tenant's own command for PROGRAM:")?;
        commands.lines().try_for_each(|line| writeln!(f, "{line}"))
    }
}

fn record(spec: &Spec) -> Result<(Results, Timeline), GpuError> {
    let (run, mut gpu) = Run::simulated(spec)?;
    let mut observers = (Tally::new(run.header()), Recorder::new(run.header()));
    let ending = run.drive(&mut gpu, &mut observers)?;
    Ok((observers.0.finish(&ending), observers.1.finish(&ending)))
}
