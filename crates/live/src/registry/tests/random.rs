//! Random comings, goings, leases and faults. The world checks at each step that the card is not overfilled.

use cotenant_core::{Bytes, Nanos};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::world::World;
use crate::ask::Eviction::{Never, Suspend, Terminate, Unload};
use crate::registry::messages::SuspendError;
use crate::wire::{Reply, Request};

fn run(seed: u64) -> u64 {
    let (mut random, mut world) = (ChaCha8Rng::seed_from_u64(seed), World::new(|_| {}));
    world.lists_processes = random.random();
    let (mut asking, mut unloads) = (Vec::new(), Vec::new());
    for step in 0..60 {
        let id = random.random_range(0..=world.programs.len());
        let is_there = world.programs.get(id).is_some_and(|program| program.is_connected);
        match random.random_range(0..8) {
            0 | 1 => {
                let method = [Suspend, Suspend, Unload, Terminate, Never][random.random_range(0..5)];
                world.join(&step.to_string(), random.random_range(1..7), random.random_range(0..4), method);
                asking.push(false);
                unloads.push(0);
            }
            2 | 3 if is_there => world.kill(id),
            4 if is_there && world.programs[id].is_admitted => {
                asking[id] = !asking[id];
                world.send(id, if asking[id] { Request::Lease } else { Request::Done });
            }
            5 => world.faults = vec![SuspendError::Failed("planted".into())],
            6 if world.registry.is_at_rest() => world.change_scheduler(),
            _ => world.pass(Nanos::millis(random.random_range(0..2000))),
        }
        for (id, answered) in unloads.iter_mut().enumerate() {
            let asked = world.count(id, &Reply::Unload);
            if std::mem::replace(answered, asked) < asked && world.programs[id].is_connected {
                let is_due = world.entry(id).state == "releasing";
                world.programs[id].held = if is_due { Bytes::ZERO } else { world.programs[id].held };
                world.send(id, Request::Unloaded { ok: random.random() });
            }
        }
    }
    // Whoever is left alone in the end has its memory, and its lease.
    let last = world.programs.iter().rposition(|program| program.is_alive);
    (0..world.programs.len()).filter(|&id| Some(id) != last).for_each(|id| world.kill(id));
    world.pass(Nanos::seconds(70));
    if let Some(id) = last.filter(|&id| world.programs[id].is_alive) {
        let (entry, program) = (world.entry(id), &world.programs[id]);
        assert_eq!(
            (&*entry.state, entry.leases, program.is_suspended),
            ("resident", asking[id].into(), false),
            "{seed}"
        );
        world.kill(id);
    }
    world.pass(Nanos::seconds(5));
    assert_eq!((world.status().tenants, world.registry.records()), (Vec::new(), Vec::new()), "{seed}");
    world.status().evictions
}

#[test]
fn the_card_is_never_overfilled_and_nobody_is_stranded() {
    let evictions: u64 = (0..100).map(run).sum();
    assert!(evictions > 100, "only {evictions} evictions were tried");
}
