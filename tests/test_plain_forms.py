"""The operations' plain definitions, which a GPU gets, against their forms on a CPU."""

import jax
import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxudrl as ju
from jaxudrl._ops import draws
from jaxudrl._tracing import programs
from jaxudrl._tracing.target import tracing_for

KEY = jax.random.key(0)
REWARDS = np.random.default_rng(1).random((2, 9, 3))
EXPLORERS = {
    "ucbvi": lambda mdp: ju.explore.ucbvi(mdp, ju.bonuses.bernstein_freedman(100, scale=0.001), ties="random"),
    "ucb_clip": lambda mdp: ju.explore.ucb_clip(mdp, 0.2, 0.05, rewards=REWARDS),
    "multi_objective": lambda mdp: ju.explore.multi_objective(mdp, REWARDS, scale=0.05),
    "generative": lambda mdp: ju.explore.generative(mdp, 2),
}


@pytest.mark.parametrize(("name", "branching"), [*zip(EXPLORERS, [None, 2, None, 2], strict=True), ("ucbvi", 2)])
def test_plain_explorers_hold_no_tuning_and_agree(name, branching):
    rng = np.random.default_rng(0)
    algorithm = EXPLORERS[name](ju.MDP(oracles.random_kernel(rng, 9, 3, branching), 4, rng.random((9, 3))))
    state, metrics = ju.run(algorithm, KEY, 40)
    with tracing_for("plain"):
        program = jax.make_jaxpr(lambda key: algorithm.metrics(algorithm.step(key, algorithm.init(key))))(KEY)
        plain_state, plain_metrics = ju.run(algorithm, KEY, 40)
    names = {eqn.params.get("name", eqn.primitive.name) for eqn in programs.equations(program)}
    assert not names & {"optimization_barrier", "jaxudrl_by_layout"}
    assert_array_equal(*(ju.explore.transition_counts(x.counts) for x in (state, plain_state)))
    for metric in metrics:
        assert_allclose(plain_metrics[metric], metrics[metric], rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("target", ["cpu", "plain"])
@pytest.mark.parametrize("outcomes", [1, 3, 11, 77])
def test_a_draw_is_a_search_in_running_sums(outcomes, target):
    rng = np.random.default_rng(outcomes)
    rows = rng.multinomial(64, np.full(outcomes, 1 / outcomes), 4) / 64
    row, noise = np.arange(4).repeat(64), np.tile(np.arange(64, dtype=np.float32) / 64, 4)
    expected = (rows.cumsum(1)[row] <= noise[:, None]).sum(1)
    with tracing_for(target):
        for table in (draws.thresholds(rows), draws.exact_thresholds(rows)):
            assert_array_equal(draws.draw(table, row, noise), expected)
            assert_array_equal(jax.vmap(draws.draw, (None, 0, 0))(table, row, noise), expected)
