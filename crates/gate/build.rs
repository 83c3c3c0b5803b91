//! Compiles this crate a second time, as the shared library that is preloaded.
//!
//! `cargo install` installs programs only, so the library has to travel inside one.

use std::env;
use std::path::PathBuf;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=src");
    println!("cargo::rustc-check-cfg=cfg(preloaded)");
    let variable = |name| env::var(name).unwrap_or_default();
    let library = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR")).join("gate.so");
    let is_supported = variable("CARGO_CFG_TARGET_ENV") == "gnu"
        && ["x86_64", "aarch64"].contains(&variable("CARGO_CFG_TARGET_ARCH").as_str());
    if !is_supported {
        return std::fs::write(library, []).expect("OUT_DIR is writable");
    }
    let compiler = |source: &str| {
        let mut rustc = Command::new(env::var_os("RUSTC").expect("cargo sets RUSTC"));
        rustc.args([source, "--edition=2024", "--cap-lints=allow", "--target", &variable("TARGET")]);
        // Optimised in every profile: it runs on each launch of somebody else's program.
        rustc.args(["-Copt-level=3", "-Ccodegen-units=1", "-Cpanic=abort"]);
        rustc
    };
    let compiles = |rustc: &mut Command| rustc.status().expect("rustc can be run").success();
    let (sources, meter) =
        (variable("DEP_COTENANT_METER_SOURCES"), library.with_file_name("libcotenant_meter.rlib"));
    println!("cargo::rerun-if-changed={sources}");
    let mut rustc = compiler(&format!("{sources}/lib.rs"));
    rustc.args(["--crate-name=cotenant_meter", "--crate-type=rlib", "-o"]).arg(&meter);
    assert!(compiles(&mut rustc), "the meter does not compile");

    let mut rustc = compiler("src/lib.rs");
    rustc.args([
        "--crate-name=cotenant_gate",
        "--crate-type=cdylib",
        "--cfg=preloaded",
        "-Clto",
        "-Cstrip=symbols",
    ]);
    rustc.arg(format!("--extern=cotenant_meter={}", meter.display()));
    rustc.arg("-Clink-arg=-Wl,-Bsymbolic-functions");
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={linker}"));
    }
    rustc.arg("-o").arg(library);
    // A preloaded libgcc_s would take the place of a newer one that the program brings along.
    let mut standalone = Command::new(rustc.get_program());
    standalone.args(rustc.get_args()).arg("-lstatic:-bundle=gcc_eh");
    assert!(compiles(&mut standalone) || compiles(&mut rustc), "the launch gate does not compile");
}
