//! The guides, typed into the stand-in's shell as a reader would.
//!
//! A `ron` listing is saved under the name in its first line. Each `$` line of a `console` listing is run, and must
//! print what follows it, where `...` stands for any lines. An `sh` listing needs the reader's own programs.

use std::path::Path;
use std::process::Command;

use super::rig::{Program, eventually};
use crate::docs::Page;
use crate::stub_driver::STUBS;
use crate::support::{Sandbox, in_repository};

/// Whether `lines` are the `expected` ones.
fn fits(expected: &[String], lines: &[String]) -> bool {
    match expected.split_first() {
        None => lines.is_empty(),
        Some((first, rest)) if first == "..." => (0..=lines.len()).any(|skip| fits(rest, &lines[skip..])),
        Some((first, rest)) => lines.first() == Some(first) && fits(rest, &lines[1..]),
    }
}

fn lines(text: &str) -> Vec<String> {
    text.lines().map(str::to_owned).collect()
}

/// The lines with each figure blanked out, since a live table's depend on the machine's speed.
fn shapes(text: &str) -> Vec<String> {
    let shape = |word| if str::starts_with(word, |it: char| it.is_ascii_digit()) { "#" } else { word };
    text.lines().map(|line| line.split_whitespace().map(shape).collect::<Vec<_>>().join(" ")).collect()
}

struct Shell {
    program: Program,
    sandbox: Sandbox,
}

impl Shell {
    fn open() -> Self {
        let sandbox = Sandbox::new();
        let folder = Path::new(env!("CARGO_BIN_EXE_cotenant")).parent().unwrap();
        let mut command = Command::new("bash");
        command.arg(in_repository("crates/stub-driver/demo.sh")).arg(&*STUBS).current_dir(sandbox.path(""));
        command.env("PATH", format!("{}:{}", folder.display(), std::env::var("PATH").unwrap()));
        command.env("TMPDIR", sandbox.path(""));
        let mut program = Program::start(command);
        // A plan computes for seconds, and for much longer on a busy machine.
        program.patience *= 10;
        Self { program, sandbox }
    }

    fn output(&mut self, command: &str) -> String {
        self.program.say(&format!("{{ {command}; }} >output 2>&1 </dev/null; echo ended with $?"));
        let code = self.program.await_text("ended with ");
        let output = self.sandbox.read("output");
        assert!(code == "0" || output.contains("NOT OK"), "`{command}` exits {code}:\n{output}");
        output
    }

    fn enter(&mut self, command: &str, expected: &str) {
        if command.ends_with('&') {
            self.program.say(command);
            expected.lines().for_each(|line| _ = self.program.await_text(line));
            // A reader types slowly enough for the daemon to be up, and for tenants to join in order.
            let name = command.split(' ').skip_while(|word| *word != "--name").nth(1).unwrap_or("tenants");
            let probe = format!("cotenant status --json | grep -c '\"{name}\"' && echo yes || echo no");
            eventually(&format!("status has {name}"), || {
                self.output(&probe).ends_with("yes\n").then_some(())
            });
        } else if command == "cotenant status" {
            // A busy machine adds notes below the tables.
            let shape = shapes(&format!("{expected}..."));
            eventually(&format!("status shows\n{expected}"), || {
                let output = self.output(command);
                // The harness shows this only if the test fails.
                println!("{output}");
                fits(&shape, &shapes(&output)).then_some(())
            });
        } else {
            let output = self.output(command);
            assert!(
                fits(&lines(expected), &lines(&output)),
                "`{command}` prints\n{output}\nand not\n{expected}"
            );
        }
    }
}

fn follow(guide: &str) {
    let page = Page::read(&in_repository(&format!("docs/guides/{guide}.md")));
    assert!(!page.listings_in("console").is_empty());
    let mut shell = Shell::open();
    for (language, text) in &page.listings {
        if language == "ron" {
            shell.sandbox.write(text.lines().next().unwrap().strip_prefix("// ").unwrap(), text);
        } else if language == "console" {
            for step in text.strip_prefix("$ ").unwrap().trim_end().split("\n$ ") {
                let step = format!("{step}\n");
                let (command, expected) = step.split_once('\n').unwrap();
                shell.enter(command, expected);
            }
        }
    }
    // It ends only if the guide has stopped all that it started.
    shell.program.say("wait");
    shell.program.finish();
}

#[test]
fn services_that_do_not_fit_together() {
    follow("services");
}

#[test]
fn a_camera_beside_training() {
    follow("camera");
}

#[test]
fn will_this_fit_on_that_card() {
    follow("will-it-fit");
}

#[test]
fn only_an_ellipsis_excuses_a_line() {
    let output = lines("a\nb\nc");
    for (expected, is_right) in [("a\nb\nc", true), ("...\nb\n...", true), ("a\nc", false), ("...\nb", false)]
    {
        assert_eq!(fits(&lines(expected), &output), is_right, "{expected}");
    }
    assert_eq!(shapes("chat  swapped  80 MiB"), shapes("chat swapped 4.5 MiB"));
    assert_ne!(shapes("chat  swapped  80 MiB"), shapes("chat resident 80 MiB"));
}
