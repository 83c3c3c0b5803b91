//! The mark that a supervisor puts on what it starts, so that orphans are still found if it is killed.
//!
//! It stands in the environment. Between `fork` and `exec` a child still shows its parent's, so it has a name for a mark.

use std::ffi::{CString, OsStr};
use std::process::{Child, Command};
use std::{fs, io};

use nix::sys::prctl::{get_name, set_name};

use super::process::Process;

pub const VARIABLE: &str = "COTENANT_MARK";

/// The kernel keeps 15 bytes of a name, and marks differ most at their ends.
fn name_for(mark: &str) -> Vec<u8> {
    [b"cotenant", &mark.as_bytes()[mark.len().saturating_sub(7)..]].concat()
}

/// Starts a process that bears `mark` from its first moment.
pub fn spawn(command: &mut Command, mark: &str) -> io::Result<Child> {
    let own_name = get_name()?;
    set_name(&CString::new(name_for(mark))?)?;
    let child = command.env(VARIABLE, mark).spawn();
    let _ = set_name(&own_name);
    child
}

/// Nothing while the process is in `exec`, when it has lost the name and shows no environment yet.
pub fn is_on(process: Process, mark: &str) -> Option<bool> {
    // In this order, since `exec` gives up the old environment before the name.
    let name = fs::read(format!("/proc/{}/comm", process.pid)).unwrap_or_default();
    if name.trim_ascii_end() == name_for(mark) {
        return Some(true);
    }
    match process.environment() {
        Some(variables) if variables.is_empty() => None,
        variables => Some(variables.is_some_and(|it| it.get(OsStr::new(VARIABLE)) == Some(&mark.into()))),
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::os::unix::net::UnixStream;
    use std::os::unix::process::CommandExt;
    use std::process::Stdio;

    use super::*;

    #[test]
    #[allow(unsafe_code, reason = "it holds a child between `fork` and `exec`")]
    fn a_child_bears_its_mark_before_and_after_it_runs_its_program() {
        const MARKS: [&str; 2] = ["7.1798790988201865878", "7.1798790988201865879"];
        let (mut ours, mut its) = UnixStream::pair().unwrap();
        let mut command = Command::new("sh");
        command.args(["-c", "echo; read line"]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let pause = move || its.write_all(&std::process::id().to_ne_bytes()).and(its.read_exact(&mut [0]));
        // SAFETY: it only writes and reads.
        unsafe { command.pre_exec(pause) };
        let parent = std::thread::spawn(move || {
            let name = get_name();
            (spawn(&mut command, MARKS[0]).unwrap(), get_name() == name)
        });
        let mut pid = [0; 4];
        ours.read_exact(&mut pid).unwrap();
        let process = Process::find(i32::from_ne_bytes(pid)).unwrap();
        let before = MARKS.map(|mark| is_on(process, mark));

        ours.write_all(&[0]).unwrap();
        let (mut child, has_its_name_back) = parent.join().unwrap();
        child.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
        let after = MARKS.map(|mark| is_on(process, mark));
        child.wait().unwrap();
        assert_eq!([before, after], [[Some(true), Some(false)]; 2]);
        assert!(has_its_name_back);
    }
}
