use cotenant_core::{Action, Bytes, Demand, Nanos, SmCount};

use super::*;

/// A file of version 1 with every field. It must open in every later release: never edit it.
const VERSION_1: &str = r#"Workload(
    version: 1,
    source: "model.json",
    card: (name: "NVIDIA H200", sms: 132, idle_pct: 25.0),
    timings: [(sms: 64, solo_ms: 0.05)],
    ops: [
        Copy(bytes: 4000, solo_us: 4.0, stream: 9, overlap_us: 1.0),
        Kernel(name: "gemm", solo_us: 25.0, blocks: 132, threads: 384, registers: 168, shared_memory: 213204, cluster: 2, persistent: true, tiles: 256, flops: 1400.0, math: Tensor, bytes: 500, memory_wait_pct: 40.0, guessed: true, stream: 7, overlap_us: 5.0, gap_us: 1.5),
        Memset(solo_us: 0.7, stream: 7, overlap_us: 0.1, gap_us: 1.0),
        Copy(bytes: 8, to_host: true, gap_us: 2.0),
    ],
)
"#;

#[test]
fn version_1_opens_and_is_written_back_the_same() {
    let workload = parse_workload(VERSION_1).unwrap();
    assert_eq!(
        workload.ops[0].action,
        Action::Copy { bytes: Bytes(3000), to_host: false, traced_gb_s: Some(1.0) }
    );
    assert_eq!(workload.ops[1].host_gap, Nanos(1500));
    assert_eq!(workload.ops[2].host_gap, Nanos(3000));
    let Action::Kernel(kernel) = &workload.ops[1].action else { panic!("{workload:?}") };
    assert!(matches!(
        kernel.demand,
        Demand::Traced { solo: Nanos(20_000), bytes: Bytes(500), pause: Nanos(5_000), .. }
    ));
    assert_eq!(workload.traced_on.unwrap().timings, [(SmCount(64), Nanos::micros(50))]);
    let stored = Stored::parse(VERSION_1).unwrap();
    assert_eq!(Stored::parse(&stored.to_string()).unwrap(), stored);
}

#[test]
fn bad_edits_are_placed() {
    for (from, to, message) in [
        ("version: 1,", "version: 2, colour: 1,", "upgrade cotenant"),
        ("blocks: 132", "blokcs: 132", "line 8"),
        ("blocks: 132", "blocks: 131", "entry 2 of `ops` (gemm): `blocks` must be a multiple"),
        ("solo_us: 25.0", "solo_us: NaN", "`solo_us`"),
        ("flops: 1400.0", "flops: -1.0", "`flops`"),
        ("sms: 64", "sms: 0", "timing"),
        (VERSION_1, "{\"traceEvents\": []}", "cotenant import"),
        (VERSION_1, "Workload(version: 1, ops: [])", "at least one"),
    ] {
        let error = parse_workload(&VERSION_1.replace(from, to)).unwrap_err().to_string();
        assert!(error.contains(message), "{to}: {error}");
    }
}
