"""The compiler's settings must not change what a program computes."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose
from test_lanes import PROGRAMS

import jaxudrl as ju
from jaxudrl._backends.cpu import compiler
from jaxudrl._backends.cpu.forms import stored, tally

TABLE = np.arange(5000.0)
CASES = PROGRAMS | {
    "barriers": lambda x, i: jax.tree.map(jnp.sin, stored((stored(x) + 1, {"i": i, "constant": 2.0}))),
    "arguments that XLA finds unused": lambda x, i: jnp.where(False, x, 1.0) + (i - i),
    "arguments returned": lambda x, i: (x, x, i),
    "empty arrays": lambda x, i: (x[:0] + 1, tally(jnp.zeros(3, int), jnp.zeros(0, int) + i)),
    "large constant": lambda x, i: jnp.asarray(TABLE)[i * 1000],
    "half precision": lambda x, i: (x.astype(jnp.bfloat16) * 2, x.astype(jnp.float16).max(0), (x > 0).astype(jnp.int8)),
    "special functions": lambda x, i: (jax.scipy.special.gammaln(abs(x)), jnp.expm1(x), jnp.round(x), abs(x) ** 0.3),
    "callback": lambda x, i: jax.pure_callback(np.sin, jax.ShapeDtypeStruct(x.shape, x.dtype), x),
}


def in_a_loop(function):
    return lambda xs, indices, nothing: (lax.map(lambda args: function(*args), (xs, indices)), nothing + 1)


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_plain_jit(name):
    args = np.random.default_rng(1).normal(size=(3, 4, 3)).astype(np.float32), np.arange(3), np.zeros(0)
    ours, theirs = compiler.call(in_a_loop(CASES[name]), *args), jax.jit(in_a_loop(CASES[name]))(*args)
    for found, expected in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        assert_allclose(np.asarray(found, float), np.asarray(expected, float), rtol=1e-4, atol=1e-5)


@pytest.mark.skipif(jax.default_backend() != "cpu" or not compiler.JOINS_LOOPS, reason="loops stay lists of kernels")
def test_a_small_loop_becomes_one_function():
    def loop(counts, times):
        return lax.fori_loop(0, times, lambda i, counts: tally(counts, (counts[:3] + i) % 500), counts)

    executable = compiler.compiled(jax.jit(loop).lower(jnp.zeros(500, int), 9), "cpu")
    assert "xla_cpu_small_call" in executable.as_text()
    assert executable(jnp.zeros(500, int), 9).sum() == 27


def test_an_option_that_xla_rejects_is_left_out(monkeypatch):
    usual = compiler._options
    monkeypatch.setattr(compiler, "_options", lambda *args: usual(*args) | {"xla_cpu_gone_in_this_release": True})
    assert compiler.compiled(jax.jit(lambda x: x + 1).lower(1.0), "cpu")(1.0) == 2


def test_programs_that_differ_only_in_a_setting_or_a_callback_do_not_share_an_executable():
    def step(flag, key, _):
        with jax.threefry_partitionable(flag):
            return jax.random.uniform(key)

    def called(shift, _, x):
        return jax.pure_callback(lambda x: x + np.float32(shift), x, x)

    for make, value in [(step, False), (step, True), (called, 1), (called, 2)]:
        algorithm = ju.Algorithm(lambda _: jnp.float32(0), partial(make, value), lambda x: {"x": x})
        expected = jax.jit(lambda key, algorithm=algorithm: ju.run(algorithm, key, 1)[0])(jax.random.key(0))
        assert ju.run(algorithm, jax.random.key(0), 1)[0] == expected
        assert ju.sweep(lambda algorithm=algorithm: algorithm, steps=1, progress=False).x[0, 1] == expected


def test_jax_debugging_modes_find_the_operation_that_made_a_nan():
    algorithm = ju.Algorithm(lambda _: jnp.float32(2), lambda _, x: jnp.log(x), lambda x: {"x": x})
    with jax.debug_nans(True), pytest.raises(FloatingPointError):
        ju.run(algorithm, jax.random.key(0), 4)
    with jax.disable_jit():
        assert_allclose(ju.run(algorithm, jax.random.key(0), 1)[0], np.log(2), rtol=1e-6)
        with jax.debug_nans(True), pytest.raises(FloatingPointError, match="in log"):
            ju.run(algorithm, jax.random.key(0), 4)
