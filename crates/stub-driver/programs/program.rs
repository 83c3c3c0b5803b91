//! A GPU program for the stub driver. It holds the MiB that its argument says, then those that each line of its
//! input says, and reports each. When the input ends it makes one more call, which waits while it is suspended.

#[link(name = "cuda")]
unsafe extern "C" {
    safe fn stubHold(mib: u64) -> i32;
}

fn hold(mib: u64) {
    if stubHold(mib) != 0 {
        println!("out of memory");
        std::process::exit(9);
    }
}

fn main() {
    let mut held = None;
    for line in std::env::args().skip(1).chain(std::io::stdin().lines().map_while(Result::ok)) {
        hold(*held.insert(line.parse().unwrap()));
        // One write, since others share the pipe.
        print!("{}", format!("holding {line} in {}\n", std::process::id()));
    }
    held.map(hold);
}
