"""Small programs drawn at random from JAX's common operations, for comparing back ends.

Floats are small multiples of 1/4, infinities, NaN or -0, so sums are exact in any order. A result that
is rounded is reported but not used further: rounding would otherwise tip comparisons and indices.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

SHAPES = [(), (2,), (3,), (7,), (40,), (150,), (1, 5), (4, 3), (6, 35), (33, 2), (2, 3, 4), (5, 1, 9)]
DTYPES = ["float32"] * 4 + ["int32"] * 3 + ["uint32", "int8", "uint8", "int16", "bool"]
MODES = [None, "clip", "fill"]


def edge_values(dtype):
    dtype = jnp.dtype(dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    if jnp.issubdtype(dtype, jnp.floating):
        return np.array([np.nan, np.inf, -np.inf, -0.0, 0.5, -2.5], dtype)
    limits = np.iinfo(dtype)
    return np.array([limits.min, limits.max, limits.max // 2 + 1, -1 if limits.min else 1, 0, limits.bits], dtype)


def array(rng, shape, dtype):
    whole = rng.integers(-12, 13, shape)
    usual = whole / 4 if jnp.issubdtype(dtype, jnp.floating) else whole > 0 if dtype == "bool" else whole
    edges = rng.random(shape) < rng.choice([0, 0, 0.1])
    return np.where(edges, rng.choice(edge_values(dtype), shape), np.asarray(usual).astype(dtype))


def is_float(x):
    return jnp.issubdtype(x.dtype, jnp.floating)


class Drawing:
    """The operations. Each takes a value of the program so far, and gives a new one."""

    def __init__(self, rng, values):
        self.rng, self.values, self.reported, self.depth = rng, list(values), [], 0

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def like(self, x, shape=None, dtype=None):
        """Another value of the program, made to fit."""
        other = self.pick(self.values)
        return jnp.resize(other, x.shape if shape is None else shape).astype(dtype or x.dtype)

    def axis(self, x):
        return int(self.rng.integers(x.ndim))

    def index(self, x, shape):
        index = self.like(x, shape, self.pick(["int32", "int32", "uint32", "int16"]))
        return index if self.rng.random() < 0.3 else index % min(max(x.shape), 100)

    def grow(self, count, x=None):
        for _ in range(count):
            name = self.pick([name for name in OPERATIONS if self.depth < 2 or name not in NESTING])
            start = self.pick(self.values[-6:]) if x is None or self.rng.random() < 0.3 else x
            x = jnp.asarray(getattr(self, name)(jnp.atleast_1d(start)))
            x = x.ravel()[:500] if x.size > 500 else x if x.size else start
            if is_float(x):  # Back onto the exact numbers, also of half precision.
                x = jnp.where(jnp.isfinite(x), jnp.floor(jnp.clip(x, -3, 3) * 4) / 4, x)
            self.values.append(x)
        return x

    def inside(self, *values):
        """Go on in a branch or a loop's body, whose values cannot leave it."""
        inner = Drawing(self.rng, [*self.values, *values])
        inner.depth = self.depth + 1
        return inner

    def op_arithmetic(self, x):
        other = self.like(x, self.pick([x.shape, x.shape[-1:], ()]))
        return self.pick([jnp.add, jnp.multiply, jnp.maximum, jnp.minimum, jnp.less, jnp.equal])(x, other)

    def op_integers(self, x):
        x = x if x.dtype.kind in "iu" else x.astype("int32")
        binary = [lax.div, lax.rem, jnp.floor_divide, jnp.mod, lax.shift_left, lax.shift_right_logical, jnp.bitwise_xor]
        return self.pick(binary)(x, self.like(x))

    def op_rounded(self, x):
        x = x.astype("float32")
        self.reported.append(self.pick([jnp.exp, jnp.log1p, jnp.sqrt, jnp.tanh, jax.nn.softmax, jnp.reciprocal])(x))
        return self.pick([jnp.round, jnp.abs, jnp.sign, jnp.ceil, jnp.square, jax.nn.relu])(x)

    def op_convert(self, x):
        return x.astype(self.pick(self.values).dtype)

    def op_select(self, x):
        return jnp.where(self.like(x, dtype="bool"), x, self.like(x))

    def op_view(self, x):
        axis, start = self.axis(x), int(self.rng.integers(len(x)))
        views = [x.T, jnp.flip(x, axis), x[start :: self.pick([1, 2, -3])], x.reshape(x.shape[::-1]), x[start]]
        return self.pick([*views, jnp.broadcast_to(x, (3, *x.shape)), jnp.tile(x, 2), jnp.roll(x, 2, axis)])

    def op_join(self, x):
        joined = self.pick([jnp.concatenate, jnp.stack])([x, self.like(x), self.like(x)], self.axis(x))
        return self.pick([joined, jnp.array_split(joined, 2)[0], jnp.unstack(joined, axis=-1)[0]])

    def op_pad(self, x):
        widths = [(self.pick([-1, 0, 2]), self.pick([0, 1]), self.pick([0, 0, 1])) for _ in x.shape]
        return lax.pad(x, self.like(x, ()), widths)

    def op_reduce(self, x):
        axis = self.pick([None, self.axis(x), self.axis(x)])
        x = x.astype("float32") if is_float(x) else x
        return self.pick([jnp.sum, jnp.sum, jnp.max, jnp.min, jnp.any, jnp.all, jnp.argmax, jnp.argmin])(x, axis)

    def op_cumulative(self, x):
        x = x.astype("float32" if is_float(x) else "int32")
        return self.pick([lax.cumsum, lax.cummax, lax.cummin])(x, self.axis(x), reverse=self.pick([False, True]))

    def op_product(self, x):
        x = x.astype("int32") if x.dtype == bool else x
        other = self.like(x, (x.shape[-1], self.pick([1, 3, 20])))
        wide = "float32" if is_float(x) else x.dtype
        return self.pick(
            [jnp.matmul(x, other, preferred_element_type=wide), jnp.vecdot(x, x, preferred_element_type=wide)]
        )

    def op_sort(self, x):
        order = self.pick([jnp.sort, jnp.argsort])(x, self.axis(x), descending=self.pick([False, True]))
        tidy = jnp.nan_to_num(x + 0.25) if is_float(x) else x.astype("int32")  # NaN's sign would decide its rank.
        found = jnp.searchsorted(jnp.sort(tidy.ravel()), self.like(x, dtype="int32").astype(tidy.dtype))
        return self.pick([order, order, lax.top_k(tidy, min(2, x.shape[-1]))[self.pick([0, 1])], found])

    def place(self, x):
        shape = self.pick([(), (), (2,), (9,), (40,), (3, 2)])
        if x.ndim == 1 or self.rng.random() < 0.4:
            return (self.index(x, shape),)
        return self.pick([slice(None), slice(1, None), self.index(x, shape)]), self.index(x, shape)

    def op_gather(self, x):
        along = jnp.take_along_axis(x, self.index(x, x.shape), self.axis(x), mode=self.pick(MODES))
        return self.pick([x.at[self.place(x)].get(mode=self.pick(MODES))] * 3 + [along])

    def op_scatter(self, x):
        x, place = x.astype("float32" if is_float(x) else "int32"), self.place(x)
        changes, method = self.like(x, x[place].shape), self.pick(["add", "add", "max", "min", "subtract", "set"])
        if method == "set":  # Which of two different values wins is left open.
            changes = self.like(x, ())
        return getattr(x.at[place], method)(changes, mode=self.pick(MODES))

    def op_window(self, x):
        starts = [self.like(x, (), "int32") for _ in x.shape]
        sizes = [int(self.rng.integers(1, size + 1)) for size in x.shape]
        window = lax.dynamic_slice(x, starts, sizes)
        return self.pick(
            [window, lax.dynamic_update_slice(x, self.pick([window[::-1], self.like(x, tuple(sizes))]), starts[::-1])]
        )

    def op_random(self, x):
        key = jax.random.fold_in(jax.random.key(self.like(x, (), "int32")), 7)
        keys = jax.random.split(key, 5)
        key = keys[self.pick([3, self.like(x, (), "int32") % 5])]
        self.reported.append(jax.random.normal(key, x.shape))
        draws = [jax.random.bits(key, x.shape, self.pick(["uint8", "uint32"])), jax.random.randint(key, x.shape, -3, 9)]
        return self.pick([*draws, jax.random.permutation(key, 9), jax.vmap(jax.random.bernoulli)(keys)])

    def changed(self, x, *more):
        """A value like `x`, from a few operations in an inner scope."""
        inner = self.inside(x, *more)
        if self.rng.random() < 0.3 and x.ndim:
            return x.at[inner.index(x, ())].set(inner.like(x, ()))
        return jnp.resize(inner.grow(self.pick([1, 2, 3]), x), x.shape).astype(x.dtype)

    def op_branch(self, x):
        branches = [self.pick([self.changed, self.changed, lambda x: x]) for _ in range(self.pick([2, 3]))]
        return lax.switch(self.like(x, (), "int32"), [lambda x, f=f: f(x) for f in branches], x)

    def op_while(self, x):
        def body(_, pair):
            first, second = pair
            return self.pick([(second, first), (self.changed(second, first), self.changed(first, second))])

        return lax.fori_loop(0, self.like(x, (), "int32") % 4, body, (x, self.like(x)))[self.pick([0, 1])]

    def op_scan(self, x):
        def body(carry, row):
            return self.changed(carry, row), self.changed(row, carry)

        first = self.like(x, self.pick([(), (2,), (5,), (40,)]))
        return lax.scan(body, first, x[:40], reverse=self.pick([False, True]))[self.pick([0, 1])]

    def op_independent_passes(self, x):
        def body(counts, row):
            row = self.changed(row)
            return counts.at[row.astype("int32").ravel() % 7].add(1), row

        return lax.scan(body, jnp.zeros(7, "int32"), self.like(x, (45, self.pick([1, 3]))))[self.pick([0, 1])]


OPERATIONS = [name for name in vars(Drawing) if name.startswith("op_")]
NESTING = ["op_branch", "op_while", "op_scan", "op_independent_passes"]


def random_program(seed, runs, length=14, dtypes=DTYPES):
    """A function of one run's arrays, and those arrays for each of some runs."""
    rng = np.random.default_rng(seed)
    inputs = [array(rng, (runs, *SHAPES[rng.integers(len(SHAPES))]), rng.choice(dtypes)) for _ in range(5)]

    def program(*values):
        drawing = Drawing(np.random.default_rng([seed, 1]), values)
        drawing.grow(length)
        # Not all, so that some values have a single user.
        kept = [x for x in drawing.values[len(values) :] if drawing.rng.random() < 0.5]
        return [*kept, drawing.values[-1], *drawing.reported]

    return program, inputs


def assert_same(found, expected, note=""):
    for number, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), (note, number)
        if is_float(theirs):
            ours, theirs = (np.asarray(x, np.float64) for x in (ours, theirs))
            np.testing.assert_allclose(ours, theirs, rtol=2e-5, atol=1e-6, err_msg=f"{note}, result {number}")
        else:
            np.testing.assert_array_equal(ours, theirs, err_msg=f"{note}, result {number}")
