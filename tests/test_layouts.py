"""A sweep gives what `run` does, in whichever layout XLA gets its runs."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import quiet_sweep
from random_programs import DTYPES, assert_same, random_program

import jaxudrl as ju
from jaxudrl._backends import layouts, machine
from jaxudrl._backends.batch import Layout

R = jax.random
SEEDS = 5


def of_key(function):
    """An algorithm whose state after one step is `function(key)`, a list of arrays."""
    shapes = jax.eval_shape(function, R.key(0))
    return ju.Algorithm(lambda _: [jnp.zeros_like(x) for x in shapes], lambda key, _: function(key), lambda _: {})


def swept_states(algorithm, seeds):
    result = quiet_sweep(lambda: algorithm, seeds=seeds, steps=1, states=True, backend="xla")
    return [x[:SEEDS] for x in ju.final_states(result)]


def states_alone(algorithm):
    states = [ju.run(algorithm, R.key(seed), 1)[0] for seed in range(SEEDS)]
    # A result holds half precision as float32.
    return [
        x.astype("float32") if x.dtype.name.endswith("float16") else x for x in map(np.stack, zip(*states, strict=True))
    ]


@pytest.mark.parametrize("seed", range(100, 106))
def test_random_programs(seed, monkeypatch):
    program, inputs = random_program(seed, runs=50, length=10, dtypes=[*DTYPES, "bfloat16", "float16"])

    def function(key):
        # Some inputs are the same in all runs, which takes other rules.
        own = R.randint(key, (), 0, 50)
        return program(*(jnp.asarray(x)[own if number % 3 else 0] for number, x in enumerate(inputs)))

    algorithm = of_key(function)
    expected = states_alone(algorithm)
    for batching in ("last", "first", "in turn"):
        monkeypatch.setattr(layouts, "choose_layout", lambda *_, batching=batching: (Layout(4, batching, True), 2))
        assert_same(swept_states(algorithm, SEEDS), expected, batching)


def through_a_reference(key):
    reference = jax.new_ref(jnp.zeros(3))
    reference[1] += R.uniform(key)
    return reference[...].sum()


def halves(key):
    first, second = R.uniform(key, (2, 256), jnp.bfloat16)
    return first @ second


HAZARDS = {
    "rbg keys": lambda key: R.uniform(R.key(R.bits(key) >> 1, impl="rbg")),
    "large unsigned indices": lambda key: R.uniform(key, (6,))[R.bits(key) | np.uint32(2**31)],
    "half-precision products": halves,
    "references": through_a_reference,
}


@pytest.mark.parametrize("platform", ["cpu", "rocm"])
@pytest.mark.parametrize("name", HAZARDS)
def test_what_does_not_batch_in_the_usual_way(name, platform, monkeypatch):
    monkeypatch.setattr(machine, "describe", lambda _: machine.Hardware(platform, "two workers", 2, 2**30))
    algorithm = of_key(lambda key: [HAZARDS[name](key)])
    assert_same(swept_states(algorithm, 64), states_alone(algorithm))
