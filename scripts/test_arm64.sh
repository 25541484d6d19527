#!/usr/bin/env bash
# Builds for aarch64, and runs the tests that need only NumPy under qemu: test_arm64.sh VENV_BIN [PYTEST_ARGUMENT ...]
# It needs Debian's g++-aarch64-linux-gnu and qemu-user. All else is unpacked under build/arm64, and installs nothing.
set -euo pipefail
bin=$(realpath "$1")
shift
cd "$(dirname "$0")/.."
folder=$PWD/build/arm64
root=$folder/root packages=$folder/site-packages python=$folder/python

for program in aarch64-linux-gnu-g++ qemu-aarch64 apt-get; do
  command -v $program > /dev/null || { echo "$program is missing: install g++-aarch64-linux-gnu and qemu-user." >&2; exit 1; }
done

if [ ! -e "$root/.done" ]; then
  mkdir -p "$folder"/apt/{lists,archives}/partial "$root"
  touch "$folder/apt/status"
  apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User="$(id -un)"
    -o Dir::State="$folder/apt" -o Dir::State::status="$folder/apt/status" -o Dir::Cache="$folder/apt")
  "${apt[@]}" update
  "${apt[@]}" install --yes --download-only --no-install-recommends python3 libpython3-dev libstdc++6
  for package in "$folder"/apt/archives/*.deb; do dpkg-deb --extract "$package" "$root"; done
  touch "$root/.done"
fi

# The interpreter takes this script's name as its own, so the processes that it starts run under qemu too.
cat > "$python" << END
#!/bin/bash
export PYTHONHOME=$(printf %q "$root/usr") PYTHONPATH=$(printf %q "$packages")
exec $(printf %q "$(command -v qemu-aarch64)") -cpu neoverse-n1 -L $(printf %q "$root") -0 "\$0" $(printf %q "$root/usr/bin/python3") "\$@"
END
chmod +x "$python"
version=$("$python" -c "import sysconfig; print(sysconfig.get_python_version())")

if [ ! "$packages/.done" -nt pyproject.toml ]; then
  "$bin/python" -m pip install --quiet --no-warn-conflicts --upgrade --target "$packages" --python-version "$version" --only-binary :all: \
    --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 \
    numpy filelock platformdirs tqdm zlib-ng gymnasium pytest pytest-xdist hypothesis nanobind
  touch "$packages/.done"
fi

"$bin/cmake" -S . -B "$folder/cmake" -G Ninja --log-level WARNING -DCMAKE_MAKE_PROGRAM="$bin/ninja" \
  -DCMAKE_BUILD_TYPE=Release -DRLTOOLS_PY_WERROR=ON -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
  -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ -DCMAKE_CXX_FLAGS="-idirafter $root/usr/include" \
  -DCMAKE_CROSSCOMPILING_EMULATOR=env -DPython_EXECUTABLE="$python" \
  -DPython_INCLUDE_DIR="$root/usr/include/python$version" -Dnanobind_DIR="$packages/nanobind/cmake"
"$bin/cmake" --build "$folder/cmake" --parallel "$(nproc)"
rm -rf "$packages"/rltools_py*
cp -r python/rltools_py "$bin"/../lib/python*/site-packages/rltools_py-*.dist-info "$packages"
"$bin/cmake" --install "$folder/cmake" --prefix "$packages" > /dev/null

# The emulator of CUDA, long trainings and measurements of memory say nothing more under qemu.
CXX=aarch64-linux-gnu-g++ RLTOOLS_PY_CACHE=$folder/libraries RLTOOLS_PY_TESTS_NUMPY_ONLY=1 \
  RLTOOLS_PY_TESTS_RUNNER="qemu-aarch64 -L $(printf %q "$root")" \
  "$python" -m pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal -m "not unsanitized and not nvcc and not native_speed" "$@"
