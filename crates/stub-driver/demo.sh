#!/usr/bin/env bash
# Opens a shell in which the guides can be followed with no GPU. It has a pretend card of 128 MiB, a socket of its
# own, and the programs of demo/. It needs rustc.
#
# Usage: bash crates/stub-driver/demo.sh [FOLDER]
# FOLDER holds what build.sh made. Without it, that is built first.
set -euo pipefail
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

driver=$(realpath "${1:-$scratch}")
if (($# == 0)); then
    echo "Building the stand-in driver..."
    (cd "$driver" && bash "$here/build.sh")
fi
export STUB_FOLDER="$scratch/card" COTENANT_SOCKET="$scratch/socket" LD_LIBRARY_PATH="$driver"
export PATH="$here/demo:$driver:$PATH:$here/../../target/release"
mkdir -p "$STUB_FOLDER"/{held,state,busy,dev}
echo 128 >"$STUB_FOLDER/capacity"
touch "$STUB_FOLDER/dev/nvidiactl"

echo "This shell has a pretend GPU. Type 'exit' to leave it."
# A user's own .bashrc could put a real driver back on the library path.
PS1='(stand-in) \$ ' bash --norc
