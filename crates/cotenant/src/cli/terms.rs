//! The flags by which a tenant asks for memory and time, under `exec` or in a container.

use std::time::Duration;

use cotenant_core::{Bytes, Nanos, Ratio};
use cotenant_live::{Ask, Eviction, Timing};
use cotenant_scenario::quantity::{parse_bytes, parse_nanos, parse_period};

#[derive(Debug, clap::Args)]
pub struct TermsArgs {
    /// A unique name for this tenant; with `serve --scenario`, the tenant of that name supplies missing options [default: PROGRAM-PID]
    #[arg(long)]
    name: Option<String>,
    /// Reserve this much VRAM and allow no more, as in `9GiB`; the program sees a card of that size [default: no limit]
    #[arg(long, value_name = "SIZE", value_parser = parse_bytes, allow_hyphen_values = true)]
    vram: Option<Bytes>,
    /// A higher priority is served first, and can take memory from a busy tenant of lower priority [default: 0]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    priority: Option<i32>,
    /// Exit 1 and say who holds the memory, unless there is room or it can be made now
    #[arg(long)]
    no_wait: bool,
    /// Exit 1 if it is not admitted in this time, as in `30s`
    #[arg(long, value_name = "TIME", value_parser = parse_nanos, conflicts_with = "no_wait")]
    timeout: Option<Nanos>,
    /// Wait for room without evicting anybody
    #[arg(long)]
    no_evict: bool,
    /// Let any tenant take its memory after this long without work, or `never` [default: 2s, or five swaps if that is longer]
    #[arg(long, value_name = "TIME", value_parser = parse_limit, help_heading = EVICTION)]
    yield_after: Option<Nanos>,
    /// The longest wait for memory that a busy tenant of equal priority holds, or `never` to take no turns [default: 30s]
    #[arg(long, value_name = "TIME", value_parser = parse_limit, help_heading = EVICTION)]
    max_wait: Option<Nanos>,
    /// Never evict it [default: swap out as much of its memory as is needed]
    #[arg(long, group = "method", help_heading = EVICTION)]
    pinned: bool,
    /// Evict it with SIGTERM, and SIGKILL ten seconds later
    #[arg(long, group = "method", help_heading = EVICTION)]
    terminate: bool,
    /// Evict it by having the driver pause it and move all its memory to the host
    #[arg(long, group = "method", help_heading = EVICTION)]
    suspend: bool,
    /// The program starts a job this often, as in `33ms` or `30fps`; this makes it foreground
    #[arg(long, value_name = "TIME", value_parser = parse_period, help_heading = TIME)]
    period: Option<Nanos>,
    /// Each job must end within this time; this makes it foreground [default: the period]
    #[arg(long, value_name = "TIME", value_parser = parse_period, help_heading = TIME)]
    deadline: Option<Nanos>,
    /// With --period, have background work end this long before each job [default: 1ms, or a 32nd of a period under 32ms]
    #[arg(long, value_name = "TIME", value_parser = parse_nanos, help_heading = TIME)]
    lead: Option<Nanos>,
    /// The floor: guarantee this share of its speed alone, even if that costs a foreground its deadline
    #[arg(long, visible_alias = "floor", value_name = "PERCENT", value_parser = parse_percent, allow_negative_numbers = true,
        conflicts_with_all = ["period", "deadline", "lead"], help_heading = TIME)]
    minimum_background_progress_pct: Option<Ratio>,
    /// The floor holds in every stretch of this length [default: 1s]
    #[arg(long, value_name = "TIME", value_parser = parse_nanos, help_heading = TIME)]
    progress_window: Option<Nanos>,
}

pub const EVICTION: &str = "How it is evicted";
pub const TIME: &str = "Its share of the card's time";

fn parse_limit(text: &str) -> Result<Nanos, String> {
    if text.trim().eq_ignore_ascii_case("never") {
        Ok(Nanos::MAX)
    } else {
        parse_nanos(text).map_err(|error| format!("{error}, or `never`"))
    }
}

fn parse_percent(text: &str) -> Result<Ratio, &'static str> {
    let percent = text.trim_end_matches('%').parse().ok().filter(|percent| (0.0..=100.0).contains(percent));
    percent.map(|percent: f64| Ratio::from_f64(percent / 100.0)).ok_or("expected a number from 0 to 100")
}

impl TermsArgs {
    /// For a tenant with a gate, which is called `usual_name` unless it is given one.
    pub fn ask(&self, usual_name: String) -> Ask {
        let methods = [
            (self.pinned, Eviction::Never),
            (self.terminate, Eviction::Terminate),
            (self.suspend, Eviction::Suspend),
        ];
        let timing = Timing {
            period: self.period,
            deadline: self.deadline,
            lead: self.lead,
            floor: self.minimum_background_progress_pct,
            window: self.progress_window,
        };
        Ask {
            name: self.name.clone().unwrap_or(usual_name),
            gpu: None,
            vram: self.vram,
            priority: self.priority,
            eviction: methods.into_iter().find_map(|(chosen, method)| chosen.then_some(method)),
            may_evict: self.no_evict.then_some(false),
            yield_after: self.yield_after,
            max_wait: self.max_wait,
            timing: Some(timing),
            sms: None,
        }
    }

    /// How long it waits for room, if it has said.
    pub fn patience(&self) -> Option<Duration> {
        self.timeout.or(self.no_wait.then_some(Nanos::ZERO)).map(|limit| Duration::from_nanos(limit.0))
    }
}
