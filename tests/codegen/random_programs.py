"""Seeded random programs. All their numbers are whole, so every compiler gives the same bits."""

import math
import random

import jax.numpy as jnp
import numpy as np
from jax import lax

SHAPES = [(), (1,), (0,), (4,), (4,), (4,), (9,), (3, 3), (3, 3), (3, 4), (1, 4), (2, 0), (2, 3, 2)]
DTYPES = ["int32", "int32", "int32", "float64", "bool"]


def arrays(seed, kinds):
    rng = np.random.default_rng(seed)
    draws = ((rng.integers(-4, 5, shape), dtype) for shape, dtype in kinds)
    return [np.asarray(x > 0 if dtype == "bool" else x, dtype) for x, dtype in draws]


def kinds(seed):
    """Those of a program's inputs. They are few, so that many arrays could share a buffer."""
    rng = random.Random(seed)
    few = [(rng.choice(SHAPES), rng.choice(DTYPES)) for _ in range(3)]
    return [rng.choice(few) for _ in range(8)]


class Program:
    """Adds random operations to a pool of arrays, while JAX traces it."""

    def __init__(self, seed, pool, depth=0):
        self.rng, self.pool, self.depth = random.Random(seed), list(pool), depth

    def results(self, likes, steps):
        """Arrays with the types of `likes`, after so many operations."""
        moves = [self.view, self.arithmetic, self.choice, self.update, self.update, self.joined]
        moves += [self.reduction, self.product, self.constant]
        moves += [self.scan, self.loop, self.branch] * (self.depth < 3)
        for _ in range(steps):
            self.pool += self.rng.choice(moves)(self.any())
        return [self.like(x.shape, x.dtype) for x in likes]

    def any(self):
        return self.rng.choice(self.pool[-4:] if self.rng.random() < 0.5 else self.pool)

    def like(self, shape, dtype):
        alike = [x for x in self.pool if (x.shape, x.dtype) == (shape, dtype)]
        if alike and self.rng.random() < 0.75:
            return self.rng.choice(alike[-3:] if self.rng.random() < 0.6 else alike)
        x, size = self.any(), math.prod(shape)
        if not x.size or not size or self.rng.random() < 0.2:
            x = jnp.broadcast_to(x.sum(), shape)
        else:
            x = jnp.concatenate([x.ravel()] * -(-size // x.size))[:size].reshape(shape)
        return (x % 2 if dtype == "bool" and x.dtype != bool else x).astype(dtype)

    def index(self):
        return self.like((), "int32") % 5 - 1

    def part(self, x):
        return tuple(self.rng.randint(min(n, 1), n) for n in x.shape)

    def constant(self, x):
        (held,) = arrays(self.rng.getrandbits(30), [(x.shape, x.dtype)])
        counter = jnp.arange(x.size, dtype="int32").reshape(x.shape)
        return [self.rng.choice([jnp.asarray(held), counter, jnp.ones_like(x)])]

    def view(self, x):
        order, rng = self.rng.sample(range(x.ndim), x.ndim), self.rng
        views = [
            lambda: x.transpose(order),
            lambda: jnp.flip(x, order[:1]),
            lambda: x.reshape([x.shape[i] for i in order]),
            lambda: x[tuple(slice(rng.randint(0, 1), None, rng.randint(1, 2)) for _ in order)],
            lambda: lax.dynamic_slice(x, [self.index() for _ in order], self.part(x)),
            lambda: jnp.broadcast_to(x, (2,) * (x.size < 20) + x.shape),
            lambda: x.astype(rng.choice(DTYPES)),
        ]
        return [rng.choice(views)()]

    def arithmetic(self, x):
        ways = [
            jnp.maximum,
            jnp.less,
            jnp.add,
            jnp.bitwise_xor if x.dtype == bool else jnp.subtract,
        ]
        ways += [jnp.multiply] * (x.dtype != float)
        return [self.rng.choice(ways)(x, self.like(self.rng.choice([x.shape] * 3 + [()]), x.dtype))]

    def choice(self, x):
        flag = self.like(self.rng.choice([x.shape, (), ()]), "bool")
        return [lax.select(flag, x, self.like(x.shape, x.dtype))]

    def update(self, x):
        if x.ndim and x.size and self.rng.random() < 0.3:
            at = x.at[self.index()]
            return [self.rng.choice([at.set, at.max])(self.like(x.shape[1:], x.dtype))]
        part = self.like(self.part(x), x.dtype)
        return [lax.dynamic_update_slice(x, part, [self.index() for _ in x.shape])]

    def joined(self, x):
        other, rng = self.like(x.shape, x.dtype), self.rng
        if not x.ndim:
            return [jnp.stack([x, other])]
        if rng.random() < 0.3:
            shifts = [rng.randint(-1, 1) * (n > 0) for n in x.shape]
            return [lax.pad(x, self.like((), x.dtype), [(k, -k, 0) for k in shifts])]
        cut = rng.randint(0, len(x))
        return [jnp.concatenate(rng.sample([x[:cut], other[cut:]], 2))]

    def reduction(self, x):
        axes = self.rng.sample(range(x.ndim), self.rng.randint(0, x.ndim))
        if x.ndim and x.size and self.rng.random() < 0.3:
            return [self.rng.choice([jnp.sort, lambda x: x.cumsum(0), lambda x: x.argmax(0)])(x)]
        return [self.rng.choice([jnp.sum, jnp.any] + [jnp.max] * (x.size > 0))(x, tuple(axes))]

    def product(self, x):
        x, other = jnp.atleast_1d(x).astype("int32"), self.rng.choice([(), (1,), (3,), (4,)])
        pair, dtype = (x, self.like((x.shape[-1], *other), "int32")), self.rng.choice(DTYPES)
        return [jnp.matmul(*(lax.rem(one, np.int32(7)).astype(dtype) for one in pair))]

    def inner(self, likes):
        """A body, which is the same each time that it is traced."""
        seed, pool, steps = self.rng.getrandbits(30), list(self.pool), self.rng.randint(0, 5)
        return lambda own: Program(seed, [*pool, *own], self.depth + 1).results(likes, steps)

    def some(self, x):
        return [x, self.like(x.shape, x.dtype), self.any()][: self.rng.randint(1, 3)]

    def scan(self, x):
        first, length, row = self.some(x), self.rng.choice([0, 1, 2, 3, 3, 4]), self.any()
        body = self.inner([*first, *[row] * (row.size < 20)])

        def turn(carried, row):
            found = body([row, *carried])
            return found[: len(first)], found[len(first) :]

        rows = self.like((length, *x.shape[-1:]), x.dtype)
        last, tables = lax.scan(turn, first, rows, reverse=self.rng.random() < 0.3)
        return [*tables, *last]

    def loop(self, x):
        first, turns = self.some(x), self.index()
        body, test = self.inner(first), self.inner([jnp.zeros((), bool)])
        return lax.while_loop(
            lambda c: (c[0] < turns) | (c[0] < 3) & test(c[1])[0],
            lambda c: (c[0] + 1, body([c[0], *c[1]])),
            (jnp.int32(0), first),
        )[1]

    def branch(self, x):
        given = self.some(x)
        branches = [self.inner(given) for _ in range(self.rng.randint(2, 3))]
        return lax.switch(self.index(), branches, given)
