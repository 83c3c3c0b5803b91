//! A board whose memory is the host's, of which NVML tells nothing.

use cotenant_live::Figures;

use super::Rig;

fn board() -> Rig {
    let mut rig = Rig::idle();
    rig.set("unified", "");
    rig.run("serve").exits(2).complains("shares the host's memory").complains("--vram-budget");
    rig.serve("--vram-budget 100MiB");
    rig
}

#[test]
fn the_gates_counts_keep_the_budget_and_nothing_is_moved_to_the_host() {
    let rig = board();
    let mut capped = rig.server("capped", "--vram 30MiB --pinned", "untouched=20");
    assert_eq!(capped.run("untouched=20"), "error 2");
    let mut free = rig.server("free", "", "untouched=60");
    assert_eq!(free.run("untouched=20"), "error 2");
    let status = rig.status();
    assert_eq!(status.figures, Figures::None);
    assert_eq!(
        Vec::from_iter(status.tenants.iter().map(|it| it.memory.as_ref().unwrap().on_card_mib)),
        [20, 60]
    );
    rig.run("status").prints("free is pinned").prints("the card's memory is the host's");
    capped.finish();
    assert_eq!(free.run("untouched=20"), "");
    assert!(rig.peak() <= 100 && rig.suspensions() == 0 && rig.status().host_used_mib == 0);
}

#[test]
fn an_unload_is_judged_by_the_gates_count() {
    let rig = board();
    let mut low = rig.server("low", "--vram 80MiB --unload 'echo unloading'", "untouched=70");
    let mut high = rig.exec("--name high --vram 80MiB --priority 1 -- server untouched=70");
    low.await_text("unloading");
    rig.stays("high", "waiting");
    low.run("free");
    high.await_done("untouched");
    assert!(rig.peak() <= 100);
}
