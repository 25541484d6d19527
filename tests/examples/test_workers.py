import concurrent.futures
import subprocess
import sys
import textwrap

import numpy as np
import pytest

from helpers import python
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


def test_the_ray_run_survives_the_loss_of_a_worker():
    # Ray looks for the machine's address and for cloud metadata, so it gets a network with only a loopback.
    isolated = ["unshare", "--map-root-user", "--net"]
    if subprocess.run(["env", *isolated, "true"], capture_output=True).returncode:
        pytest.skip("no network namespaces")
    code = """
        import fcntl, socket, struct, warnings
        fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 1))  # SIOCSIFFLAGS: up
        import os
        os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        import ray
        from rltools_py.examples import ppo_ray
        ray.init("local", num_cpus=2, include_dashboard=False, object_store_memory=10**8)
        rounds = []
        def sabotage(workers):
            rounds.append(list(workers))
            if len(rounds) == 3:
                ray.kill(workers[1])
        with warnings.catch_warnings(record=True) as caught:
            agent = ppo_ray.train(ppo_ray.Config(total_steps=400_000, progress=False), sabotage)
        assert sum("Worker 1 was lost" in str(warning.message) for warning in caught) == 1
        assert rounds[0][0] is rounds[-1][0] and rounds[0][1] is not rounds[-1][1]
        assert agent.normalizer.count == agent.curve[-1][0] >= 400_000 and agent.evaluate().mean() > -500
    """
    command = [*isolated, sys.executable, "-c", textwrap.dedent(code)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
