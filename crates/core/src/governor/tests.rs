//! The governor under events in any order, such as no well-behaved backend would send.

use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::claim::Claim;
use super::{Governor, Residency};
use crate::{Bytes, Event, Nanos, TenantId, Timeouts, VramConfig, VramTerms};

const TENANTS: u32 = 5;

fn terms(draw: &mut ChaCha8Rng, bytes: Bytes) -> VramTerms {
    let fixed = *[Bytes::ZERO, Bytes::ZERO, Bytes(2), bytes].choose(draw).unwrap();
    VramTerms {
        bytes,
        movable: bytes - fixed,
        stays: if draw.random_bool(0.2) { fixed.min(bytes) } else { Bytes::ZERO },
        may_evict: draw.random_bool(0.85),
        patience: Nanos::MAX,
        yield_after: *[None, Some(Nanos::ZERO), Some(Nanos::MAX)].choose(draw).unwrap(),
        max_wait: *[Nanos::millis(200), Nanos::seconds(30), Nanos::MAX].choose(draw).unwrap(),
        swap_time: Nanos::millis(bytes.0),
        ..VramTerms::default()
    }
}

fn event(draw: &mut ChaCha8Rng, tenant: TenantId, claim: &Claim) -> Event {
    let some = Bytes(draw.random_range(0..=claim.terms.bytes.0));
    match (draw.random_range(0..20), claim.residency) {
        (_, Residency::Declared) => Event::Joined { tenant },
        (0..12, Residency::Loading) => Event::Loaded { tenant },
        (12, Residency::Loading) => Event::LoadFailed { tenant, out_of_memory: true },
        (0..9, Residency::Releasing(_)) => Event::Released { tenant },
        (9, Residency::Releasing(_)) => Event::ReleaseFailed { tenant },
        (0..9, _) => Event::Asked { tenant, bytes: claim.terms.bytes + Bytes(draw.random_range(1..8)) },
        (9..14, _) => Event::Observed { tenant, bytes: some },
        (14..17, _) => Event::Activity { tenant, busy: draw.random_bool(0.7) },
        (17, _) => Event::Reprioritised { tenant, priority: draw.random_range(0..3) },
        (18, _) => Event::Revised { tenant, vram: terms(draw, some) },
        _ => [Event::Crashed { tenant }, Event::Evict { tenant }, Event::Wake { tenant }]
            .choose(draw)
            .unwrap()
            .clone(),
    }
}

/// The daemon hears nothing while the governor decides, so passes without end would block every tenant.
#[test]
fn every_decision_comes_to_an_end() {
    for seed in 0..7_000 {
        let draw = &mut ChaCha8Rng::seed_from_u64(seed);
        let (budget, contexts, timeouts) = (Bytes(24), Bytes::ZERO, Timeouts::default());
        let mut governor = Governor::new(VramConfig {
            governed: true,
            budget,
            capacity: budget,
            contexts,
            max_tenants: TENANTS,
            timeouts,
        });
        let (mut now, mut commands) = (Nanos::ZERO, Vec::new());
        for _ in 0..300 {
            now += Nanos::millis(*[0, 0, 1, 30, 400].choose(draw).unwrap());
            let tenant = TenantId(draw.random_range(0..TENANTS));
            let claim = governor.claims.entry(tenant).or_insert_with(|| {
                let bytes = Bytes(draw.random_range(0..10));
                let (name, terms) = (tenant.0.to_string(), terms(draw, bytes));
                Claim { name, terms, timeout: Nanos::MAX, patience_ends: Nanos::MAX, ..Claim::default() }
            });
            let event = event(draw, tenant, claim);
            governor.handle(&event, now, &mut commands);
            for pass in 0.. {
                if governor.next_wake() > now {
                    break;
                }
                assert!(pass < 10 * TENANTS, "seed {seed}, {:?}: {:?}", commands.last(), governor.claims);
                governor.decide(now, &mut commands);
            }
        }
    }
}
