import pytest

from helpers import python


@pytest.mark.unsanitized
def test_views_and_batches_go_to_jax():
    # In a process of its own, since JAX's threads do not survive the forks of other tests.
    python("""
        import jax.numpy as jnp, numpy as np, rltools_py as rlt
        policy = rlt.nn.GaussianPolicy(rlt.nn.MLP(3, [64, 64], 1))
        r = rlt.OnPolicyRunner(rlt.envs.Pendulum(2), policy, 8).collect()
        buffer, named = rlt.ReplayBuffer(3, 1, 16, num_envs=2), rlt.DictReplayBuffer(8)
        buffer.extend(r.observations, r.actions, r.rewards, r.observations, r.terminated)
        named.extend({"x": r.observations})
        weights = policy.parameters()["1.weights"].value
        for array in (r.observations, r.rewards, weights, named["x"], buffer.sample(4).observations):
            assert np.array_equal(jnp.from_dlpack(array), array)
        assert np.array_equal(jnp.asarray(buffer.observations), buffer.observations)  # strided, so copied
    """)
