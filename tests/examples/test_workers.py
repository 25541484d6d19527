import concurrent.futures
import sys

import numpy as np
import pytest

from helpers import offline_python, python
from rltools_py import nn

pytestmark = [pytest.mark.unsanitized, pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback")]


def test_reduced_gradients_are_one_processs_on_the_joined_batch_and_the_workers_learn_alike(tmp_path):
    code = """
        import sys, numpy as np, rltools_py as rlt
        from torch import distributed
        from rltools_py.examples import ppo, ppo_distributed
        folder, rank = sys.argv[1], int(sys.argv[2])
        distributed.init_process_group("gloo", f"file://{folder}/group", rank=rank, world_size=2)
        model, x = rlt.nn.MLP(3, [64, 64], 1, seed=0), np.random.default_rng(0).normal(size=(2, 32, 3))[rank]
        model.backward(rlt.mse_loss(model.forward(x), x[:, 0]).d_predictions)
        ppo_distributed.average([model.flat_gradients])
        agent = ppo_distributed.train(ppo.Config(total_steps=700_000, progress=False))
        gradients = {name: p.grad for name, p in model.parameters().items()}
        np.savez(f"{folder}/{rank}", returns=agent.evaluate(), count=agent.normalizer.count, **gradients)
        distributed.destroy_process_group()
    """
    with concurrent.futures.ThreadPoolExecutor() as pool:
        list(pool.map(lambda rank: python(code, tmp_path, rank, GLOO_SOCKET_IFNAME="lo"), range(2)))
    first, second = (np.load(tmp_path / f"{rank}.npz") for rank in range(2))
    model, x = nn.MLP(3, [64, 64], 1, seed=0), np.random.default_rng(0).normal(size=(64, 3))
    model.backward(2 * (model.forward(x) - x[:, :1]) / 64)
    for name, parameter in model.parameters().items():
        np.testing.assert_allclose(first[name], parameter.grad, atol=1e-5)
    assert np.array_equal(first["returns"], second["returns"]) and first["returns"].mean() > -500
    assert first["count"] == 86 * 8192


def test_the_first_process_logs_and_saves_and_all_resume(tmp_path):
    code = """
        import dataclasses, sys, numpy as np
        from torch import distributed
        from rltools_py.examples import ppo, ppo_distributed
        folder, rank = sys.argv[1], int(sys.argv[2])
        distributed.init_process_group("gloo", f"file://{folder}/group", rank=rank, world_size=2)
        files = {"checkpoint": f"{folder}/saved{rank}", "csv": f"{folder}/log{rank}"}
        config = ppo.Config(total_steps=16_384, progress=False, **files)
        first = ppo_distributed.train(config)
        same = ppo_distributed.train(dataclasses.replace(config, resume=""))
        assert np.array_equal(same.evaluate(), first.evaluate())
        later = ppo_distributed.train(dataclasses.replace(config, resume="", total_steps=32_768))
        assert later.curve[:2] == first.curve and later.normalizer.count == 32_768
        print(later.evaluate())
        distributed.destroy_process_group()
    """
    with concurrent.futures.ThreadPoolExecutor() as pool:
        first, second = pool.map(lambda rank: python(code, tmp_path, rank, GLOO_SOCKET_IFNAME="lo"), range(2))
    assert first.stdout == second.stdout and not list(tmp_path.glob("*1"))
    assert np.loadtxt(tmp_path / "log0", delimiter=",", skiprows=1)[:, 0].tolist() == [8192, 16_384, 24_576, 32_768]


def test_the_ray_run_survives_the_loss_of_a_worker_and_resumes(tmp_path):
    code = """
        import dataclasses, ray, sys, warnings
        from rltools_py.examples import ppo_ray
        ray.init("local", num_cpus=2, include_dashboard=False, object_store_memory=10**8)
        rounds = []
        def sabotage(workers):
            rounds.append(list(workers))
            if len(rounds) == 3:
                ray.kill(workers[1])
        files = {"checkpoint": f"{sys.argv[1]}/saved", "csv": f"{sys.argv[1]}/log"}
        config = ppo_ray.Config(total_steps=200_000, progress=False, **files)
        with warnings.catch_warnings(record=True) as caught:
            first = ppo_ray.train(config, sabotage)
        assert sum("Worker 1 was lost" in str(warning.message) for warning in caught) == 1
        assert rounds[0][0] is rounds[-1][0] and rounds[0][1] is not rounds[-1][1]
        agent = ppo_ray.train(dataclasses.replace(config, resume="", total_steps=400_000))
        assert agent.curve[:25] == first.curve
        assert agent.normalizer.count == agent.curve[-1][0] >= 400_000 and agent.evaluate().mean() > -500
    """
    offline_python(code, tmp_path)
    assert np.loadtxt(tmp_path / "log", delimiter=",", skiprows=1)[:, 0].tolist() == [8192 * n for n in range(1, 50)]


@pytest.mark.parametrize("name", ["ppo_ray", "ppo_distributed"])
def test_it_draws_several_seeds(name, tmp_path):
    code = f"import sys; from rltools_py.examples import {name}; {name}.main(sys.argv[1:])"
    flags = ["--seeds", 2, "--total-steps", 8192, "--plot", tmp_path / "curves.svg"]
    assert "iqm" in offline_python(code, *flags).stdout and "IQM" in (tmp_path / "curves.svg").read_text()
