//! The `cotenant` program.

fn main() -> std::process::ExitCode {
    cotenant::command_line()
}
