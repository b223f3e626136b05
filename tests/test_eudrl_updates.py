"""A user's own update, and the stability bounds."""

import jax
import jax.numpy as jnp
import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose
from oracles import quiet_sweep
from test_eudrl_model import after, rich_mdp, some_policy

import jaxudrl as ju

KEY = jax.random.key(0)


def two_state(alpha):
    return ju.CommandExtension(ju.envs.two_state(alpha))


def test_the_built_in_variants_are_such_functions():
    task, variant = ju.CommandExtension(rich_mdp(0)), {"epsilon": 0.1, "horizon_free": True, "normalised": True}
    policy, rule = some_policy(task), ju.eudrl.update_rule(task, **variant)
    assert_allclose(
        after(ju.eudrl.exact(task, policy, update=rule), 2),
        after(ju.eudrl.exact(task, policy, **variant), 2),
        atol=1e-6,
    )
    around = ju.eudrl.sampled(task, 50, policy, epsilon=0.1, horizon_free=True, update=ju.eudrl.update_rule(task))
    assert_allclose(after(around), after(ju.eudrl.sampled(task, 50, policy, epsilon=0.1, horizon_free=True)), atol=1e-6)


def sharpened(power):
    task = two_state(0.6)
    return ju.eudrl.exact(task, update=lambda weights, policy: ju.eudrl.update_rule(task)(weights**power, policy))


def test_an_update_is_sweepable_and_differentiable_in_its_settings():
    def closed_form(power):
        return 0.4 + 0.2 / (1 + (0.4 / 0.6) ** power)

    powers = np.array([0.5, 1, 3])
    assert_allclose(
        quiet_sweep(sharpened, {"power": powers}, steps=1).objective.sel(step=1, seed=0), closed_form(powers), atol=1e-6
    )
    found = jax.jit(jax.grad(lambda power: ju.run(sharpened(power), KEY, 1)[1]["objective"][-1]))(2.0)
    assert found == pytest.approx(float(jax.grad(closed_form)(2.0)), rel=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"update": lambda weights, policy: weights}, "sum of The policy from update"),
        ({"update": lambda weights, policy: policy[0]}, "has shape"),
        ({"update": lambda weights, policy: weights / weights.sum(-1, keepdims=True)}, "is nan"),
        ({"update": lambda weights, policy: jnp.full_like(policy, 1 / 3)}, "not available"),
        ({"update": lambda weights, policy: policy, "normalised": True}, "not both"),
        ({"update": "greedy"}, "must be a function"),
        ({"behaviour": np.ones(4)}, "behaviour has shape"),
    ],
)
def test_an_update_is_checked_like_any_policy(options, message):
    with pytest.raises(ValueError, match=message):
        ju.eudrl.exact(ju.CommandExtension(rich_mdp(0)), **options)


def test_a_sweep_refuses_a_setting_that_spoils_the_update():
    with pytest.raises(ValueError, match="policy from update"):
        quiet_sweep(lambda x: ju.eudrl.exact(two_state(0.6), update=lambda _, p: x * p), {"x": [1.0, 2.0]}, steps=1)


def test_an_update_that_fails_later_makes_the_run_nan():
    def update(weights, policy):
        return jnp.where(
            policy[0, 0, 0, 0] == 0.5, jnp.array([0.3, 0.7]), jnp.full_like(policy, 0.5).at[0, 1, 1].set(1)
        )

    objective = ju.run(ju.eudrl.sampled(two_state(0.6), 10, update=update), KEY, 4)[1]["objective"]
    assert np.isnan(objective).tolist() == [False, False, True, True, True]


def ring(delta):
    """Three states; the actions go left, stay or go right, and every command can come first."""
    sure = np.eye(3)[(np.arange(3)[:, None] + np.arange(-1, 2)) % 3]
    mdp = ju.MDP(sure * (1 - delta / 2) + (1 - sure) * delta / 4, 2, initial=np.full(3, 1 / 3))
    return ju.CommandExtension(mdp, commands=np.full((2, 3), 1 / 6))


def test_the_published_stability_values(float64):
    arms = ju.eudrl.check_stability(two_state(0.95))
    assert_allclose([arms.delta, arms.mu, arms.covering.value], [0.1, 0.5, 0.888889], atol=1e-6)
    assert_allclose([*arms.roots, arms.unique.value], [0.126909, 0.873091, 0.873091], atol=1e-6)
    assert arms.accuracy(after(ju.eudrl.exact(two_state(0.95)), 20)) == pytest.approx(0.95)
    three = ju.eudrl.check_stability(ring(0.001))
    assert_allclose([three.delta, three.mu, three.covering.value], [0.001, 1 / 18, 0.939318], atol=1e-6)
    assert three.unique.value is None
    assert "several optimal actions" in three.unique.reason
    assert three.accuracy(after(ju.eudrl.exact(ring(0.001)), 20)) == pytest.approx(0.9995, abs=1e-5)


def test_a_bound_that_does_not_apply_says_why():
    noisy = ju.eudrl.check_stability(two_state(0.6))
    assert "gamma_1 reaches 1" in noisy.covering.reason
    assert "no two roots" in noisy.unique.reason
    stuck = ju.eudrl.check_stability(two_state(0.95), np.broadcast_to([1.0, 0], (1, 2, 2, 2)))
    assert "rules out an action" in stuck.covering.reason
    assert "lower root" in stuck.unique.reason
    assert "never comes first" in ju.eudrl.check_stability(ju.CommandExtension(ju.envs.chain(3, 2))).covering.reason
    sure = ju.eudrl.check_stability(two_state(1.0))
    assert (sure.covering.value, sure.unique.value) == (1, 1)


def near_deterministic(rng, S, A, H):
    """A task whose first commands cover everything or only some of it, and a first policy that may be lopsided."""
    delta, sure = 10 ** rng.uniform(-3.5 * H**0.5, -0.7 * H), np.eye(S)[rng.integers(S, size=(S, A))]
    kernel = sure + delta * rng.random((S, A, 1)) ** 0.3 * (
        oracles.random_kernel(rng, S, A, rng.integers(1, S + 1)) - sure
    )
    start = rng.dirichlet(np.full(H * S * S, 5.0)) * (rng.random(H * S * S) < rng.choice([0, 0.2, 1]))
    start[rng.integers(len(start))] += 0.1
    start = start.reshape(H, S, S) / start.sum()
    initial = start.sum((0, 1))
    task = ju.CommandExtension(ju.MDP(kernel, H, initial=initial), None, start / np.where(initial > 0, initial, 1))
    return task, rng.dirichlet(np.full(A, rng.choice([0.5, 10])), (H, S, S))


@pytest.mark.parametrize("sizes", [(3, 3, 1), (3, 2, 2)], ids=str)
def test_no_stability_bound_is_violated(sizes, float64):
    @jax.jit
    def late_policy(task, first):
        return ju.run(ju.eudrl.exact(task, first), KEY, 300, record=[300])[0].policy

    rng, applied = np.random.default_rng(0), {"covering": 0, "unique": 0}
    for _ in range(120):
        task, first = near_deterministic(rng, *sizes)
        found = ju.eudrl.check_stability(task, first)
        for name in applied:
            if (bound := getattr(found, name).value) is not None:
                assert found.accuracy(late_policy(task, first)) >= bound - 1e-12, (name, found)
                applied[name] += found.delta > 0
    assert min(applied.values()) >= 5, applied
