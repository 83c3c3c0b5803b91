//! Small or irrelevant changes to a scenario make small changes to its outcome, or none.

use cotenant_core::Sms::{All, Count, Rest};
use cotenant_core::{Bytes, Kernel, Nanos, Sms, TenantSetup};

use super::rig::{Rig, alone_and_shared, assert_near, counted, launching, timed};

fn contenders(sms: Sms) -> Vec<TenantSetup> {
    let clusters = Kernel { cluster: 4, ..counted(128, 1e9, Bytes::mib(20)) };
    vec![launching(sms, clusters, 300), launching(sms, counted(37, 1e9, Bytes::mib(20)), 300)]
}

#[test]
fn a_few_blocks_are_never_faster_beside_others() {
    for (own, others) in [(Count(32), Rest), (All, All)] {
        let tenants = [vec![launching(own, counted(4, 1e9, Bytes::ZERO), 1)], contenders(others)].concat();
        let (alone, shared) = alone_and_shared("h200", tenants, Nanos::millis(1));
        assert!(shared >= 0.999 * alone, "{shared} ms against {alone} alone, on {own:?}");
    }
}

#[test]
fn tenants_that_launch_nothing_change_nothing() {
    let ends = |idle| {
        let waves = [(1714, 7, 40), (5306, 14, 95)].map(|(us, n, pct)| timed(All, Nanos::micros(us), n, pct));
        let busy = [&waves[..], &[launching(All, counted(37, 1e9, Bytes::mib(20)), 90)]].concat();
        let mut rig = Rig::new("h200", [busy, vec![timed(All, Nanos::millis(1), 1, 0); idle]].concat());
        [0, 1, 2].map(|tenant| rig.launch(tenant)).map(|grant| rig.finish(grant).0)
    };
    assert_eq!(ends(0), ends(9));
}

/// A step of 3% is left where blocks start to end one after another.
#[test]
fn more_arithmetic_hardly_ever_shortens_a_copy() {
    for (blocks, threads) in [(264, 128), (264, 256), (528, 256), (1056, 256)] {
        let time = |step: u32| {
            let kernel = Kernel { threads, ..counted(blocks, f64::from(step) * 2e9, Bytes::gib(1)) };
            Rig::new("h100", vec![launching(All, kernel, 1)]).latency(0)
        };
        let times: Vec<_> = (0..35).map(time).collect();
        assert!(times.windows(2).all(|pair| pair[1] > 0.96 * pair[0]), "{blocks} of {threads}: {times:?}");
    }
}

#[test]
fn a_byte_of_traffic_does_not_change_how_arithmetic_shares_an_sm() {
    let beside = |bytes| {
        let tenants = [counted(132, 1e10, Bytes::ZERO), counted(132, 1e11, bytes)];
        alone_and_shared("h200", tenants.map(|kernel| launching(All, kernel, 1)).to_vec(), Nanos::micros(100))
            .1
    };
    assert_near(beside(Bytes(1)), beside(Bytes::ZERO), 2.0);
    assert!(beside(Bytes::gib(1)) < 0.5 * beside(Bytes::ZERO));
}
