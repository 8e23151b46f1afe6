"""Additive piecewise-linear regression: MARS (Friedman 1991) of degree one, with one basis for all outputs."""

from dataclasses import dataclass
from typing import Self

import numpy as np

# Candidate knots for each input. With quantiles alone, a kink where few steps went would be put where many did.
_QUANTILES, _EVEN = np.arange(1, 8) / 8, np.arange(1, 16) / 16
_MIN_GAIN = 1e-4  # share of the outputs' variance that a new hinge must explain
_KNOT_COST = 1.0  # in parameters, when pruning


@dataclass(frozen=True)
class Hinges:
    """y = intercept + z @ linear + max(0, z[columns] - knots) @ slopes."""

    intercept: np.ndarray  # [O]
    linear: np.ndarray  # [I, O]
    columns: np.ndarray  # [H]
    knots: np.ndarray  # [H]
    slopes: np.ndarray  # [H, O]

    @classmethod
    def fit(cls, inputs: np.ndarray, outputs: np.ndarray, max_terms: int = 20) -> Self:
        """Keeps every linear term, adds hinges greedily, then prunes them by generalised cross-validation.

        A hinge and the linear term span the same functions as MARS's mirrored pair of hinges.
        """
        n, width = inputs.shape
        low, high = np.quantile(inputs, [0.002, 0.998], axis=0)
        knots = np.vstack([np.quantile(inputs, _QUANTILES, axis=0), low + np.outer(_EVEN, high - low)])
        knots, columns = knots.T.ravel(), np.arange(width).repeat(len(knots))
        basis = np.hstack([inputs, np.maximum(inputs[:, columns] - knots, 0)], dtype=float)
        (basis, mean, scale), (target, centre, spread) = _standard(basis), _standard(outputs.astype(float))
        gram, moments = basis.T @ basis / n + 1e-12 * np.eye(len(mean)), basis.T @ target / n
        variance = float((target**2).sum() / n)

        def weights(hinges: list[int]) -> tuple[np.ndarray, float]:
            """The least-squares weights with these hinges, and the mean squared error left."""
            terms = [*range(width), *(width + hinge for hinge in hinges)]
            found = np.linalg.solve(gram[np.ix_(terms, terms)], moments[terms])
            return found, variance - float((found * moments[terms]).sum())

        def validated(hinges: list[int]) -> float:
            return weights(hinges)[1] / max(1 - (1 + width + (1 + _KNOT_COST) * len(hinges)) / n, 1e-9) ** 2

        chosen: list[int] = []
        while 1 + width + len(chosen) < max_terms and len(chosen) < len(knots):
            error, best = min((weights([*chosen, h])[1], h) for h in range(len(knots)) if h not in chosen)
            if weights(chosen)[1] - error <= _MIN_GAIN * variance:
                break
            chosen.append(best)
        nested = [chosen]
        while last := nested[-1]:
            nested.append(min(([h for h in last if h != dropped] for dropped in last), key=validated))
        chosen = min(reversed(nested), key=validated)

        terms = [*range(width), *(width + hinge for hinge in chosen)]
        found = weights(chosen)[0] / scale[terms, None] * spread
        return cls(centre - mean[terms] @ found, found[:width], columns[chosen], knots[chosen], found[width:])

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        return self.intercept + inputs @ self.linear + np.maximum(inputs[:, self.columns] - self.knots, 0) @ self.slopes

    def active(self, inputs: np.ndarray) -> np.ndarray:
        """[N, H]: which hinges are on their rising side. Inputs that agree lie on one affine piece."""
        return inputs[:, self.columns] > self.knots

    def piece(self, active: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The matrix [O, I] and the constant [O] of one piece."""
        matrix = self.linear.copy()
        np.add.at(matrix, self.columns[active], self.slopes[active])
        return matrix.T, self.intercept - self.knots[active] @ self.slopes[active]

    def departure(self, active: np.ndarray, column: int, low: float, high: float) -> np.ndarray:
        """[O]: the furthest that the model strays from a piece while one input runs from `low` to `high`."""
        own = self.columns == column
        beyond = np.array([low, high, *self.knots[own].clip(low, high)])[:, None] - self.knots[own]
        return abs((np.maximum(beyond, 0) - beyond * active[own]) @ self.slopes[own]).max(0)


def _standard(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    mean, scale = values.mean(0), np.maximum(values.std(0), 1e-5)
    return (values - mean) / scale, mean, scale
