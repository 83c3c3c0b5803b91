//! Prometheus metrics over HTTP. The server is one more client of `status`, so a scraper cannot hold up the daemon.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use oxhttp::Server;
use oxhttp::model::header::{CONNECTION, CONTENT_TYPE};
use oxhttp::model::{Body, Method, Request, Response, StatusCode};
use prometheus_client::encoding::prometheus_text;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use crate::client;
use crate::status::{Figures, GateStatus, MemoryStatus, Status, TenantStatus};
use crate::system::socket::SocketPath;

const CONNECTIONS: usize = 16;
const TIMEOUT: Duration = Duration::from_secs(2);

type Labels = Vec<(&'static str, String)>;

/// Returns the address, with the port that was chosen if it had none.
pub fn serve(address: SocketAddr, socket: SocketPath) -> io::Result<SocketAddr> {
    // The server does not tell which port it has.
    let address = TcpListener::bind(address)?.local_addr()?;
    let server = Server::new(move |request| answer(request, &socket)).bind(address);
    server.with_global_timeout(TIMEOUT).with_max_concurrent_connections(CONNECTIONS).spawn().map(|_| address)
}

fn answer(request: &Request<Body>, socket: &SocketPath) -> Response<Body> {
    let is_scrape = request.method() == Method::GET && request.uri().path() == "/metrics";
    let (code, text) = match is_scrape.then(|| client::status(Some(socket.path()))) {
        Some(Ok(status)) => (StatusCode::OK, render(&status)),
        Some(Err(_)) => (StatusCode::SERVICE_UNAVAILABLE, "the daemon does not answer\n".into()),
        None => (StatusCode::NOT_FOUND, "only GET /metrics is served\n".into()),
    };
    let head = Response::builder().status(code).header(CONTENT_TYPE, prometheus_text::CONTENT_TYPE);
    head.header(CONNECTION, "close").body(text.into()).expect("the headers are valid")
}

fn render(status: &Status) -> String {
    let mut registry = Registry::with_prefix("cotenant");
    let mut family = |name: &str, help: &str, samples: Vec<(Labels, u64)>| {
        if let Some(name) = name.strip_suffix("_total") {
            let family = Family::<Labels, Counter>::default();
            samples.iter().for_each(|(labels, value)| _ = family.get_or_create(labels).inc_by(*value));
            registry.register(name, help, family);
        } else {
            let family = Family::<Labels, Gauge<u64, AtomicU64>>::default();
            samples.iter().for_each(|(labels, value)| _ = family.get_or_create(labels).set(*value));
            registry.register(name, help, family);
        }
    };
    let bytes = |mib: u64| mib.saturating_mul(1 << 20).min(i64::MAX as u64);
    let one = |value| vec![(Labels::new(), value)];
    // One card needs no label.
    let gpu = |index: Option<u32>| index.filter(|_| status.cards.len() > 1).map(|it| ("gpu", it.to_string()));
    let cards: Vec<_> = match &status.cards[..] {
        [] | [_] => vec![(Labels::new(), status.clone())],
        cards => cards.iter().map(|it| (Vec::from_iter(gpu(Some(it.index))), status.of_card(it))).collect(),
    };
    let by_card = |value: &dyn Fn(&Status) -> u64| {
        cards.iter().map(|(labels, it)| (labels.clone(), value(it))).collect()
    };
    let labels =
        |it: &TenantStatus| Labels::from_iter([("tenant", it.name.clone())].into_iter().chain(gpu(it.gpu)));
    let each = |value: &dyn Fn(&TenantStatus) -> Option<u64>| {
        status.tenants.iter().filter_map(|it| Some((labels(it), value(it)?))).collect()
    };
    let state = |it: &TenantStatus| ([labels(it), vec![("state", it.state.clone())]].concat(), 1);
    family("budget_bytes", "What charges may add up to", by_card(&|it| bytes(it.budget_mib)));
    family("used_bytes", "What tenants are charged", by_card(&|it| bytes(it.used_mib)));
    family(
        "free_bytes",
        "What a new tenant could have without an eviction",
        by_card(&|it| bytes(it.free_mib)),
    );
    family(
        "outsiders_bytes",
        "What programs that are not tenants hold",
        by_card(&|it| bytes(it.outsiders_mib)),
    );
    family(
        "per_process_figures",
        "Whether the driver tells what each process holds",
        by_card(&|it| (it.figures == Figures::PerProcess).into()),
    );
    family("evictions_total", "Evictions", by_card(&|it| it.evictions));
    family("refusals_total", "Tenants turned away", by_card(&|it| it.refusals));
    family("tenant_state", "Where a tenant stands", status.tenants.iter().map(state).collect());
    family("tenant_requested_bytes", "What a tenant asks for", each(&|it| Some(bytes(it.requested_mib))));
    family(
        "tenant_reserved_bytes",
        "What is set aside for a tenant",
        each(&|it| Some(bytes(it.reserved_mib))),
    );
    family("tenant_observed_bytes", "What a tenant was seen to hold", each(&|it| it.observed_mib.map(bytes)));
    family("tenant_leases", "Leases that a tenant holds", each(&|it| Some(it.leases as u64)));
    family("tenant_evictions_total", "Evictions of a tenant", each(&|it| Some(it.evictions)));
    family("host_budget_bytes", "The host memory that swaps may take", one(bytes(status.host_budget_mib)));
    family("host_used_bytes", "The host memory that swaps have taken", one(bytes(status.host_used_mib)));
    let memory = |value: &dyn Fn(&MemoryStatus) -> u64| each(&|it| it.memory.as_ref().map(value));
    let millis = |seconds: f64| (seconds * 1e3) as u64;
    family("tenant_on_card_bytes", "What a tenant has on the card", memory(&|it| bytes(it.on_card_mib)));
    family(
        "tenant_on_host_bytes",
        "What it has had to move to the host",
        memory(&|it| bytes(it.on_host_mib)),
    );
    family(
        "tenant_idle_seconds",
        "How long it has had no work",
        memory(&|it| it.idle_s.unwrap_or(0.0) as u64),
    );
    family("tenant_swaps_total", "Swaps of a tenant", memory(&|it| it.swaps));
    family("tenant_waits_total", "Its waits for memory", memory(&|it| it.waits));
    family("tenant_waited_milliseconds_total", "The time that those took", memory(&|it| millis(it.waited_s)));
    let gates = |value: fn(&GateStatus) -> Option<u64>| each(&|it| value(it.gate.as_ref()?));
    family("tenant_launches_total", "Launches through a tenant's gates", gates(|gate| Some(gate.launches)));
    family("tenant_held_launches_total", "Launches that had to wait", gates(|gate| Some(gate.held)));
    family("tenant_jobs_total", "A foreground tenant's jobs", gates(|gate| gate.jobs));
    family("tenant_deadline_misses_total", "Jobs that were late", gates(|gate| gate.deadline_misses));
    family("tenant_alerts", "Causes that break a promise of time", each(&|it| Some(it.alerts.len() as u64)));
    let mut text = String::new();
    prometheus_text::encode(&mut text, &registry).expect("a string takes any text");
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_leave_its_label() {
        let tenant = TenantStatus { name: "a\"} 1\\".into(), reserved_mib: 2, ..TenantStatus::default() };
        let text = render(&Status { tenants: vec![tenant], ..Status::default() });
        assert!(text.contains(r#"cotenant_tenant_reserved_bytes{tenant="a\"} 1\\"} 2097152"#), "{text}");
        assert!(
            text.contains("# TYPE cotenant_evictions_total counter\ncotenant_evictions_total 0\n"),
            "{text}"
        );
        assert!(!text.contains("observed_bytes{"), "an unknown figure has no sample");
    }
}
