//! The `serve` and `exec` lines that enforce a way, and what they cannot enforce.

use cotenant_core::{Config, Cut, Nanos, VramTerms};
use cotenant_report::wording::list;
use cotenant_scenario::quantity::{exact_bytes, exact_nanos, exact_period};
use cotenant_scenario::{Arrivals, Spec, TenantSpec};
use serde::Serialize;

use super::way::{Kind, Memory};

/// The least that `exec` takes.
const SHORTEST_WINDOW: Nanos = Nanos::millis(50);

/// Lines for a POSIX shell.
#[derive(Clone, Debug, Serialize)]
pub(super) struct Commands {
    pub serve: String,
    /// For each tenant. Each ends in `PROGRAM`, for the user to replace.
    pub exec: Vec<String>,
    /// A sentence for each part of the advice that the lines do not carry out.
    pub not_enforced: Vec<String>,
}

impl Commands {
    /// `spec` is the scenario that runs a way of that `kind`.
    pub fn new(spec: &Spec, kind: Kind, cut_would_gain: bool) -> Self {
        let shares_time = matches!(kind, Kind::Slices | Kind::Mps);
        // A daemon that evicts would also hold launches for any promise that it was told of.
        let observes = !(shares_time || spec.governed && Memory::is_short(spec));
        let mut serve = Line::new("serve");
        serve.flag("--mps", spec.mps).flag("--observe", observes);
        serve.option("--vram-budget", spec.vram_budget.map(exact_bytes));
        let sms = spec.partitioning().ok().filter(|_| spec.mps);
        let exec = |(index, tenant): (usize, &TenantSpec)| {
            let mut line = Line::new("exec");
            line.option("--name", Some(&tenant.name));
            if shares_time || observes {
                line.deadline(tenant);
            }
            if kind == Kind::Slices || observes {
                line.floor(tenant);
            }
            line.option("--sms", sms.as_ref().and_then(|cut| cut.of(index)).map(|it| it.sms.0));
            line.option("--priority", Some(tenant.priority).filter(|&it| it != 0));
            line.option("--vram", Some(tenant.vram.bytes).filter(|it| !it.is_zero()).map(exact_bytes));
            line.flag("--pinned", tenant.vram.pinned).flag("--no-evict", !tenant.vram.may_evict);
            let span = |span| if span == Nanos::MAX { "never".to_owned() } else { exact_nanos(span) };
            line.option("--yield-after", tenant.vram.yield_after.map(span));
            line.option(
                "--max-wait",
                Some(tenant.vram.max_wait).filter(|&it| it != VramTerms::usual_max_wait()).map(span),
            );
            line.0 + " -- PROGRAM"
        };
        Self {
            serve: serve.0,
            exec: spec.tenants.iter().enumerate().map(exec).collect(),
            not_enforced: not_enforced(spec, kind, cut_would_gain),
        }
    }

    pub fn lines(&self) -> impl Iterator<Item = &String> {
        [&self.serve].into_iter().chain(&self.exec)
    }
}

fn not_enforced(spec: &Spec, kind: Kind, cut_would_gain: bool) -> Vec<String> {
    let named = |test: &dyn Fn(&TenantSpec) -> bool| {
        let names: Vec<_> =
            spec.tenants.iter().filter(|it| test(it)).map(|it| format!("{:?}", it.name)).collect();
        (!names.is_empty()).then(|| list(&names, 4))
    };
    let has_company =
        |tenant: &TenantSpec| spec.tenants.iter().filter(|it| it.process == tenant.process).nth(1).is_some();
    let sentences = [
        (kind == Kind::Priority).then(|| {
            "`exec` cannot enforce stream priorities: the program must create its streams with them.".to_owned()
        }),
        (kind == Kind::Partition).then(|| {
            "`exec` cannot enforce a partition: the program must run each tenant in a green context of that size.".to_owned()
        }),
        named(&has_company).map(|names| {
            format!("`exec` cannot enforce anything within one process, such as that of {names}. If they are separate programs, give each a `process` and plan again.")
        }),
        named(&|it| kind == Kind::Slices && it.cut == Cut::Blocks).map(|names| {
            format!("`exec` cannot cut a kernel into blocks: {names} must launch kernels no longer than a slice.")
        }),
        named(&|it| it.llm.is_some() && it.deadline.is_some()).map(|names| {
            format!("`exec` sees no requests or tokens: it gives the deadline of {names} to each burst of launches.")
        }),
        cut_would_gain.then(|| "`exec` cannot cut a kernel: the finer cut needs a change to the program.".to_owned()),
        (kind == Kind::Slices && spec.slice != Config::SLICE)
            .then(|| format!("`serve` cannot set slices of {}: it uses its own length.", spec.slice)),
        named(&|it| kind == Kind::Mps && it.floor.is_some()).map(|names| {
            format!("Nothing enforces the floor of {names} but the SMs that it has. With --floor the daemon would guard it, by having all tenants take turns when it is in danger, which this plan does not predict.")
        }),
        named(&|it| kind == Kind::Slices && it.floor.is_some() && it.progress_window < SHORTEST_WINDOW)
            .map(|names| format!("`exec` cannot keep the floor of {names} in a window under {SHORTEST_WINDOW}.")),
    ];
    sentences.into_iter().flatten().collect()
}

struct Line(String);

impl Line {
    fn new(command: &str) -> Self {
        Self(format!("cotenant {command}"))
    }

    fn flag(&mut self, name: &str, is_set: bool) -> &mut Self {
        if is_set {
            self.0.extend([" ", name]);
        }
        self
    }

    fn option(&mut self, name: &str, value: Option<impl ToString>) -> &mut Self {
        if let Some(value) = value.map(|it| it.to_string()) {
            // Only a NUL cannot be quoted, and names are printable.
            let quoted = shlex::try_quote(&value).unwrap_or_default();
            self.0.extend([" ", name, if value.starts_with('-') { "=" } else { " " }, &quoted]);
        }
        self
    }

    fn deadline(&mut self, tenant: &TenantSpec) {
        // A period would make a background foreground.
        if let (Some(_), None, Arrivals::Every { period, .. }) =
            (tenant.deadline, &tenant.llm, &tenant.arrivals)
        {
            self.option("--period", Some(exact_period(*period)));
        }
        self.option("--deadline", tenant.deadline.map(exact_period));
    }

    fn floor(&mut self, tenant: &TenantSpec) {
        self.option("--minimum-background-progress-pct", tenant.floor.map(|it| it.0 as f64 / 1e4));
        let window = tenant.floor.map(|_| tenant.progress_window.max(SHORTEST_WINDOW));
        self.option("--progress-window", window.map(exact_nanos));
    }
}
