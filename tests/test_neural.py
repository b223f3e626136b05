import jax
import jax.numpy as jnp
import numpy as np
import optax
import oracles
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import quiet_sweep

import jaxudrl as ju

KEY = jax.random.key(0)


def test_the_network_settles_at_the_tabular_policy():
    task = ju.CommandExtension(ju.envs.two_state(0.6))
    rates = {"learning_rate": [0.0, 0.01, 0.03]}
    result = quiet_sweep(lambda learning_rate: ju.eudrl.neural(task, 10_000, learning_rate), rates, seeds=16, steps=6)
    last = result.sel(step=6)
    assert_allclose(last.objective.sel(learning_rate=0), 0.5)
    oracles.assert_mean(last.objective[1:].T, 0.52, floor=1e-4)
    oracles.assert_mean(last.loss[1:].T, -0.6 * np.log(0.6) - 0.4 * np.log(0.4), floor=2e-4)


@pytest.mark.parametrize(
    ("variant", "minibatch"), [({}, 256), ({"segments": "diagonal", "epsilon": 0.2}, 8), ({"horizon_free": True}, 256)]
)
def test_a_users_table_network_reproduces_the_exact_update(variant, minibatch):
    task, _ = oracles.random_task(0)

    def apply(table, inputs):
        return jnp.einsum("nh,ng,ns,hgsa->na", *jnp.split(inputs, [3, 5], -1), table)

    network = (lambda key, inputs: jnp.zeros(task.policy_shape), apply)
    optimizer = optax.adam(optax.cosine_decay_schedule(0.1, 600))
    learner = ju.eudrl.neural(
        task, 200_000, network=network, optimizer=optimizer, updates=600, minibatch=minibatch, **variant
    )
    state, metrics = ju.run(learner, KEY, 1)
    exact = ju.run(ju.eudrl.exact(task, **variant), KEY, 1)[0].policy
    examples = 200_000 * ju.eudrl.segment_weights(task, task.uniform_policy(), variant.get("segments", "all")).sum(-1)
    # Four standard errors of each row's frequencies, and a little for the optimiser.
    assert (abs(state.policy - exact).max(-1) < 2 / np.sqrt(examples) + 0.015).all()
    assert metrics["objective"][1] == pytest.approx(float(task.metrics(state.policy)["objective"]))


def test_replay_keeps_the_latest_iterations():
    learner = ju.eudrl.neural(ju.CommandExtension(ju.envs.chain(3, 2, 0.1)), 100, replay=3, updates=2)
    two, three = (ju.run(learner, KEY, steps)[0].memory for steps in (2, 3))
    assert_array_equal(two.sum((1, 2, 3, 4)), [300, 300, 0])
    assert_array_equal(three[1:], two[:2])


def test_a_wrong_network_is_named():
    task = ju.CommandExtension(ju.envs.two_state(0.6))
    with pytest.raises(ValueError, match=r"network's output has shape \[4, 5\]"):
        ju.run(ju.eudrl.neural(task, 10, network=ju.eudrl.mlp(5)), KEY, 1)
    with pytest.raises(ValueError, match="not both"):
        ju.eudrl.neural(task, 10, 0.1, optimizer=optax.sgd(0.1))
