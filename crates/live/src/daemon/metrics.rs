//! Prometheus metrics over HTTP. The server is one more client of `status`, so a scraper cannot hold up the daemon.

use std::fmt::Write as _;
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::errands::spawn;
use crate::error::Doing;
use crate::system::socket::Place;
use crate::{Error, Figures, GateStatus, Status, TenantStatus, client};

const THREADS: usize = 4;
const PATIENCE: Duration = Duration::from_secs(2);
const MAX_HEAD: usize = 8192;

pub fn bind(address: SocketAddr) -> Result<TcpListener, Error> {
    TcpListener::bind(address)
        .map_err(|error| Error::Invalid(format!("cannot serve metrics on {address}: {error}")))
}

pub fn serve(listener: TcpListener, place: Place) -> Result<SocketAddr, Error> {
    let address = listener.local_addr().doing("find the metrics address")?;
    let shared = Arc::new((listener, place));
    for _ in 0..THREADS {
        let shared = shared.clone();
        spawn("metrics", move || {
            loop {
                match shared.0.accept() {
                    // A scraper that goes away is its own concern.
                    Ok((stream, _)) => drop(answer(stream, &shared.1)),
                    Err(_) => std::thread::sleep(Duration::from_millis(100)),
                }
            }
        })?;
    }
    Ok(address)
}

fn answer(mut stream: TcpStream, place: &Place) -> io::Result<()> {
    let deadline = Instant::now() + PATIENCE;
    let (mut head, mut length) = ([0; MAX_HEAD], 0);
    while !head[..length].windows(3).any(|end| end == b"\n\r\n" || end.ends_with(b"\n\n")) {
        // A time-out of zero is an error, which ends a request that has taken too long.
        stream.set_read_timeout(Some(deadline.saturating_duration_since(Instant::now())))?;
        match stream.read(&mut head[length..])? {
            0 => return Ok(()),
            count => length += count,
        }
    }
    let (code, body) = if head.starts_with(b"GET /metrics ") || head.starts_with(b"GET /metrics?") {
        match client::status_at(place) {
            Ok(status) => ("200 OK", render(&status)),
            Err(_) => ("503 Service Unavailable", "the daemon does not answer\n".into()),
        }
    } else {
        ("404 Not Found", "only GET /metrics is served\n".into())
    };
    stream.set_write_timeout(Some(PATIENCE))?;
    let kind = "Content-Type: text/plain; version=0.0.4; charset=utf-8";
    stream.write_all(
        format!(
            "HTTP/1.1 {code}\r\n{kind}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{body}",
            body.len()
        )
        .as_bytes(),
    )
}

fn render(status: &Status) -> String {
    let mut text = String::new();
    let mut family = |name: &str, help: &str, samples: Vec<(String, u64)>| {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let _ = writeln!(text, "# HELP cotenant_{name} {help}\n# TYPE cotenant_{name} {kind}");
        for (labels, value) in samples {
            let _ = writeln!(text, "cotenant_{name}{labels} {value}");
        }
    };
    let bytes = |mib: u64| mib.saturating_mul(1 << 20);
    let one = |value| vec![(String::new(), value)];
    let each = |value: &dyn Fn(&TenantStatus) -> Option<u64>| {
        let sample =
            |tenant: &TenantStatus| Some((format!("{{tenant={}}}", quoted(&tenant.name)), value(tenant)?));
        status.tenants.iter().filter_map(sample).collect()
    };
    let state = |tenant: &TenantStatus| {
        (format!("{{tenant={},state={}}}", quoted(&tenant.name), quoted(&tenant.state)), 1)
    };
    family("budget_bytes", "What charges may add up to.", one(bytes(status.budget_mib)));
    family("used_bytes", "What tenants are charged.", one(bytes(status.used_mib)));
    family("free_bytes", "What a new tenant could have without an eviction.", one(bytes(status.free_mib)));
    family("outsiders_bytes", "What programs that are not tenants hold.", one(bytes(status.outsiders_mib)));
    family(
        "per_process_figures",
        "Whether the driver tells what each process holds.",
        one((status.figures == Figures::PerProcess).into()),
    );
    family("evictions_total", "Evictions.", one(status.evictions));
    family("refusals_total", "Tenants turned away.", one(status.refusals));
    family("tenant_state", "Where a tenant stands.", status.tenants.iter().map(state).collect());
    family(
        "tenant_requested_bytes",
        "What a tenant asks for.",
        each(&|tenant| Some(bytes(tenant.requested_mib))),
    );
    family(
        "tenant_reserved_bytes",
        "What is set aside for a tenant.",
        each(&|tenant| Some(bytes(tenant.reserved_mib))),
    );
    family(
        "tenant_observed_bytes",
        "What a tenant was seen to hold.",
        each(&|tenant| tenant.observed_mib.map(bytes)),
    );
    family("tenant_leases", "Leases that a tenant holds.", each(&|tenant| Some(tenant.leases as u64)));
    family("tenant_evictions_total", "Evictions of a tenant.", each(&|tenant| Some(tenant.evictions)));
    let gates = |value: fn(&GateStatus) -> Option<u64>| each(&|tenant| value(tenant.gate.as_ref()?));
    family("tenant_launches_total", "Launches through a tenant's gates.", gates(|gate| Some(gate.launches)));
    family("tenant_held_launches_total", "Those that had to wait.", gates(|gate| Some(gate.held)));
    family("tenant_jobs_total", "A foreground tenant's jobs.", gates(|gate| gate.jobs));
    family("tenant_deadline_misses_total", "Those that were late.", gates(|gate| gate.deadline_misses));
    family(
        "tenant_alerts",
        "Causes that break a promise of time.",
        each(&|tenant| Some(tenant.alerts.len() as u64)),
    );
    text
}

fn quoted(label: &str) -> String {
    format!("\"{}\"", label.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_leave_its_label() {
        let tenant = TenantStatus { name: "a\"} 1\\".into(), reserved_mib: 2, ..TenantStatus::default() };
        let text = render(&Status { tenants: vec![tenant], ..Status::default() });
        assert!(text.contains(r#"cotenant_tenant_reserved_bytes{tenant="a\"} 1\\"} 2097152"#), "{text}");
        assert!(!text.contains("observed_bytes{"), "an unknown figure has no sample");
    }
}
