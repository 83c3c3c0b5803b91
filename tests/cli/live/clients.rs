//! The protocol as the manual gives it, and clients that break it.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;

use serde_json::{Value, json};

use super::rig::{PATIENCE, Rig};

const BOOKS_ONLY: &str = "--no-device --vram-budget 10GiB";

struct Client(BufReader<UnixStream>);

impl Client {
    fn sending(rig: &Rig, bytes: impl AsRef<[u8]>) -> Self {
        let mut stream = UnixStream::connect(rig.socket()).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        // The daemon may hang up before it has read everything.
        let _ = stream.write_all(bytes.as_ref());
        Self(BufReader::new(stream))
    }

    fn join(rig: &Rig, name: &str) -> Self {
        let join = json!({"op": "join", "version": 1, "name": name, "vram": 8u64 << 30, "eviction": "unload", "unloads": true});
        let mut client = Self::sending(rig, format!("{join}\n"));
        assert_eq!(client.reply(), json!({"is": "admitted"}));
        client
    }

    fn send(&mut self, request: Value) -> &mut Self {
        self.0.get_mut().write_all(format!("{request}\n").as_bytes()).unwrap();
        self
    }

    fn reply(&mut self) -> Value {
        let mut line = String::new();
        self.0.read_line(&mut line).unwrap();
        serde_json::from_str(&line).unwrap()
    }

    #[track_caller]
    fn await_hangup(mut self) {
        let ended = self.0.read_to_end(&mut Vec::new()).map_err(|error| error.kind());
        assert!(matches!(ended, Ok(_) | Err(std::io::ErrorKind::ConnectionReset)), "{ended:?}");
    }
}

#[test]
fn a_tenant_can_speak_the_protocol_itself() {
    let rig = Rig::new(BOOKS_ONLY);
    let mut client = Client::join(&rig, "a");
    assert_eq!(client.send(json!({"op": "lease"})).reply(), json!({"is": "granted"}));
    let mut high = rig.ask("high", 8, "--priority 1");
    assert_eq!(client.send(json!({"op": "done"})).reply(), json!({"is": "unload"}));
    client.send(json!({"op": "unloaded", "ok": true}));
    high.await_holding();
    high.finish();
    assert_eq!(client.reply(), json!({"is": "reload"}));
    assert_eq!(client.send(json!({"op": "leave"})).reply(), json!({"is": "left"}));
    client.await_hangup();

    let mut inquirer = Client::sending(&rig, "{\"op\":\"status\",\"version\":1}\r\n");
    inquirer.0.get_ref().shutdown(Shutdown::Write).unwrap();
    assert_eq!(inquirer.reply()["used_mib"], 0);
}

#[test]
fn malformed_and_oversized_requests_get_a_reason_and_harm_nobody() {
    let rig = Rig::new(BOOKS_ONLY);
    let mut good = Client::join(&rig, "good");
    let cases: [(&[u8], &str); 10] = [
        (b"hello\n", "malformed"),
        (b"\xff\x00\xfe\n", "malformed"),
        (&[b"[".repeat(4000), b"\n".into()].concat(), "malformed"),
        (&b"x".repeat(8 << 20), "longer than 4096"),
        (b"{\"op\":\"lease\"}\n", "first request"),
        (b"{\"op\":\"status\",\"version\":2}\n", "version 1"),
        (b"{\"op\":\"join\",\"version\":1,\"name\":\"a\\nb\"}\n", "name"),
        (b"{\"op\":\"join\",\"version\":1,\"name\":\"a\",\"vram\":-1}\n", "malformed"),
        (b"{\"op\":\"join\",\"version\":1,\"name\":\"a\",\"vram\":18446744073709551615}\n", "can never fit"),
        (b"{\"op\":\"attach\",\"version\":1,\"name\":\"nobody\"}\n", "no tenant"),
    ];
    for (bytes, reason) in cases {
        let mut client = Client::sending(&rig, bytes);
        let reply = client.reply();
        assert!(reply["reason"].as_str().unwrap().contains(reason), "{reply}");
        client.await_hangup();
    }
    assert_eq!(good.send(json!({"op": "lease"})).reply()["is"], "granted");
    assert_eq!(rig.status().tenants.len(), 1);
}

#[test]
fn a_dropped_client_loses_its_lease_but_not_its_reservation() {
    let rig = Rig::new(BOOKS_ONLY);
    let mut client = Client::join(&rig, "a");
    assert_eq!(client.send(json!({"op": "lease"})).reply()["is"], "granted");
    assert_eq!(client.send(json!({"op": "lease"})).reply()["is"], "error");
    assert_eq!(rig.entry("a").map(|entry| (entry.leases, entry.reserved_mib)), Some((0, 8192)));
    let mut attached = Client::sending(&rig, "{\"op\":\"attach\",\"version\":1,\"name\":\"a\"}\n");
    assert_eq!(attached.reply()["is"], "admitted");
    assert_eq!(attached.send(json!({"op": "leave"})).reply()["is"], "error");
}

#[test]
fn stalled_clients_are_dropped_while_the_rest_are_served() {
    let rig = Rig::new(BOOKS_ONLY);
    let mut idle = Client::join(&rig, "idle");
    let silent: Vec<_> = (0..200).map(|_| Client::sending(&rig, "")).collect();
    let halfway = Client::sending(&rig, "{\"op\":\"attach\",\"version\":1,\"name\":\"idle\"}\n{\"op\":");
    rig.tenant("served", 1, "").finish();
    silent.into_iter().chain([halfway]).for_each(Client::await_hangup);
    assert_eq!(idle.send(json!({"op": "lease"})).reply()["is"], "granted", "a tenant may be silent for ever");
}

#[test]
fn a_client_that_never_reads_await_hangup() {
    let rig = Rig::new(BOOKS_ONLY);
    let mut holder = Client::join(&rig, "a");
    assert_eq!(holder.send(json!({"op": "lease"})).reply()["is"], "granted");
    let mut deaf = Client::sending(&rig, "{\"op\":\"attach\",\"version\":1,\"name\":\"a\"}\n");
    let requests = "{\"op\":\"lease\"}\n{\"op\":\"done\"}\n".repeat(1000);
    assert!((0..10_000).any(|_| deaf.0.get_mut().write_all(requests.as_bytes()).is_err()));
    assert_eq!(rig.entry("a").unwrap().leases, 1);
}
