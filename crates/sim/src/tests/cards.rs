//! The built-in profiles against results from real cards.

use cotenant_core::Sms::{All, Count, Rest};
use cotenant_core::{Bytes, Nanos, TenantSetup};

use super::rig::{Rig, alone_and_shared, assert_near, counted, launching, timed};

const RTX_3070: &str = "rtx3070-laptop";

fn alone(card: &str, tenant: TenantSetup) -> f64 {
    Rig::new(card, vec![tenant]).latency(0)
}

#[test]
fn the_rtx_3070_meets_its_published_compute_ratios() {
    let (grid, block) = (counted(160, 3.83e11, Bytes::ZERO), counted(1, 1.64e10, Bytes::ZERO));
    let on = |sms| alone(RTX_3070, launching(sms, grid.clone(), 1));
    assert_near(on(Count(10)) / on(All), 4.20, 10.0);

    let (before, after) = alone_and_shared(RTX_3070, vec![launching(Count(10), block, 1); 2], Nanos::ZERO);
    assert_near(after / before, 0.99, 10.0);

    let copy = launching(Count(10), counted(160, 0.0, Bytes::mib(512)), 1);
    let (before, after) = alone_and_shared(RTX_3070, vec![launching(Count(10), grid, 1), copy], Nanos::ZERO);
    assert_near(after / before, 0.92, 10.0);
}

#[test]
fn the_rtx_3070_meets_the_copy_figures_that_it_was_fitted_to() {
    let copies = |count| launching(Count(10), counted(160, 0.0, Bytes::mib(512)), count);
    let (before, after) = alone_and_shared(RTX_3070, vec![copies(1), copies(4)], Nanos::ZERO);
    assert_near(before, 1.9, 2.0);
    assert_near(after / before, 1.62, 2.0);
}

#[test]
fn timed_work_takes_its_time_alone_and_four_times_that_on_a_quarter() {
    for pieces in [1, 13, 100] {
        for memory_pct in [0, 40, 100] {
            assert_near(alone(RTX_3070, timed(All, Nanos::millis(13), pieces, memory_pct)), 13.0, 0.1);
        }
        assert_near(alone(RTX_3070, timed(Count(10), Nanos::millis(13), pieces, 0)), 52.0, 2.0);
    }
    let allotment = &Rig::new(RTX_3070, vec![timed(Count(10), Nanos::millis(13), 100, 0)]).card.tenants[0];
    assert_eq!(
        (allotment.sms.0, allotment.pieces.len(), allotment.pieces[0].worth),
        (10, 1, Nanos::micros(130))
    );
    assert_near(allotment.pieces[0].estimate.as_millis(), 0.52, 2.0);
}

#[test]
fn the_a6000_meets_its_published_curve_from_three_points() {
    assert_eq!(super::rig::profile("a6000").bandwidth.gb_s_by_sms.len(), 3);
    let published =
        [(4, 168), (8, 335), (12, 501), (16, 658), (20, 691), (24, 707), (32, 729), (40, 738), (84, 742)];
    for (sms, gb_s) in published {
        let copy = launching(Count(sms), counted(1 << 16, 0.0, Bytes::gib(4)), 1);
        assert_near(Bytes::gib(4).0 as f64 / 1e6 / alone("a6000", copy), gb_s.into(), 5.0);
    }
}

/// The kernel that was timed on the H200: 4 multiply-adds in each iteration of each thread.
fn fma(blocks: u32, iterations: u32) -> cotenant_core::Kernel {
    counted(blocks, f64::from(blocks) * 256.0 * 8.0 * f64::from(iterations), Bytes::ZERO)
}

#[test]
fn compute_on_the_h200_goes_by_the_fullest_sm() {
    let measured =
        [(1, 477), (132, 474), (133, 949), (264, 951), (265, 1414), (528, 1868), (1057, 4159), (2112, 7364)];
    let unit = alone("h200", launching(All, fma(1056, 100_000), 1)) / 3699.0;
    for (blocks, us) in measured {
        assert_near(alone("h200", launching(All, fma(blocks, 100_000), 1)) / unit, us.into(), 5.0);
    }
}

#[test]
fn copies_on_the_h200_slow_each_other_as_measured() {
    let measured =
        [(8, 8, 1.004), (16, 16, 1.073), (32, 32, 1.488), (56, 56, 1.773), (16, 32, 1.314), (64, 16, 1.165)];
    for (victim, neighbour, slowdown) in measured.into_iter().chain([(16, 96, 2.406), (8, 104, 2.271)]) {
        let copy = |sms, gib: u32, count| {
            launching(Count(sms), counted(gib << 13, 0.0, Bytes::gib(gib.into())), count)
        };
        let (before, after) =
            alone_and_shared("h200", vec![copy(victim, 2, 1), copy(neighbour, 4, 20)], Nanos::micros(300));

        assert_near(after / before, slowdown, 4.0);
    }
}

#[test]
fn priority_on_the_h200_acts_between_blocks() {
    let measured =
        [(4, 0, 31.025), (4, 1, 8.014), (30, 0, 31.024), (30, 1, 1.560), (300, 1, 0.675), (3000, 1, 0.581)];
    for (waves, stream_priority, ms) in measured {
        let foreground = TenantSetup { stream_priority, ..launching(All, fma(1056, 14_000), 1) };
        let background = launching(Rest, fma(1056 * waves, 900_000 / waves), 1);
        let (alone, shared) = alone_and_shared("h200", vec![foreground, background], Nanos::micros(2411));
        assert_near(shared / alone, ms / 0.534, 10.0);
    }
}
