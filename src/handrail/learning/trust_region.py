"""Constrained steps inside a trust region.

In all of them `g` and `b` are the gradients of the reward and the cost, `c` is how far the cost is over its limit,
and the region is x'Fx / 2 <= delta. F is known only by its products.
"""

from collections.abc import Callable
from math import sqrt

import torch
from torch import Tensor

Product = Callable[[Tensor], Tensor]
_TINY = 1e-20


def conjugate_gradients(product: Product, target: Tensor, iterations: int) -> Tensor:
    """x with `product(x)` near `target`, for a positive definite matrix."""
    x, residual, direction = torch.zeros_like(target), target, target
    size = first = float(residual @ residual)
    for _ in range(iterations):
        if size <= 1e-12 * first:
            break
        image = product(direction)
        length = size / float(direction @ image)
        x, residual = x + length * direction, residual - length * image
        before, size = size, float(residual @ residual)
        direction = residual + size / before * direction
    return x


def cpo_step(g: Tensor, b: Tensor, c: float, solve: Product, delta: float) -> Tensor:
    """The x of the region that maximises g'x under c + b'x <= 0 (Achiam et al. 2017). `solve` applies F's inverse.

    If no x of the region meets the constraint, the one that lowers the cost most. If the cost has no gradient,
    nothing is known of how to lower it, and the step follows the reward.
    """
    to_reward, to_cost = solve(g), solve(b)
    q, r, s = float(g @ to_reward), float(b @ to_reward), float(b @ to_cost)
    free = sqrt(2 * delta / (q + _TINY)) * to_reward
    if s <= _TINY or c + float(b @ free) <= 0:
        return free
    room = 2 * delta - c**2 / s
    if room <= 0:
        return -sqrt(2 * delta / s) * to_cost
    # To the constraint's plane by the shortest way, then along it as far as the region allows
    along, gain = to_reward - r / s * to_cost, q - r**2 / s
    return -c / s * to_cost + (sqrt(room / gain) if gain > 1e-6 * q else 0.0) * along


def pcpo_step(g: Tensor, b: Tensor, c: float, solve: Product, delta: float, *, euclidean: bool = False) -> Tensor:
    """The best step for the reward, projected onto c + b'x <= 0 (the dissertation's equation 2.31).

    The projection is in F's metric, or the `euclidean` one. It may leave the region.
    """
    to_reward, to_cost = solve(g), b if euclidean else solve(b)
    free = sqrt(2 * delta / (float(g @ to_reward) + _TINY)) * to_reward
    s = float(b @ to_cost)
    return free - max(0.0, (float(b @ free) + c) / s) * to_cost if s > _TINY else free
