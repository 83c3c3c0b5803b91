#!/usr/bin/env bash
# Builds the stub driver and its programs into the current folder, with rustc alone.
set -euo pipefail
here=$(dirname "${BASH_SOURCE[0]}")
build() { "${RUSTC:-rustc}" --edition=2024 -Awarnings -Cstrip=symbols -L. "$here/$1" "${@:2}"; }

build src/lib.rs --crate-type=cdylib -Copt-level=1 -Cdebug-assertions -Clink-arg=-Wl,-Bsymbolic,-soname,libcuda.so.1 -o libcuda.so
ln -sf libcuda.so libcuda.so.1
ln -sf libcuda.so libnvidia-ml.so.1
build programs/program.rs -o program
build programs/server.rs -o server
build programs/launcher.rs -o launcher
build programs/mps_control.rs -o nvidia-cuda-mps-control
build programs/plugin.rs --crate-type=cdylib -o libplugin.so
build programs/managed.rs --crate-type=cdylib -o libmanaged.so
build programs/bystander.rs --crate-type=cdylib --cfg=library -o libbystander.so
build programs/bystander.rs -o bystander
