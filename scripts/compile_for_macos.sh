#!/usr/bin/env bash
# Compiles all C++ that needs no Python for macOS on arm64, with Zig's clang: compile_for_macos.sh VENV_BIN
# Nothing is linked or run.
set -euo pipefail
python=$1/python
cd "$(dirname "$0")/.."
folder=build/macos
mkdir -p $folder
"$python" scripts/generate_shapes.py bindings/shapes.toml $folder

compile() {
  "$python" -m ziglang c++ -target aarch64-macos.11.0 -std=c++17 -O3 -g0 -fno-math-errno -ffp-contract=fast \
    -Wall -Wextra -Werror -I bindings -isystem vendor/rl-tools/include -c "$1" -o "$folder/${1//\//_}.o"
}
export -f compile
export python folder
sources=$(find bindings $folder -name '*.cpp' -not -path 'bindings/python/*')
xargs -P "$(getconf _NPROCESSORS_ONLN)" -I {} bash -c 'compile {}' <<< "$sources"
echo "Compiled $(wc -l <<< "$sources") files for macOS on arm64."
