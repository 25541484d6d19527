"""Threads, signals and memory."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import rltools_py as rlt
from helpers import close, gradients, mlp, python, same
from rltools_py import envs, nn

LONG_CALLS = """
    import numpy as np, rltools_py as rlt
    from rltools_py import envs, nn
    model = nn.MLP(3, [3000, 3000], 1, seed=0)
    policy, normalizer = nn.GaussianPolicy(model), rlt.RunningNormalizer(3)
    runner = rlt.OnPolicyRunner(envs.Pendulum(8), policy, 200_000, normalizer=normalizer)
"""


def test_calls_on_one_model_are_atomic(random):
    model, inputs = mlp(), [random.normal(size=(size, 3)) for size in (3, 300, 700, 2000)]
    expected = [model(x) for x in inputs]
    model.forward(inputs[2])
    model.backward(np.ones(700))
    once = gradients(model)

    def work(index):
        for _ in range(50):
            same(model(inputs[index]), expected[index])
            model.backward(np.ones(700))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    close(gradients(model) / 201, once, 1e-3)


def test_runners_that_share_a_policy_and_a_normalizer_lose_no_rows():
    policy, normalizer = nn.GaussianPolicy(mlp()), rlt.RunningNormalizer(3)
    runners = [rlt.OnPolicyRunner(envs.Pendulum(16), policy, 64, normalizer=normalizer) for _ in range(2)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda index: runners[index % 2].collect(), range(200)))
    assert normalizer.count == 200 * 16 * 64


@pytest.mark.native_speed
def test_a_busy_thread_does_not_starve_another():
    policy, stop = nn.GaussianPolicy(mlp()), threading.Event()
    runner, deadline = rlt.OnPolicyRunner(envs.Pendulum(64), policy, 512), time.monotonic() + 60

    def collect():
        while not stop.is_set() and time.monotonic() < deadline:
            runner.collect()
        return stop.is_set()

    with ThreadPoolExecutor(1) as pool:
        stopped = pool.submit(collect)
        for _ in range(100):
            time.sleep(0.001)
            policy.model([0, 0, 0])
        stop.set()
    assert stopped.result()


@pytest.mark.parametrize(
    "call",
    ["runner.collect()", "model(np.zeros((4_000_000, 3)))", "rlt.evaluate(envs.Pendulum(8), policy, 10**6)"],
)
@pytest.mark.native_speed
def test_a_long_call_releases_the_gil_and_answers_ctrl_c(call):
    # The call would take minutes, and the signal comes from a thread that needs the GIL to send it.
    python(f"""{LONG_CALLS}
    import os, signal, threading
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.alarm(30)
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    try:
        {call}
    except KeyboardInterrupt:
        assert normalizer.count == 0 and model([0, 0, 0]).shape == (1,)
    else:
        raise AssertionError
    """)


@pytest.mark.native_speed
def test_an_interrupted_pass_changes_nothing():
    python(f"""{LONG_CALLS}
    import signal
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    def interrupt(call, *arguments):
        signal.setitimer(signal.ITIMER_REAL, 0.02)
        try:
            call(*arguments)
        except KeyboardInterrupt:
            return
        raise AssertionError
    x, bias = np.ones((4000, 3), "float32"), model.parameters()["2.biases"]
    model.forward(x)
    interrupt(model.backward, np.ones(4000, "float32"))
    assert not bias.grad.any()
    model.forward(x[:2])
    interrupt(model.forward, x)
    model.backward([1, 1])
    assert bias.grad[0] == 2
    """)


def test_the_interpreter_exits_cleanly_while_daemon_threads_work():
    python("""
        import threading, time, rltools_py as rlt
        from rltools_py import envs, nn
        def work(model):
            runner = rlt.OnPolicyRunner(envs.Pendulum(64), nn.GaussianPolicy(model), 64)
            while True:
                runner.collect()
        native = nn.MLP(3, [64, 64], 1)
        for model in (native, native, lambda x: x[:, 0]):
            threading.Thread(target=work, args=(model,), daemon=True).start()
        time.sleep(0.2)
    """)


@pytest.mark.unsanitized
def test_collecting_and_training_allocate_nothing_that_grows():
    python("""
        import resource, sys, rltools_py as rlt
        from rltools_py import envs, nn, optim
        policy, critic = nn.GaussianPolicy(nn.MLP(3, [64, 64], 1)), nn.MLP(3, [64, 64], 1)
        runner = rlt.OnPolicyRunner(
            envs.Pendulum(2), policy, 4, critic=critic, normalizer=rlt.RunningNormalizer(3), step_limit=3
        )
        optimizer = optim.Adam([policy, critic], lr=1e-6)
        fit = rlt.jit(lambda batch: [optimizer.minimize(critic(batch.observations).var()), batch.indices])
        def train(rounds):
            for _ in range(rounds):
                rollout = runner.collect()
                for batch in rollout.minibatches(8, advantages=rollout.gae()[0]):
                    optimizer.zero_grad()
                    log_probs, _ = policy.forward(batch.observations, batch.actions)
                    policy.backward(rlt.ppo_loss(log_probs, batch.log_probs, batch.advantages).d_log_probs)
                    optimizer.step()
                    fit(batch)
            return sys.getallocatedblocks(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        (blocks, peak), (later_blocks, later_peak) = train(3000), train(30_000)
        assert later_blocks - blocks < 300 and later_peak < 1.02 * peak
    """)
