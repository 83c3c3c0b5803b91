//! A stand-in for nvidia-cuda-mps-control. Its daemon is only a file in the pipe folder, which names its card.

#[path = "../src/folder.rs"]
mod folder;

use std::path::PathBuf;
use std::{env, fs, process};

const SERVER: &str = "77";

fn fail(message: &str) -> ! {
    eprintln!("{message}");
    process::exit(1)
}

fn main() {
    let control = PathBuf::from(env::var_os("CUDA_MPS_PIPE_DIRECTORY").unwrap()).join("control");
    match (env::args().any(|word| word == "-d"), control.exists()) {
        (true, true) => fail("An instance of this daemon is already running"),
        (false, false) => fail("Cannot find MPS control daemon process"),
        (true, false) if folder::path("mps-error").exists() => fail(&folder::read("mps-error")),
        (true, false) => {
            let card = env::var("CUDA_VISIBLE_DEVICES").unwrap_or_default();
            folder::append("mps", format!("start {card}\n"));
            return fs::write(control, card).unwrap();
        }
        (false, true) => {}
    }
    let clients = || (0..folder::cards()).flat_map(folder::holders).map(|it| it.0).filter(|&pid| folder::is_client(pid));
    for line in std::io::stdin().lines().map(Result::unwrap) {
        match line.split(' ').collect::<Vec<_>>()[..] {
            ["get_server_list"] => println!("{SERVER}"),
            ["get_client_list", SERVER] => clients().for_each(|pid| println!("{pid}")),
            ["quit"] => {
                fs::remove_file(&control).unwrap();
                folder::append("mps", format!("quit with {} clients\n", clients().count()));
            }
            _ => println!("Invalid command"),
        }
    }
}
