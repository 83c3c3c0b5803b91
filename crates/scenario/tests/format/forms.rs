use cotenant_core::{
    Action, Bytes, Cut, Demand, Kernel, Math, Nanos, Policy, Queue, Ratio, Sms, SplitMode, TileSharing,
    Timeouts, VramTerms,
};
use cotenant_scenario::{Arrivals, Expectations, Fault, FaultKind, Spec, TenantSpec, to_text};

use crate::{EVERYTHING, TWO_TENANTS, edited, parse};

#[test]
fn optional_fields_have_their_defaults() {
    let spec = parse(TWO_TENANTS).unwrap();
    assert_eq!(
        spec,
        Spec::new("rtx3070-laptop", spec.profile.clone(), Nanos::seconds(30), spec.tenants.clone())
    );
    let vlm = &spec.tenants[1];
    assert_eq!(*vlm, TenantSpec::new("vlm", Arrivals::Backlogged, vlm.work.clone()));
    assert_eq!(vlm.work.ops[0].action, Action::Wave { solo: Nanos::micros(500), memory: Ratio::ZERO });
    assert_eq!(vlm.work.ops[0].repeat, 180);
}

#[test]
fn the_scenarios_own_fields_are_read() {
    let spec = parse(EVERYTHING).unwrap();
    let (drain, release, load) = (Nanos::seconds(1), Nanos::seconds(2), Nanos::seconds(3));
    assert_eq!((spec.duration, spec.seed, spec.policy), (Nanos::seconds(120), u64::MAX, Policy::Priority));
    assert_eq!((spec.slice, spec.split, spec.governed), (Nanos::micros(250), SplitMode::Fine, false));
    assert_eq!((spec.vram_budget, spec.max_tenants), (Some(Bytes(8_000_000_000)), 3));
    assert_eq!(spec.timeouts, Timeouts { drain, release, load });
    let kind = FaultKind::SlowKernels(Ratio::percent(250));
    assert_eq!(
        spec.faults[0],
        Fault { from: drain, until: release, tenant: Some(1), chance: Ratio::percent(50), kind }
    );
    assert_eq!(spec.faults[7].kind, FaultKind::Outsider(Bytes::gib(2)));
}

#[test]
fn a_tenants_fields_are_read() {
    let tenants = parse(EVERYTHING).unwrap().tenants;
    let arrivals = Arrivals::Every { period: Nanos::millis(33), jitter: Nanos::millis(2) };
    let expected = TenantSpec {
        priority: -3,
        deadline: Some(Nanos::millis(500)),
        cut: Cut::Never,
        sms: Sms::Count(10),
        process: Some("vision".into()),
        queue: Queue::Latest,
        joins: Nanos::seconds(1),
        leaves: Some(Nanos::seconds(60)),
        vram: VramTerms {
            bytes: Bytes::mib(1536),
            pinned: true,
            may_evict: false,
            load_time: Nanos::micros(500),
            min_residency: Nanos::seconds(5),
            patience: Nanos::seconds(7),
            yield_after: Some(Nanos::seconds(4)),
            max_wait: Nanos::MAX,
            ..VramTerms::default()
        },
        estimate_factor: Ratio::percent(50),
        expect: Expectations {
            max_misses: Some(1),
            max_p99: Some(Nanos::millis(14)),
            min_progress: Some(Ratio::percent(2)),
            min_window_progress: Some(Ratio::percent(1)),
            max_evictions: Some(0),
            ..Expectations::default()
        },
        ..TenantSpec::new("<camera> \"é\"", arrivals, tenants[0].work.clone())
    };
    assert_eq!(tenants[0], expected);
    assert_eq!((tenants[1].floor, tenants[1].queue), (Some(Ratio(125_000)), Queue::Fifo(8)));
    let listed =
        [(Nanos::ZERO, Ratio::ONE), (Nanos::millis(2), Ratio::ONE), (Nanos::millis(3), Ratio::percent(150))];
    assert_eq!(tenants[3].arrivals, Arrivals::At(listed.into()));
}

#[test]
fn kernels_and_copies_are_read() {
    let work = parse(EVERYTHING).unwrap().tenants[1].work.clone();
    let counted = Demand::Counted {
        flops: 6.5e10,
        math: Math::Fp32,
        bytes: Bytes::mib(512),
        working_set: Some(Bytes::mib(8)),
    };
    let tiles = Demand::Tiles { sharing: TileSharing::Dsmem, tile: Bytes::kib(16), tiles: 64, reuse: 4 };
    assert_eq!(work.ops[0].action, Action::Copy { bytes: Bytes::mib(64), to_host: false, traced_gb_s: None });
    assert_eq!(
        (&work.ops[1].action, work.ops[1].repeat),
        (&Action::Kernel(Kernel::plain(160, 256, counted)), 3)
    );
    assert_eq!(work.ops[3].host_gap, Nanos::micros(20));
    assert_eq!(work.ops[5].action, Action::Kernel(Kernel { cluster: 4, ..Kernel::plain(128, 256, tiles) }));
}

#[test]
fn a_written_spec_loads_back_equal() {
    for text in [EVERYTHING, TWO_TENANTS] {
        let spec = parse(text).unwrap();
        let written = to_text(&spec).unwrap();
        assert_eq!(parse(&written).unwrap(), spec, "{written}");
        ron::from_str::<ron::Value>(&written).expect("what we write is plain RON");
    }
}

#[test]
fn other_spellings_mean_the_same() {
    let spec = parse(TWO_TENANTS).unwrap();
    for text in [
        format!("\u{feff}{}", TWO_TENANTS.replace('\n', "\r\n")),
        format!("// a comment\r{}", TWO_TENANTS.replace('\n', "\r")),
        format!("#![enable(implicit_some)]\n/* a /* nested */ comment */ {TWO_TENANTS} // no line end"),
        TWO_TENANTS.replace(' ', "\u{a0}"),
        edited("Scenario(", "("),
        edited("(name", "Tenant(name"),
        edited(r#"deadline: "33ms""#, r#"deadline: Some("33 ms"), leaves: None, vram: 0"#),
        edited(r#"Every("33ms")"#, r#"Every(period: "0.033s")"#),
        edited(r#"Timed(solo: "13ms", pieces: 100)"#, r#"Timed((solo: "13000us", pieces: 1e2))"#),
        edited(r#""vlm""#, r##"r#"vlm"#, minimum_background_progress_pct: 0, queue: Fifo"##),
        edited(r#""vlm""#, r#""v\u{6c}m""#),
    ] {
        assert_eq!(parse(&text).unwrap_or_else(|error| panic!("{error}")), spec, "{text}");
    }
}

#[test]
fn real_use_is_within_the_limits() {
    parse(&edited("30s", "24h")).unwrap();
    let tenant =
        |n| format!(r#"(name: "t{n}", arrivals: Backlogged, work: Timed(solo: "1ms", pieces: 10)),"#);
    let crowd: String = (2..Spec::MAX_TENANTS).map(tenant).collect();
    let text = edited("tenants: [", &format!("tenants: [{crowd}")).replace("30s", "1h");
    assert_eq!(parse(&text).unwrap().tenants.len(), 4096);
}

#[test]
fn a_host_gap_before_timed_work_is_paid_once_for_each_repeat() {
    for (timing, gaps, on_card) in [
        (r#"solo: "10ms", pieces: 100"#, 5, 10),
        (r#"solo: "10ms", pieces: 100, repeat: 3"#, 15, 30),
        (r#"solo: "10ms", repeat: 3"#, 15, 30),
    ] {
        let work = format!(r#"{timing}, host_gap: "5ms""#);
        let spec = parse(&crate::edited(r#"solo: "13ms", pieces: 100"#, &work)).unwrap();
        let (mut host, mut card) = (Nanos::ZERO, Nanos::ZERO);
        for op in &spec.tenants[0].work.ops {
            let Action::Wave { solo, .. } = op.action else { panic!("{op:?}") };
            host += op.host_gap * u64::from(op.repeat);
            card += solo * u64::from(op.repeat);
        }
        assert_eq!((host, card), (Nanos::millis(gaps), Nanos::millis(on_card)), "{timing}");
        assert_eq!(parse(&cotenant_scenario::to_text(&spec).unwrap()).unwrap(), spec);
    }
}
