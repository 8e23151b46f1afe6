"""The model: the observation's change is linear in the inputs and in one hidden layer's features.

Given the features, it is Bayesian linear regression. New steps are taken in exactly and at once, and the posterior's
spread at an input, its novelty, says how little the steps so far tell of it: near 0 among them, about 1 far away.
The size of the errors is regressed on the same features, since it can differ a hundredfold between states.
"""

from functools import reduce
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import ndtri
from torch.nn.functional import hardswish

from handrail.filters.lookahead.experience import MAX_LAG, Experience, Taps

PROBES = 8  # random projections of the posterior, whose length is the novelty
_LINEAR_PRIOR = 2.0  # the spread of an input's weight; the hidden features' together have 1
_LEAST_RIDGE = 0.03  # an exact fit to a plant with no noise would take weights that extrapolate wildly
_TEMPER = 0.1  # the noise variance that novelty assumes, so that one step makes no place familiar
_DOUBT = 0.5  # the error to expect at a novelty of 1, as a share of the changes' spread
_NORMAL = np.sqrt(np.pi / 2)  # a normal error's spread over its mean size
_BLUR = 0.05  # noise added to lagged inputs while learning: differences finer than this give unstable forecasts
_MAX_MEMORY, _WORTH_A_TAP = 24, 0.01  # a lagged input must explain this share of some column's squared error
_RANGES = [(lag, lag) for lag in range(1, MAX_LAG + 1)] + [(1, 3), (1, 7), (1, 15), (4, 7), (8, 15), (16, 32), (1, 32)]


class Dynamics(NamedTuple):
    taps: Taps
    hidden: np.ndarray  # [F, inputs]
    probes: np.ndarray  # [PROBES, inputs + F], fixed normal draws
    gram: np.ndarray  # [inputs + F] squared, of all steps' features
    moments: np.ndarray  # [inputs + F, 2 * columns]: their products with the changes, then with the errors' sizes
    noise: np.ndarray  # [2, columns]: the least and the most that the errors' spread is taken to be
    spread: np.ndarray  # [columns]: that of the changes, over all actions
    span: np.ndarray  # [2, columns]: the least and the most that each column has been
    output: np.ndarray  # [2 * columns + PROBES, inputs + F]

    @classmethod
    def untrained(cls, n_columns: int, n_actions: int, rng: np.random.Generator) -> "Dynamics":
        taps, n = Taps.present(n_columns, n_actions), 64 if n_columns <= 16 else 128
        hidden = rng.normal(0, 2 / np.sqrt(taps.width - 1), (n, taps.width)).astype(np.float32)
        hidden[:, 0] = rng.uniform(-3, 3, n)
        nothing = np.zeros(0)
        return cls(taps, hidden, *[nothing] * 7)

    @property
    def doubt(self) -> np.ndarray:
        """[columns]: the error to expect at a novelty of 1, beyond the noise."""
        return (_DOUBT * self.spread).astype(np.float32)

    def features(self, inputs: np.ndarray) -> np.ndarray:
        return _features(torch.from_numpy(inputs), torch.from_numpy(self.hidden)).numpy()

    def surprise(self, inputs: np.ndarray, change: np.ndarray) -> np.ndarray:
        """[N]: each step's greatest error, in spreads of the errors there."""
        expected, sizes = np.split(self.features(inputs) @ self.output[:-PROBES].T, 2, 1)
        return (abs(change - expected) / sizes.clip(*self.noise)).max(1)

    def with_steps(self, inputs: np.ndarray, change: np.ndarray, rng: np.random.Generator) -> "Dynamics":
        features = self.features(self._blurred(inputs, rng)).astype(float)
        sizes = _NORMAL * abs(change - features @ self.output[: change.shape[1]].T)
        moments = self.moments + features.T @ np.hstack([change, sizes])
        span = _span(np.vstack([self.span, inputs[:, 1 : 1 + change.shape[1]]]))
        return self._replace(gram=self.gram + features.T @ features, moments=moments, span=span)._solved()

    def refitted(
        self, experience: Experience, rounds: int, rng: np.random.Generator, *, lags: bool = True
    ) -> tuple["Dynamics", np.ndarray]:
        """With better features, and any lagged inputs that help; and its errors [N, columns] in order, standardised."""
        model = self._trained(experience, rounds, rng)
        if lags and (longer := model._with_memory(experience, rng)) is not model:
            model = longer._trained(experience, rounds, rng)
        inputs, change, _ = experience.transitions(experience.in_order(), model.taps)
        features, n = model.features(model._blurred(inputs, rng)), inputs.shape[1]
        gram, moments = _products(features, features), _products(features, change)
        gains = np.linalg.solve(gram[:n, :n] + 1e-4 * len(inputs) * np.eye(n), moments[:n])
        spread = (
            np.sqrt(change.var(0, float) + (gains[1 + change.shape[1] - model.taps.width :] ** 2).sum(0) / 3) + 1e-6
        )
        model = model._replace(span=_span(inputs[:, 1 : 1 + len(spread)]))
        probes = np.random.default_rng(0).standard_normal((PROBES, len(gram))) / np.sqrt(PROBES)
        model = model._replace(
            probes=probes, gram=gram, moments=np.tile(moments, 2), spread=spread, noise=0.1 * spread[None]
        )
        for _ in range(2):  # the ridge depends on the noise
            errors = change - features @ model._solved().output[: len(spread)].T
            model = model._replace(
                noise=np.maximum(np.quantile(abs(errors), [0.5, 0.9995], 0) / ndtri(0.75), 1e-3 * spread)
            )
        model = model._replace(moments=np.hstack([moments, _products(features, _NORMAL * abs(errors))]))._solved()
        sizes = features @ model.output[len(spread) : -PROBES].T
        model.noise[0] = np.quantile(sizes, 0.05, 0).clip(model.noise[0] / 3, model.noise[0])
        return model, (errors / sizes.clip(*model.noise)).astype(np.float32)

    def _blurred(self, inputs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        lagged, blurred = self.taps.ranges[:, 2] > 0, inputs.copy()
        blurred[:, lagged] += _BLUR * rng.standard_normal((len(inputs), lagged.sum()), np.float32)
        return blurred

    def _prior(self) -> np.ndarray:
        n_hidden, n_inputs = self.hidden.shape
        return np.repeat([_LINEAR_PRIOR, n_hidden**-0.5], [n_inputs, n_hidden])

    def _solved(self) -> "Dynamics":
        prior = self._prior()
        values, axes = np.linalg.eigh(self.gram * prior * prior[:, None])
        values, back = values.clip(0), axes.T * prior
        ridge = np.concatenate(
            [np.maximum((self.noise[0] / self.spread) ** 2, _LEAST_RIDGE), np.full(len(self.spread), _TEMPER)]
        )
        weights = ((back @ self.moments) / (values[:, None] + ridge)).T
        probes = self.probes @ axes * np.sqrt(_TEMPER / (values + _TEMPER))
        return self._replace(output=(np.vstack([weights, probes]) @ back).astype(np.float32))

    def _trained(self, experience: Experience, rounds: int, rng: np.random.Generator) -> "Dynamics":
        """Variable projection: each batch's best linear weights are solved for, and Adam moves only the features."""
        seen, moved, _ = experience.transitions(experience.sample(32_768, rng), self.taps)
        inputs, change = torch.from_numpy(self._blurred(seen, rng)), torch.from_numpy(moved / (moved.std(0) + 1e-9))
        ridge, whiten = torch.diag(torch.from_numpy(0.01 / self._prior() ** 2)), whitening(inputs)
        start, shift = torch.from_numpy(self.hidden), torch.zeros(self.hidden.shape, requires_grad=True)
        adam = torch.optim.Adam([shift])
        for done in range(rounds):
            rows = torch.from_numpy(rng.integers(len(inputs), size=1024))
            features = _features(inputs[rows], start + shift @ whiten)
            fixed = features.detach().double()
            weights = torch.linalg.solve(fixed.T @ fixed + ridge, fixed.T @ change[rows].double()).float()
            adam.zero_grad()
            ((features @ weights - change[rows]).square().mean(0) + 1e-4).log().sum().backward()
            adam.param_groups[0]["lr"] = 0.03 * (1 - done / rounds)
            adam.step()
        return self._replace(hidden=(start + shift.detach() @ whiten).numpy())

    def _with_memory(self, experience: Experience, rng: np.random.Generator) -> "Dynamics":
        """Forward selection, which finds delays, and averages that stand in for hidden or noisily measured state."""
        width, n_inputs = self.taps.width, self.hidden.shape[1]
        ranges = _RANGES if width <= 16 else _RANGES[:2] + _RANGES[MAX_LAG:]
        offered = np.array([(column, *lags) for column in range(width) for lags in ranges])
        both, change, _ = experience.transitions(
            np.unique(experience.sample(8192, rng)), Taps(np.vstack([self.taps.ranges, offered]), width)
        )
        features, rest = self.features(both[:, :n_inputs].copy()).astype(float), np.hstack([both[:, n_inputs:], change])
        rest = rest - features @ np.linalg.solve(
            features.T @ features + 1e-3 * np.eye(features.shape[1]), features.T @ rest
        )
        products, n, chosen = rest.T @ rest, len(offered), list[int]()
        floor = 1e-3 * len(change) * change.var(0) + 1e-12  # what is this small harms no forecast
        while n_inputs - width + len(chosen) < _MAX_MEMORY:
            left = np.diag(products)
            gains = products[:n, n:] ** 2 / (left[:n, None] + _BLUR**2 * len(change)) / (left[n:] + floor)
            if gains.max() < max(_WORTH_A_TAP, 30 / len(change)):
                break
            chosen.append(best := int(gains.sum(1).argmax()))
            products = products - np.outer(products[best], products[best]) / products[best, best]
        if not chosen:
            return self
        at = n_inputs - (width - change.shape[1] - 1)
        taps = Taps(np.insert(self.taps.ranges, at, offered[chosen], 0), width)
        return self._replace(taps=taps, hidden=np.insert(self.hidden, [at] * len(chosen), 0, 1))


def _features(inputs: torch.Tensor, hidden: torch.Tensor) -> torch.Tensor:
    """Hardswish is a parabola between straight tails: it multiplies inputs exactly, and extrapolates gently."""
    return torch.cat([inputs, hardswish(inputs @ hidden.T)], -1)


def _span(states: np.ndarray) -> np.ndarray:
    return np.array([states.min(0), states.max(0)], np.float32)


def _products(some: np.ndarray, others: np.ndarray) -> np.ndarray:
    """some.T @ others in float64, with no copy of the whole."""
    blocks = (slice(first, first + 4096) for first in range(0, len(some), 4096))
    return reduce(np.add, (some[rows].T.astype(float) @ others[rows].astype(float) for rows in blocks))


def whitening(inputs: torch.Tensor) -> torch.Tensor:
    """A matrix through which Adam's steps have a like effect in every direction of the inputs."""
    values, axes = torch.linalg.eigh(inputs.T @ inputs / len(inputs))
    return axes * (values + 0.1).rsqrt() @ axes.T
