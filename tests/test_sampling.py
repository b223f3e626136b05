from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
import oracles
import pytest
from jax.extend.random import threefry_2x32
from numpy.testing import assert_array_equal
from scipy import stats

import jaxudrl as ju
from jaxudrl._ops import keys
from jaxudrl._ops.draws import draw, drawing, thresholds
from jaxudrl._ops.multinomial import binomial, multinomial
from jaxudrl._ops.rollouts import Simulator
from jaxudrl.commands import model_of

KEY = jax.random.key(7)


def test_bits_are_jaxs_threefry():
    for number in (0, 1, 2**31 - 1):
        assert_array_equal(*(jax.random.key_data(fold(KEY, number)) for fold in (keys.fold_in, jax.random.fold_in)))
    assert_array_equal(keys.uniform(KEY, (5, 7), jnp.float32) * 2**24, jax.random.bits(KEY, (5, 7)) >> 8)


def test_a_pair_of_uniforms_is_the_two_words_of_a_block():
    blocks = np.r_[np.zeros(6), np.arange(6)].astype(np.uint32)
    words = threefry_2x32(jax.random.key_data(KEY), blocks).reshape(2, 2, 3)
    assert_array_equal(np.array(keys.uniform_pair(KEY, (2, 3), jnp.float32)) * 2**24, words >> 8)


def test_float64_uniforms_use_the_whole_mantissa(float64):
    numbers = np.asarray(keys.uniform(KEY, (20_000,), jnp.float64))
    assert stats.kstest(numbers, "uniform").pvalue > 1e-4
    assert stats.kstest(numbers * 2**32 % 1, "uniform").pvalue > 1e-4


@pytest.mark.parametrize("width", [1, 2, 5, 13, 37])
def test_an_outcome_of_probability_zero_is_never_drawn(width):
    rng = np.random.default_rng(width)
    rows = rng.random((200, width)) * (rng.random((200, width)) < 0.5)
    rows[np.arange(200), rng.integers(width, size=200)] = 1
    rows = (0.999999 * rows / rows.sum(1, keepdims=True)).astype(np.float32)
    table = thresholds(rows)
    edges = np.c_[np.zeros(200), np.full(200, 1 - 2**-24), np.minimum(table, 0.5)].astype(np.float32)
    outcomes = draw(table, np.arange(200)[:, None], edges)
    assert (np.take_along_axis(rows, np.asarray(outcomes), 1) > 0).all()
    # With few draws, rows are summed as they are visited.
    assert_array_equal(drawing(jnp.asarray(rows), 1)(jnp.arange(200)[:, None], edges), outcomes)


@pytest.mark.parametrize(
    ("trials", "p"), [(1, 0.3), (30, 0.2), (21, 0.5), (200, 0.93), (10**4, 0.25), (10**8, 0.4), (2 * 10**9, 3e-9)]
)
def test_binomial_has_the_right_distribution(trials, p):
    size = 200_000
    draws = np.asarray(binomial(KEY, jnp.full(size, trials), jnp.full(size, p), jnp.full(size, 1 - p)))
    law = stats.binom(trials, p)
    edges = np.unique(law.ppf(np.linspace(0.0005, 0.9995, 40)))
    edges = edges[edges < trials]
    seen = np.bincount(np.searchsorted(edges, draws), minlength=len(edges) + 1)
    assert stats.chisquare(seen, size * np.diff(np.r_[0, law.cdf(edges), 1])).pvalue > 1e-4


def test_binomial_at_the_edges():
    draws = binomial(KEY, jnp.array([50, 50, 50, 0, 50]), jnp.array([0.0, -0.0, 1, 1, 0]), jnp.array([1.0, 1, 0, 1, 0]))
    assert_array_equal(draws, [0, 0, 50, 0, 0])


def test_multinomial_means_and_covariances():
    p = np.array([0.1, 0, 0.25, 0.6, 0.05])
    counts = np.asarray(multinomial(KEY, 500, jnp.tile(3 * p[:, None], 20_000))).T
    assert (counts.sum(1) == 500).all()
    assert not counts[:, 1].any()
    oracles.assert_mean(counts, 500 * p)
    centred = counts - 500 * p
    oracles.assert_mean(centred[:, :, None] * centred[:, None], 500 * (np.diag(p) - np.outer(p, p)))


@pytest.mark.parametrize("sizes", [{"horizon": 2}, {"states": 8, "horizon": 2, "branching": 2}])
def test_trajectories_follow_their_law(sizes):
    task, policy = oracles.random_task(0, **sizes)
    batch = jax.device_get(ju.sampling.trajectories(KEY, task, policy, 100_000))
    seen = Counter(
        (g, tuple(s[: n + 1]), tuple(a[:n])) for s, a, n, g in zip(*(x.tolist() for x in batch), strict=True)
    )
    law = {tuple(path): p for p, *path in oracles.all_trajectories(task, policy)}
    assert seen.keys() <= law.keys()
    common = [path for path, p in law.items() if p > 1e-4]
    counts, shares = np.array([seen[path] for path in common]), np.array([law[path] for path in common])
    assert stats.chisquare(counts, counts.sum() * shares / shares.sum()).pvalue > 1e-4


def test_first_states_and_commands_may_lie_anywhere():
    initial, commands = np.array([0, 0, 0.25, 0, 0.75, 0]), np.zeros((3, 6, 6))
    commands[1, 4, 2], commands[1, [2, 5], 4] = 1, 0.5
    commands[1, 3, [0, 1, 3, 5]] = 1  # Of states that never come first.
    task = ju.CommandExtension(ju.MDP(np.full((6, 2, 6), 1 / 6), 3, initial=initial), commands=commands)
    batch = jax.device_get(ju.sampling.trajectories(KEY, task, task.uniform_policy(), 10_000))
    seen = Counter(zip(batch.states[:, 0].tolist(), batch.lengths.tolist(), batch.goals.tolist(), strict=True))
    law = {(2, 2, 4): 2500, (4, 2, 2): 3750, (4, 2, 5): 3750}
    assert seen.keys() == law.keys()
    assert stats.chisquare([seen[start] for start in law], list(law.values())).pvalue > 1e-4


@pytest.mark.parametrize("segments", ["all", "trailing", "diagonal"])
def test_relabelling_matches_plain_loops(segments):
    task, policy = oracles.random_task(1, horizon=5)
    batch = jax.device_get(ju.sampling.trajectories(KEY, task, policy, 3001))
    paths = [(1, g, s[: n + 1], a[:n]) for s, a, n, g in zip(*batch, strict=True)]
    expected = oracles.segment_counts(task, paths, segments)
    assert_array_equal(ju.eudrl.count_segments(task, batch, segments), expected)
    found, counts = ju.eudrl.relabel(task, batch, segments), np.zeros(task.policy_shape)
    np.add.at(counts, (found.lengths - 1, found.goals, found.states, found.actions), found.valid)
    assert_array_equal(counts, expected)


@pytest.mark.parametrize("branching", [5, 20, None])
def test_a_points_thresholds_do_not_depend_on_how_dense_the_rest_of_its_sweep_is(branching):
    rng, S = np.random.default_rng(0), 48
    initial, commands = np.zeros(S), np.zeros((2, S, S))
    initial[7:40], commands[1, 3:] = rng.dirichlet(np.ones(33)), rng.dirichlet(np.ones(S - 3), S).T
    commands[:, :, 0] = 1 / (2 * S)  # Of a state that comes first at other points only.
    task = ju.CommandExtension(ju.MDP(oracles.random_kernel(rng, S, 2, branching), 2, initial=initial), None, commands)

    def tables(task):
        return Simulator.of(model_of(task), task.mdp.initial, task.commands)

    # Under jit nothing is known to be zero, as if the other points had no zeros.
    alone, among_others = tables(task), jax.jit(tables)(task)
    assert alone.first_states.size < among_others.first_states.size
    pairs = [
        (alone.first_states, among_others.first_states),
        (alone.first_commands, among_others.first_commands[7:40]),
        (alone.moves.reshape(2 * S, -1), among_others.moves.reshape(2 * S, -1)),
    ]
    for short, long in jax.device_get(pairs):
        for few, many in zip(short, long, strict=True):
            assert_array_equal(np.unique(np.r_[0, few]), np.unique(np.r_[0, many]))


def test_a_points_draws_do_not_depend_on_the_other_values_of_its_axis():
    rng, S = np.random.default_rng(1), 20
    initial, commands = np.r_[0, 0, rng.dirichlet(np.ones(S - 2))], [np.zeros(S), rng.dirichlet(np.ones(S))]
    sparse = ju.CommandExtension(ju.MDP(oracles.random_kernel(rng, S, 2, 6), 2, initial=initial), None, commands)
    dense, _ = oracles.random_task(1, states=S, horizon=2, goals=S)

    def build(x):
        task = jax.tree.map(lambda a, b: (1 - x) * a + x * b if a.dtype.kind == "f" else a, sparse, dense)
        return ju.eudrl.sampled(task, 100_000)

    alone, among_others = (
        oracles.quiet_sweep(build, {"x": values}, seeds=4, steps=2, states=True)["state.policy"].sel(x=0)
        for values in ([0.0], [0.0, 0.5])
    )
    assert_array_equal(alone, among_others)


def test_a_huge_batch_of_one_step_does_not_depend_on_the_kernels_layout():
    task, _ = oracles.random_task(2, states=40, horizon=1, branching=15)

    def iteration(task):
        learner = ju.eudrl.sampled(task, 10**8, segments="trailing")
        return learner.step(KEY, learner.init(KEY)).policy

    assert_array_equal(iteration(task), jax.jit(iteration)(task))
