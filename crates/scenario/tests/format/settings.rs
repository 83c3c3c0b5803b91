use crate::{document, edited, parse, with};

#[track_caller]
fn same(settings: &[&str], from: &str, to: &str) {
    assert_eq!(with(settings).unwrap_or_else(|error| panic!("{error}")), parse(&edited(from, to)).unwrap());
}

#[test]
fn a_setting_equals_the_edit() {
    same(&["slice=1ms"], "duration", r#"slice: "1ms", duration"#);
    same(&["policy=native"], "duration", "policy: Native, duration");
    same(&["timeouts.drain=1 s"], "duration", r#"timeouts: (drain: "1s"), duration"#);
    same(&["detector.deadline=20ms"], r#"deadline: "33ms""#, r#"deadline: "20ms""#);
    same(&["tenants.0.deadline=None"], r#"deadline: "33ms","#, "");
    same(&["vlm.work.pieces=1", "vlm.work.pieces=90"], "180", "90");
    same(&["detector.arrivals.period=20ms"], "33ms", "20ms");
    same(&["detector.arrivals.jitter=2ms"], r#"Every("33ms")"#, r#"Every(period: "33ms", jitter: "2ms")"#);
    same(&["vlm.arrivals=Every(1s)"], "Backlogged", r#"Every("1s")"#);
    same(&["vlm.sms=8"], "Backlogged", "Backlogged, sms: Count(8)");
    same(&["vlm.name=v.1", "v.1.priority=2"], r#""vlm""#, r#""v.1", priority: 2"#);
    same(
        &["vlm.work=Kernels([(blocks: 1, threads: 32)])", "vlm.work.blocks=2", "vlm.work.0.threads=64"],
        r#"Timed(solo: "90ms", pieces: 180)"#,
        "Kernels([(blocks: 2, threads: 64)])",
    );
    assert!(with(&["*.pinned=true"]).unwrap().tenants.iter().all(|tenant| tenant.vram.pinned));
}

#[test]
fn a_bad_setting_is_shown_in_the_error() {
    for (setting, says) in [
        ("slice", "PATH=VALUE"),
        ("slice=", "no value"),
        ("slise=1ms", "did you mean `slice`?"),
        ("detecter.deadline=1ms", "did you mean `detector`?"),
        ("detector.deadline=20", "has no unit"),
        ("detector.deadline.x=1", "has no fields"),
        ("vlm.sms=Count(8", "never closed"),
    ] {
        let shown = with(&[setting]).unwrap_err().to_string();
        assert!(shown.contains(says) && shown.contains(setting), "{shown}");
    }
}

#[test]
fn another_device_is_checked_afresh() {
    let mut document = document(&edited("\"vlm\"", "\"vlm\", sms: Count(64)")).unwrap();
    document.set_device("h200").unwrap();
    assert_eq!(document.validate().unwrap().profile.sms().0, 132);
    document.set_device("rtx3070-laptop").unwrap();
    assert!(document.validate().is_err());
}
