//! Tells the gate's build script where these sources are, in a checkout or in a registry's folder.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let folder = std::env::var("CARGO_MANIFEST_DIR").expect("cargo sets CARGO_MANIFEST_DIR");
    println!("cargo::metadata=sources={folder}/src");
}
