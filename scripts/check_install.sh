#!/usr/bin/env bash
# Installs the committed tree in a clean environment outside the checkout, trains, and exports C++.
# From the wheel, it runs the examples with no compiler on the path. That needs Linux, for its network namespaces.
# Usage: [PYTHON=python3.10] scripts/check_install.sh wheel|sdist|git [more requirements, such as numpy==1.26.4]
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
kind=$1
shift
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
export RLTOOLS_PY_CACHE=$work/cache
"${PYTHON:-python3}" -m venv env
python=$work/env/bin/python

if [ "$kind" = git ]; then
    package=git+file://$root
else
    git clone --quiet "$root" tree
    "$python" -m pip install --quiet build
    "$python" -m build "--$kind" --outdir dist tree > build.log 2>&1 || { cat build.log; exit 1; }
    package=$(echo "$work"/dist/*)
fi
"$python" -m pip install --quiet "$package" "$@"

exporting="from rltools_py import nn; nn.MLP(5, [7], 3).export_cpp('model.h')"
bare=(env -u CXX PATH="$work/env/bin" RLTOOLS_PY_CACHE="$work/other" "$python")
without_compiler() { "${bare[@]}" "$@"; }
# Ray looks for the machine's address and for cloud metadata, so it gets a network with only a loopback.
offline() { unshare --map-root-user --net sh -c 'ip link set lo up && exec "$@"' sh "${bare[@]}" "$@"; }
"$python" -c "$exporting"
without_compiler -m rltools_py.examples.ppo --no-progress
if [ "$kind" = wheel ]; then
    for example in ppo_recurrent sac td3 tqc dqn iql; do
        without_compiler -m "rltools_py.examples.$example" --no-progress
    done
    without_compiler -m rltools_py.examples.finetune
    "$python" -m pip install --quiet "${package}[sweep,plot]"
    without_compiler -m rltools_py.examples.ppo --seeds 3 --plot curves.png
    "$python" -m pip install --quiet --constraint "$root/constraints.txt" "${package}[torch,ray]"
    short=(--no-progress --total-steps 20000)
    without_compiler -m rltools_py.examples.ppo_torch "${short[@]}"
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0 offline -m rltools_py.examples.ppo_ray "${short[@]}"
    without_compiler -m torch.distributed.run --standalone --nproc-per-node 2 -m rltools_py.examples.ppo_distributed "${short[@]}"
    if without_compiler -c "$exporting" 2> error.log; then exit 1; fi
    grep --quiet CompileError error.log
    "$python" -m pip install --quiet "${package}[compiler]"
    without_compiler -c "$exporting"
fi
"$python" -c "import numpy, platform; print('$kind: Python', platform.python_version(), 'NumPy', numpy.__version__, 'passed')"
