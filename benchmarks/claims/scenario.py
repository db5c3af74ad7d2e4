"""What happens in a random sequence: its hardships, drift, jumps and bad rounds."""

import numpy as np

from benchmarks.claims.sequence import Kind

ROUNDS = 20
HARDSHIPS = "units", "offset", "huge", "parallel", "conditioning"


class Scenario:
    """The draws that all families share.

    Args:
        rng: The source of these draws, and of the family's own.
        dtype: The tracker's precision, which bounds the hardships that it can be asked to bear.
        hardships: Those that apply to the family. Each is present with a chance of 0.35.
        bad: The kinds of bad round that the family has. About one round in seven is bad.
    """

    def __init__(self, rng, dtype, hardships, bad):
        self.rng, self.dtype = rng, np.dtype(dtype)
        self.hardships = tuple(name for name in hardships if rng.random() < 0.35)
        self.kinds = [
            bad[rng.integers(len(bad))] if rng.random() < 0.15 else Kind.SOUND
            for _ in range(ROUNDS)
        ]
        self._pace = np.where(rng.random(ROUNDS) < 0.1, 1, self.decades(-3, -0.5))
        self._matrices_drift = self.chance(0.5)

    def has(self, hardship):
        return hardship in self.hardships

    def chance(self, probability, shape=None):
        return self.rng.random(shape) < probability

    def decades(self, least, most, shape=None):
        return 10 ** self.rng.uniform(least, most, shape)

    def by_precision(self, single, double):
        return single if self.dtype == np.float32 else double

    def drift(self, *shape):
        """A standard normal array for each round, near the last one except at a jump."""
        path = self.rng.normal(size=(ROUNDS, *shape))
        for k in range(1, ROUNDS):
            path[k] = np.sqrt(1 - self._pace[k] ** 2) * path[k - 1] + self._pace[k] * path[k]
        return path

    def matrices(self, *shape):
        """As `drift`, but constant in half of the sequences, where a solver may keep factors."""
        path = self.drift(*shape)
        return path if self._matrices_drift else np.repeat(path[:1], ROUNDS, axis=0)

    def units(self, shape=None, bits=13):
        """Powers of two, so that ties and dependent rows stay exact in any unit and precision."""
        return 2.0 ** (self.rng.integers(-bits, bits + 1, shape) * self.has("units"))

    def no_limit(self, shape):
        """What stands for an absent upper limit: infinity, or a huge number."""
        huge = self.has("huge") & self.chance(0.7, shape)
        return np.where(huge, self.decades(6, 18, shape), np.inf)

    def stretch(self, size, decades):
        """A symmetric matrix with random axes, and eigenvalues from 1 to `10**decades`."""
        axes = np.linalg.qr(self.rng.normal(size=(size, size)))[0]
        return axes * np.logspace(0, decades, size) @ axes.T
