"""What every algorithm promises."""

import functools
import re
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import quiet_sweep
from walks import kernels_of

import jaxudrl as ju
from jaxudrl._backends import choice, layouts
from jaxudrl._backends.batch import Layout
from jaxudrl._backends.cuda import cards, fused, kernel
from jaxudrl._tracing import identity, programs
from jaxudrl._tracing.target import tracing_for

REWARDS = np.random.default_rng(0).random((3, 9, 4)).astype(np.float32)
# With two successors for each pair, every algorithm stores their blend sparsely.
KERNEL = np.asarray(ju.envs.gridworld(3, 3).transition), np.roll(ju.envs.gridworld(3, 3).transition, 1, 1)


def world(x):
    return ju.MDP((1 - x) * KERNEL[0] + x * KERNEL[1], 3, REWARDS[0])


def changing_world(x):
    """A kernel per step, missing actions and a discount."""
    kernels = jnp.stack([(1 - x * h) * KERNEL[0] + x * h * KERNEL[1] for h in range(3)]).astype(jnp.result_type(x))
    return ju.MDP(
        kernels, 3, REWARDS[0], available=REWARDS[1] >= np.minimum(0.4, REWARDS[1].max(1))[:, None], discount=1 - x
    )


def task(x):
    return ju.CommandExtension(world(x))


def to_go(x):
    """With a kernel for each step, a missing action and random rewards."""
    kernel, paid = jnp.array([[arms(x)] * 2, [arms(1 - x)] * 2]), [[0.5, 0.25], [0.75, 0]]
    options = {"available": [[True, True], [False, True]], "reward_noise": "bernoulli"}
    return ju.eudrl.ReturnToGo(ju.MDP(kernel, 2, paid, **options))


def sharpened(task, power):
    return lambda weights, policy: ju.eudrl.update_rule(task)(weights**power, policy)


def arms(x):
    return jnp.array([[x, 1 - x], [0.4, 0.6]])


def imitator(x):
    """It favours the actions that it has taken."""
    policy = lambda _, taken: (taken + x) / (taken + x).sum(-1, keepdims=True)  # noqa: E731
    return ju.explore.Agent(lambda _: jnp.zeros((3, 9, 4), "int32"), policy, lambda taken, path: path.add(taken, 1))


# Each takes one real number, which reaches both its MDP and one of its settings.
BUILDERS = {
    "exact": lambda x: ju.eudrl.exact(task(x), "random", epsilon=x),
    "sampled": lambda x: ju.eudrl.sampled(task(x), 50, epsilon=x),
    "sampled_at_one_step": lambda x: ju.eudrl.sampled(ju.CommandExtension(ju.envs.bandit(arms(x))), 1000, epsilon=x),
    "neural": lambda x: ju.eudrl.neural(task(x), 50, x / 100, updates=2, minibatch=16, replay=2),
    "return_to_go": lambda x: ju.eudrl.sampled(to_go(x), 50, update=sharpened(to_go(x), 1 + x), behaviour="uniform"),
    "ucbvi": lambda x: ju.explore.ucbvi(world(x), ju.bonuses.bernstein_freedman(30, x, 1e-4), ties="random"),
    "changing_world": lambda x: ju.explore.ucbvi(changing_world(x), ju.bonuses.hoeffding(x / 10), ties="random"),
    "per_reward": lambda x: ju.explore.per_reward(world(x), REWARDS, ju.bonuses.hoeffding(x / 10)),
    "multi_objective": lambda x: ju.explore.multi_objective(world(x), REWARDS, scale=x / 10),
    "ucb_clip": lambda x: ju.explore.ucb_clip(world(x), x, 0.01, rewards=REWARDS, history=30),
    "minimax": lambda x: ju.explore.minimax(world(x), 1e-9, constants="theorem", episodes=30, delta=x),
    "rf_ucrl": lambda x: ju.explore.rf_ucrl(world(x), x, scale=0.01, mixture=False),
    "rf_express": lambda x: ju.explore.rf_express(world(x), x, scale=1e-5, mixture=False),
    "uniform": lambda x: ju.explore.uniform(world(x)),
    "generative": lambda x: ju.explore.generative(world(x), rewards=REWARDS),
    "bandit": lambda x: ju.explore.bandit(arms(x), [0.0, 1.0]),
    "then_plan": lambda x: ju.explore.then_plan(task(x), ju.explore.uniform(world(x), mixture=False)),
    "online": lambda x: ju.explore.online(world(x), imitator(x), regret="path", hide_reward=True),
    "q_learning": lambda x: ju.explore.q_learning(world(x), x),
    "ucbmq": lambda x: ju.explore.ucbmq(world(x), x),
    "epsilon_greedy": lambda x: ju.explore.epsilon_greedy(world(x), x),
    "psrl": lambda x: ju.explore.psrl(world(x), x),
    "rlsvi": lambda x: ju.explore.rlsvi(world(x), x / 100),
    "learning_ucbvi": lambda x: ju.explore.learning_ucbvi(world(x), ju.bonuses.hoeffding(x / 10)),
    "ucb_zero": lambda x: ju.explore.ucb_zero(world(x), 30, x / 100),
    "rf_rl_explore": lambda x: ju.explore.rf_rl_explore(world(x), 1, x),
}
STEPS, RECORD = 30, [0, 1, 2, 7, 30]


def one_run(name):
    return lambda x, key: ju.run(BUILDERS[name](x), key, STEPS, RECORD)


def test_every_public_algorithm_is_covered():
    public = {name: getattr(module, name) for module in (ju.eudrl, ju.explore) for name in module.__all__}
    factories = {name for name, f in public.items() if f.__annotations__.get("return") is ju.Algorithm}
    assert factories - BUILDERS.keys() == {"reward_free"}  # The named explorers call it.


@functools.cache
def jitted_runs(name):
    run = jax.jit(one_run(name))
    return {(x, seed): run(x, jax.random.key(seed))[1] for x, seed in ((0.2, 0), (0.45, 7))}


def assert_sweep_agrees_with_jitted_runs(name, **options):
    result = quiet_sweep(BUILDERS[name], {"x": [0.2, 0.45]}, steps=STEPS, record=RECORD, **options)
    for (x, seed), metrics in jitted_runs(name).items():
        for metric, values in metrics.items():
            assert result[metric].dtype == values.dtype
            assert_allclose(result[metric].sel(x=x, seed=seed), values, rtol=2e-4, atol=2e-5, err_msg=metric)
    return result


@pytest.fixture(params=BUILDERS, scope="module")
def name(request):
    """With this scope, an algorithm's tests run one after another and share its jitted runs."""
    return request.param


def test_sweep_agrees_with_jitted_runs_and_seeds_differ(name, monkeypatch):
    # Eight lanes in two chunks, however many cores there are.
    monkeypatch.setattr(layouts, "choose_layout", lambda *_: (Layout(8, "last", True), 2))
    result = assert_sweep_agrees_with_jitted_runs(name, seeds=8, backend="xla")
    assert any((metric != metric.isel(seed=0)).any() for metric in result.values())


@pytest.mark.parametrize("memory", [pytest.param(x, marks=pytest.mark.slow) for x in ("shared", "spilled")])
def test_fused_kernels_agree_with_jitted_runs(name, memory, card, monkeypatch):
    monkeypatch.setattr(choice, "Trial", mock.Mock())  # This test is the stricter one.
    if memory == "spilled":  # And with two warps, so that shuffles and barriers fall in other places.
        monkeypatch.setattr(cards.Limits, "shared_for_one_of", lambda *_: 0)
        monkeypatch.setattr(fused, "kernel_for", lambda f, per_run, _, limits: kernel.generate(f, per_run, 64, limits))
    for card.backwards in (False, True):
        assert_sweep_agrees_with_jitted_runs(name, seeds=[0, 7], backend="fused")


@pytest.mark.slow
def test_fused_kernels_compile_for_old_and_new_cards(name, monkeypatch):
    pytest.importorskip("cuda.bindings")
    for limits, found in kernels_of(BUILDERS[name], {"x": [0.2, 0.45]}, 1024, monkeypatch):
        assert cards.compiled(found.source, limits.capability)[0]
        assert found.shared_bytes <= limits.shared_per_block


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_dtypes_follow_the_problem(name, dtype, float64):
    # `run` itself refuses a step that changes a dtype.
    shapes = jax.eval_shape(one_run(name), jax.ShapeDtypeStruct((), dtype), jax.random.key(0))
    assert {leaf.dtype for leaf in jax.tree.leaves(shapes) if leaf.dtype.kind == "f"} == {np.dtype(dtype)}


def test_the_fingerprint_holds_no_address_in_memory(name):
    program = jax.make_jaxpr(one_run(name))(0.2, jax.random.key(0))
    inner = {programs.bare(part) for eqn in programs.equations(program) for part in programs.inner_programs(eqn)}
    assert not any(
        " at 0x" in line or "Python object" in line
        for part in (program.jaxpr, *inner)
        for line in identity.described(part)
    )


@pytest.mark.slow
def test_lowers_for_cuda_without_callbacks_barriers_or_reduced_precision(name):
    keys = jax.random.split(jax.random.key(0), 2)
    traced, concrete = jax.vmap(one_run(name)), jax.vmap(lambda key: one_run(name)(0.2, key))
    both = jax.jit(lambda x, keys: jax.tree.leaves((traced(x, keys), concrete(keys))))  # Dense, and sparse.
    with tracing_for("plain"):
        text = jax.export.export(both, platforms=["cuda"])(jnp.array([0.2, 0.45]), keys).mlir_module()
    assert not re.search(
        r"custom_call @\w*callback|stablehlo\.(send|recv|infeed|outfeed|optimization_barrier)|by_layout", text
    )
    assert all("HIGHEST, HIGHEST" in line for line in text.splitlines() if "stablehlo.dot_general" in line)
