"""eUDRL's operations give the same results, from the same draws, whatever they are traced for."""

import jax
import jax.numpy as jnp
import numpy as np
import oracles
import pytest
from jax.extend.core import jaxprs_in_params
from numpy.testing import assert_allclose, assert_array_equal

import jaxudrl as ju
from jaxudrl._ops import keys
from jaxudrl._ops.counting import segment_counter
from jaxudrl._tracing.target import tracing_for
from jaxudrl.commands import model_of
from jaxudrl.eudrl.segments import selection

KEY = jax.random.key(3)
TARGETS = ("cpu", "plain", "fused")


def on_each_target(function):
    results = []
    for target in TARGETS:
        with tracing_for(target):
            results.append(jax.device_get(jax.jit(lambda: function())()))
    return results


def counter(task, batch_size, segments="all"):
    return segment_counter(model_of(task), task.mdp.initial, task.commands, batch_size, selection(segments))


def equations(jaxpr):
    for equation in jaxpr.eqns:
        yield equation
        for inner in jaxprs_in_params(equation.params):
            yield from equations(inner)


@pytest.mark.parametrize("x64", [False, True])
def test_random_numbers_are_the_same(x64):
    def numbers():
        key, dtype = keys.fold_in(KEY, 5), jnp.zeros(()).dtype
        pair = jnp.stack(keys.uniform_pair(key, (3, 4), dtype))
        alone = jnp.stack(keys.uniform_pair_at(key, jnp.int32(6), 12, dtype))
        return jax.random.key_data(key), keys.uniform(key, (7,), dtype), pair, alone

    with jax.enable_x64(x64):
        first, *others = on_each_target(numbers)
    assert_array_equal(first[2][:, 1, 2], first[3])
    for other in others:
        jax.tree.map(assert_array_equal, first, other)


@pytest.mark.parametrize(
    ("sizes", "batch_size", "segments", "x64"),
    [
        ({"horizon": 4}, 4099, "all", False),
        ({"states": 9, "actions": 3, "goals": 4, "branching": 2}, 300, "trailing", False),
        ({"horizon": 2}, 300, "diagonal", True),
        ({"horizon": 35}, 20, "all", False),
    ],
)
def test_counts_are_those_of_the_blocks_trajectories(sizes, batch_size, segments, x64):
    with jax.enable_x64(x64):
        task, policy = oracles.random_task(0, **sizes)
        blocks = -(-batch_size // 4096)
        paths = []
        for block in range(blocks):
            batch = ju.sampling.trajectories(jax.random.fold_in(KEY, block), task, policy, -(-batch_size // blocks))
            paths += [(1, g, s[: n + 1], a[:n]) for s, a, n, g in zip(*jax.device_get(batch), strict=True)]
        count, policy = counter(task, batch_size, segments), task.checked_policy(policy)
        for counts in on_each_target(lambda: count(KEY, policy)):
            assert_array_equal(counts, oracles.segment_counts(task, paths[:batch_size], segments))


LEARNERS = {
    "exact, dense": lambda: ju.eudrl.exact(oracles.random_task(1)[0], "random", normalised=True),
    "exact, sparse": lambda: ju.eudrl.exact(ju.CommandExtension(ju.envs.chain(8, 3, 0.3)), horizon_free=True),
    "sampled": lambda: ju.eudrl.sampled(ju.CommandExtension(ju.envs.chain(8, 3, 0.3)), 50, epsilon=0.1),
    "one step": lambda: ju.eudrl.sampled(ju.CommandExtension(ju.envs.two_state(0.6)), 1000),
}


@pytest.mark.parametrize("name", LEARNERS)
def test_learners_agree_and_take_no_detours_off_the_cpu(name):
    learner = LEARNERS[name]()

    def iteration():
        state = learner.step(KEY, learner.init(KEY))
        return state.policy, learner.metrics(state)

    first, *others = on_each_target(iteration)
    for other in others:
        jax.tree.map(lambda x, y: assert_allclose(x, y, atol=1e-6), first, other)
    for target in TARGETS[1:]:
        with tracing_for(target):
            program = str(jax.make_jaxpr(lambda: iteration())())
        assert not any(word in program for word in ("optimization_barrier", "jaxudrl_by_layout", "complex"))


@pytest.mark.parametrize(("horizon", "segments"), [(5, "all"), (40, "all"), (5, "diagonal")])
def test_a_fused_pass_holds_one_trajectory(horizon, segments):
    task, policy = oracles.random_task(2, states=8, horizon=horizon, branching=2)
    with tracing_for("fused"):
        program = jax.make_jaxpr(counter(task, 777, segments))(KEY, task.checked_policy(policy))
    (loop,) = (e for e in equations(program.jaxpr) if e.primitive.name == "scan" and e.params["length"] == 777)
    assert [(x.aval.shape, x.aval.dtype) for x in loop.outvars] == [(policy.shape, np.int32)]
    for equation in equations(next(jaxprs_in_params(loop.params))):
        if equation.primitive.name != "reshape":
            assert all(x.aval.size <= horizon or x.aval.size == policy.size for x in equation.outvars), equation
