use std::fs;
use std::path::{Path, PathBuf};

use cotenant_core::*;
use tempfile::TempDir;

use crate::script::*;
use crate::{LogReader, LogWriter, ReadError, Results, replay};

/// Jobs of one tenant, with the commands that the scheduler gives for them.
fn scheduled(jobs: u64) -> Script {
    let mut script = Script::resident([foreground("a")]);
    let mut scheduler = Scheduler::new(script.header.config.clone());
    (0..jobs).for_each(|job| _ = script.at(job).arrive(0));
    for step in &mut script.steps {
        step.commands.clear();
        scheduler.step(step.at, &step.events, &mut step.commands);
    }
    script
}

fn stored(script: &Script, name: &str) -> (TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(name);
    let mut writer = LogWriter::create(&path, &script.header).unwrap();
    let ending = script.play(&mut writer);
    writer.finish(Some(&ending)).unwrap();
    (folder, path)
}

fn read(path: &Path) -> Result<(Vec<Step>, bool), ReadError> {
    let mut steps = Vec::new();
    let end = LogReader::open(path)?.feed(&mut steps)?;
    Ok((steps, end.cut_short))
}

fn edit(path: &Path, change: impl FnOnce(String) -> String) {
    fs::write(path, change(fs::read_to_string(path).unwrap())).unwrap();
}

#[test]
fn a_log_longer_than_the_backlog_reads_back_whole() {
    let mut script = scheduled(5);
    (5..40_000).for_each(|at| _ = script.at(at));
    for name in ["log.jsonl", "log.jsonl.gz"] {
        let (_folder, path) = stored(&script, name);
        assert_eq!(read(&path).unwrap(), (script.steps.clone(), false));
        assert_eq!(fs::read(&path).unwrap()[0] == b'{', name == "log.jsonl");
    }
}

#[test]
fn a_log_cut_anywhere_gives_the_steps_before_the_cut() {
    let script = scheduled(300);
    for name in ["log.jsonl", "log.jsonl.gz"] {
        let (_folder, path) = stored(&script, name);
        let whole = fs::read(&path).unwrap();
        for length in (whole.len() / 2..whole.len() - 40).step_by(whole.len() / 37) {
            fs::write(&path, &whole[..length]).unwrap();
            let (steps, cut_short) = read(&path).unwrap();
            assert!(cut_short && script.steps.starts_with(&steps) && steps.len() > 2, "{name} at {length}");
        }
        assert!(Results::read(&path).unwrap().warnings[0].contains("cut short"));
    }
}

#[test]
fn a_failed_run_keeps_its_log() {
    let (script, folder) = (scheduled(5), tempfile::tempdir().unwrap());
    let path = folder.path().join("log");
    script.play(&mut LogWriter::create(&path, &script.header).unwrap());
    assert_eq!(read(&path).unwrap(), (script.steps, true));
}

#[test]
fn a_journal_can_be_read_while_its_writer_lives() {
    let (script, folder) = (scheduled(5), tempfile::tempdir().unwrap());
    for path in ["log", "log.gz"].map(|name| folder.path().join(name)) {
        let mut journal = LogWriter::journal(&path, &script.header).unwrap();
        script.play(&mut journal);
        let caught_up = (0..3000).any(|_| {
            std::thread::sleep(std::time::Duration::from_millis(10));
            read(&path).unwrap().0 == script.steps
        });
        assert!(caught_up);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_disk_is_reported_and_holds_nobody_up() {
    let mut script = scheduled(5);
    (5..100_000).for_each(|at| _ = script.at(at));
    let mut writer = LogWriter::create("/dev/full", &script.header).unwrap();
    let ending = script.play(&mut writer);
    assert_eq!(writer.finish(Some(&ending)).unwrap_err().kind(), std::io::ErrorKind::StorageFull);
}

#[test]
fn damage_is_named_with_its_line() {
    let complaint = |change: fn(String) -> String| {
        let (_folder, path) = stored(&scheduled(5), "log");
        edit(&path, change);
        read(&path).unwrap_err().to_string()
    };
    assert!(
        complaint(|log| log.replacen("loaded", "lauded", 1)).contains("log:3:27: unknown variant `lauded`")
    );
    assert!(complaint(|log| log.replace("{\"at\":3000000", "{\"at\":3")).contains("log:7:1: time goes back"));
    assert!(complaint(|log| log.repeat(2)).contains("goes on after its ending"));
    assert!(complaint(|log| log.replace("\"version\":1", "\"version\":2")).contains("upgrade cotenant"));
    assert!(complaint(|_| "{\n  \"tenants\": []\n}".into()).contains("no log header"));
    assert!(complaint(|_| String::new()).contains("is empty"));
}

#[test]
fn windows_encodings_are_read() {
    let script = Script::resident([background("検出 🎥")]);
    let (_folder, path) = stored(&script, "file");
    for text in [fs::read_to_string(&path).unwrap(), script.results().to_json()] {
        let text = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let utf16 = |order: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(order).collect::<Vec<u8>>();
        for bytes in [text.clone().into_bytes(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
            fs::write(&path, bytes).unwrap();
            assert_eq!(Results::read(&path).unwrap(), script.results());
        }
    }
}

#[test]
fn replay_finds_the_first_command_that_differs() {
    let (_folder, path) = stored(&scheduled(5), "log");
    let replayed = || replay(LogReader::open(&path).unwrap()).unwrap();
    assert!(replayed().identical() && replayed().commands > 2);
    edit(&path, |log| log.replacen("\"ground\":\"deadline\"", "\"ground\":\"floor\"", 1));
    let difference = replayed().difference.unwrap();
    assert_eq!((difference.line, difference.command), (4, 1));
    assert!(!replayed().to_string().contains("older"));
    edit(&path, |log| log.replace(&format!("revision\":{REVISION}"), "revision\":0"));
    assert!(replayed().to_string().contains("an older scheduler"));
}
