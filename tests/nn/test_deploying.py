import subprocess

import numpy as np
import pytest

import rltools_py as rlt
from helpers import close, normalizer_for
from optional import onnxruntime
from rltools_py import nn

MAIN = """
#include <cstdio>
#include "policy.h"
namespace actor = rl_tools::checkpoint::actor;
int main() {
    float observation[actor::OBSERVATION_DIM], action[actor::ACTION_DIM];
    while (true) {
        for (float& x : observation) if (std::scanf("%f", &x) != 1) return 0;
        actor::act(observation, action);
        for (float x : action) std::printf("%.9g ", x);
    }
}
"""
MODELS = {
    "mlp": lambda: nn.MLP(3, [8], 2, seed=0),
    "gru": lambda: nn.Sequential(3, nn.GRU(5), nn.Dense(2), seed=0),
    "image": lambda: nn.Sequential((2, 4, 5), nn.Conv2d(3, 3, activation="relu"), nn.Flatten(), nn.Dense(2), seed=0),
}


@pytest.mark.unsanitized
@pytest.mark.parametrize("kind", MODELS)
def test_a_whole_program_acts_as_the_policy_does(kind, tmp_path, random):
    policy, bounds = nn.GaussianPolicy(MODELS[kind]()), ([-0.1, -np.inf], 0.2)
    x, normalizer = random.normal(0, 3, (9, 1, *np.ravel(policy.model.input_dim))), None
    if kind == "mlp":
        normalizer = normalizer_for(3)
    expected = policy(normalizer.normalize(x) if normalizer else x).clip(*bounds)[:, 0]
    policy.export_cpp(tmp_path / "policy.h", normalizer, bounds=bounds)
    (tmp_path / "main.cpp").write_text(MAIN)
    subprocess.run(["c++", "-std=c++17", "-I", rlt.get_include(), "main.cpp", "-o", "main"], cwd=tmp_path, check=True)
    done = subprocess.run(tmp_path / "main", input=" ".join(map(str, x.ravel())), capture_output=True, text=True)
    close(np.array(done.stdout.split(), float).reshape(9, 2), expected, 1e-5)
    if kind == "mlp":
        policy.export_onnx(tmp_path / "file", normalizer, bounds=bounds)
        session = onnxruntime.InferenceSession(tmp_path / "file")
        close(session.run(None, {"input": x[:, 0].astype("float32")})[0], expected, 1e-5)
