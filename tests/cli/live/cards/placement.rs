//! Which card a tenant goes on, and what the daemon keeps for each.

use std::io::{Read, Write};

use super::{Program, Rig, eventually, uuid};
use crate::support::Outcome;

fn with_variables(rig: &Rig, variables: &[(&str, &str)], line: &str) -> Program {
    let mut command = rig.cotenant(&format!("exec {line} -- program 1024"));
    command.envs(variables.iter().copied());
    let mut program = Program::start(command);
    program.await_holding();
    program
}

#[test]
fn the_flag_names_a_card_by_index_or_uuid_and_each_has_its_own_budget() {
    let rig = Rig::four("--vram-budget 8GiB");
    let (a, b) = (rig.tenant("a", 8, "--gpu 1 --pinned"), rig.tenant("b", 6, "--gpu GPU-aeae"));
    assert_eq!([rig.cards_of(&a), rig.cards_of(&b)], [[1], [3]]);
    rig.run("exec --gpu 1 --vram 1GiB --no-wait -- true").exits(1).complains("a holds").complains("(card 1)");
    rig.run("exec --gpu 4 -- true").exits(1).complains("cards 0 to 3");
    rig.run("exec --gpu fast -- true").exits(1).complains("nvidia-smi -L");
    rig.run("exec --gpu 0 --name a -- true").exits(1).complains("already present");
    rig.run("exec --vram 9GiB -- true").exits(1).complains("can never fit");
    let json = rig.run("status --json").json();
    assert_eq!((json["budget_mib"].as_u64(), json["used_mib"].as_u64()), (Some(32768), Some(14336)));
    assert_eq!(
        (json["cards"][3]["uuid"].as_str(), json["tenants"][1]["gpu"].as_u64()),
        (Some(&*uuid(3)), Some(3))
    );
    assert_eq!(rig.used_mib(), [0, 8192, 0, 6144]);
    rig.run("status").prints("4 cards: ").prints("card 3, Stub card: ");
}

#[test]
fn tenants_that_start_at_once_each_get_room_of_their_own() {
    let rig = Rig::four("");
    let mut tenants: Vec<_> =
        (0..4).map(|index| rig.ask(&format!("t{index}"), 6, "--no-wait --pinned")).collect();
    tenants.iter_mut().for_each(|tenant| _ = tenant.await_holding());
    let mut cards: Vec<_> = tenants.iter().flat_map(|tenant| rig.cards_of(tenant)).collect();
    cards.sort_unstable();
    assert_eq!(cards, [0, 1, 2, 3]);

    let mut late = rig.ask("late", 6, "");
    late.await_text("(card 0)");
    let third = tenants.iter().position(|tenant| rig.cards_of(tenant) == [2]).unwrap();
    tenants.remove(third).finish();
    late.await_holding();
    assert_eq!(rig.cards_of(&late), [2], "it goes where room has come free");
}

#[test]
fn outsiders_and_promises_of_time_steer_the_choice() {
    let rig = Rig::four("");
    rig.set("unlisted", "8000");
    let floor = "--minimum-background-progress-pct 60";
    let floors = ["a", "b", "c"].map(|name| rig.tenant(name, 3, floor));
    assert_eq!(floors.each_ref().map(|it| rig.cards_of(it)), [[1], [2], [3]]);
}

#[test]
fn a_users_own_devices_are_respected_in_cudas_order() {
    let rig = Rig::four("");
    let (visible, by_bus) = (|list| ("CUDA_VISIBLE_DEVICES", list), ("CUDA_DEVICE_ORDER", "PCI_BUS_ID"));
    let cases = [
        (vec![visible("0")], "", vec![2]),
        (vec![visible("0"), by_bus], "", vec![0]),
        (vec![visible("GPU-acac,3")], "", vec![1, 3]),
        (vec![visible("0")], "--gpu 3", vec![3]),
        (vec![visible("2,3")], "--gpu any", vec![1]),
    ];
    for (variables, flag, cards) in cases {
        let tenant = with_variables(&rig, &variables, &format!("--name t --vram 1GiB {flag}"));
        assert_eq!(rig.cards_of(&tenant), cards, "{variables:?}");
        assert_eq!(rig.states("t"), Vec::from_iter(cards.iter().map(|card| format!("{card} resident"))));
        tenant.finish();
    }
    let shown =
        |list| Outcome::of(rig.cotenant("exec -- printenv CUDA_VISIBLE_DEVICES").envs([visible(list)]));
    for list in ["", "-1", "1,0"] {
        assert_eq!(shown(list).exits(0).stdout, format!("{list}\n"));
    }
    shown("7").exits(1).complains("leaves it no card");
}

#[test]
fn a_daemon_may_govern_only_some_cards() {
    let rig = Rig::four("--gpu 3");
    assert_eq!(rig.cards_of(&rig.tenant("a", 1, "")), [3]);
    rig.run("exec --gpu 0 -- true").exits(1).complains("does not govern card 0, only 3");
    assert!(rig.run("status").stdout.starts_with("Stub card: "));

    let mut command = rig.cotenant("serve --socket other");
    command.env("CUDA_VISIBLE_DEVICES", "0,1");
    Program::start(command).await_text("2 cards");
    rig.run("serve --socket other --gpu 1,7").exits(3).complains("no such card");
}

#[test]
fn each_card_has_books_and_a_log_of_its_own() {
    let mut rig = Rig::four("--log run.jsonl");
    let (low, other) = (rig.tenant("low", 8, "--gpu 2"), rig.tenant("other", 8, ""));
    let high = rig.tenant("high", 8, "--gpu 2 --priority 1");
    rig.restart();
    assert_eq!([rig.states("low"), rig.states("other")], [["2 suspended"], ["0 resident"]]);
    rig.kill_daemon();
    rig.run("serve --gpu 0,1").exits(2).complains("low is suspended on card 2");
    rig.run("serve --log -").exits(2).complains("a log of its own");
    std::fs::remove_file(rig.sandbox.path("socket.books")).unwrap();
    rig.restart();
    rig.await_states("other", &["0 resident"]);
    [high, low, other].into_iter().for_each(Program::finish);
    assert!(rig.stop_daemon().success());
    for card in 0..4 {
        rig.run(&format!("replay run.gpu{card}.jsonl")).exits(0);
        assert_eq!(rig.sandbox.read(&format!("run.gpu{card}.jsonl")).contains("high"), card == 2);
    }
}

#[test]
fn the_books_of_a_daemon_for_one_card_open_under_one_for_all() {
    let mut rig = Rig::four("--gpu 1");
    let (low, high) = (rig.tenant("low", 8, ""), rig.tenant("high", 8, "--priority 1"));
    rig.kill_daemon();
    std::fs::rename(rig.sandbox.path("socket.gpu1.books"), rig.sandbox.path("socket.books")).unwrap();
    rig.serve("");
    assert_eq!([rig.states("low"), rig.states("high")], [["1 suspended"], ["1 resident"]]);
    rig.kill_daemon();
    high.finish();
    // It finds its card's books, and resumes itself.
    low.finish();
}

#[test]
fn a_card_that_fails_takes_no_other_with_it() {
    let mut rig = Rig::four("");
    rig.set("capacity", "0");
    eventually("status tells", || {
        rig.run("status").stdout.contains("card 0: the card cannot be read").then_some(())
    });
    assert_eq!(rig.cards_of(&rig.tenant("a", 1, "")), [1]);
    rig.restart();
    rig.run("status").prints("3 cards: ").prints("card 0 is left out");
}

#[test]
fn a_tenant_started_inside_one_of_another_card_is_not_evicted_with_it() {
    let rig = Rig::four("");
    let inner =
        format!("{} exec --name inner --gpu 1 --vram 1GiB -- program 1024", env!("CARGO_BIN_EXE_cotenant"));
    let mut outer = rig.exec(&format!("--name outer --gpu 0 --vram 8GiB -- {inner}"));
    let worker = outer.await_holding();
    assert!(!rig.entry("outer").unwrap().pids.contains(&worker));
    assert_eq!([rig.states("outer"), rig.states("inner")], [["0 resident"], ["1 resident"]]);
}

#[test]
fn each_card_has_an_mps_server_of_its_own() {
    let rig = Rig::four("--mps");
    assert_eq!(rig.card("mps"), String::from_iter((0..4).map(|card| format!("start {}\n", uuid(card)))));
    let (client, wide) = (rig.tenant("client", 1, "--gpu 3 --sms 50%"), rig.tenant("wide", 1, "--gpu 0,1"));
    assert_eq!([rig.cards_of(&client), rig.cards_of(&wide)], [vec![3], vec![0, 1]]);
    assert_eq!(["client", "wide"].map(|name| rig.entry(name).unwrap().mps), [true, false]);
    rig.run("exec --gpu 0,1 --sms 8 -- true").exits(1).complains("only one card");
}

#[test]
fn metrics_say_which_card_they_are_about() {
    let rig = Rig::four("--metrics 127.0.0.1:0");
    let _a = rig.tenant("a", 1, "--gpu 2");
    rig.await_journal("/metrics");
    let journal = rig.journal();
    let address = journal.split_once("http://").unwrap().1.split_once('/').unwrap().0;
    let (mut stream, mut text) = (std::net::TcpStream::connect(address).unwrap(), String::new());
    stream.write_all(b"GET /metrics HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n").unwrap();
    stream.read_to_string(&mut text).unwrap();
    for line in [
        r#"cotenant_used_bytes{gpu="1"} 0"#,
        r#"cotenant_used_bytes{gpu="2"} 1073741824"#,
        r#"cotenant_tenant_reserved_bytes{tenant="a",gpu="2"} 1073741824"#,
    ] {
        assert!(text.contains(line), "{text}");
    }
}

#[test]
fn a_rust_program_is_on_cudas_first_card_unless_it_asks_for_others() {
    let rig = Rig::four("");
    let first = rig.claim("first", 9).gpu("2").join().unwrap();
    let any = rig.claim("any", 9).gpu("any").join().unwrap();
    assert_eq!([first.gpus(), any.gpus()], [[uuid(2)], [uuid(0)]]);
    let stream = std::os::unix::net::UnixStream::connect(rig.socket()).unwrap();
    writeln!(&stream, r#"{{"op":"join","version":1,"name":"plain"}}"#).unwrap();
    rig.await_states("plain", &["2 resident"]);
}
