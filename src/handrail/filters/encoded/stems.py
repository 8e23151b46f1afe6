"""Which columns are images, which are scans such as a lidar's, and which are neither; and the layers for each kind."""

from itertools import pairwise
from typing import Any

import numpy as np

from handrail.core.errors import HandrailError
from handrail.filters.encoded.encoder import EMBEDDING, Layer, Stem

_PATCHES = 16  # along each side of an image
_LEAST_SCAN, _ALIKE = 16, 0.5  # columns; and the correlation of neighbours among them


def stems_for(sample: Any, images: list[np.ndarray], rng: np.random.Generator) -> list[Stem]:
    """Untrained ones, for observations like the `sample`. `images` hold column numbers, [rows, columns, channels]."""
    stems, columns = [_image(sample, image, rng) for image in images], np.arange(sample.shape[1])
    for image in images:
        columns = np.setdiff1d(columns, image)
    columns = columns[np.ptp(sample[:, columns], axis=0) > 0]
    for scan in scans_in(sample, columns):
        columns = np.setdiff1d(columns, scan)
        stems.append(_scan(sample, scan, rng))
    if not stems and not len(columns):
        raise HandrailError("The log's observations never change, so there is nothing to learn from. Check them.")
    if len(columns):
        values = sample[:, columns].astype(np.float32)
        gain = 1 / np.maximum(values.std(0), np.ptp(values, axis=0) / 20)
        stems.append(Stem(columns, values.mean(0), gain, [layer(len(columns), EMBEDDING, rng, 0.5)]))
    return stems


def layer(inputs: int, outputs: int, rng: np.random.Generator, size: float = 1.0) -> Layer:
    return rng.normal(0, size / np.sqrt(inputs), (inputs, outputs)).astype(np.float32), np.zeros(outputs, np.float32)


def _image(sample: Any, image: np.ndarray, rng: np.random.Generator) -> Stem:
    """Patches, merged by fours twice over. What never moves is taken off, so that small things stand out."""
    rows, columns = (np.arange(-(-side // _PATCHES) * _PATCHES).clip(max=side - 1) for side in image.shape[:2])
    split = image[rows][:, columns].reshape(4, 2, 2, len(rows) // _PATCHES, 4, 2, 2, -1)
    order = split.transpose(0, 4, 1, 5, 2, 6, 3, 7).ravel()
    values = sample[:256, order].astype(np.float32)
    centre = np.median(values, 0)
    gain = 1 / np.maximum((values - centre).std(keepdims=True)[0], np.ptp(values) / 20 + 1e-12)
    sizes = (len(order) // _PATCHES**2, 16), (4 * 16, 32), (4 * 32, 32), (16 * 32, EMBEDDING)
    return Stem(order, centre, gain, [layer(*size, rng) for size in sizes])


def scans_in(sample: Any, columns: np.ndarray) -> list[np.ndarray]:
    """Long runs of columns in which each reads much as the next does."""
    values = sample[:, columns].astype(float)
    values = (values - values.mean(0)) / (spread := values.std(0))
    alike = ((values[:, 1:] * values[:, :-1]).mean(0) > _ALIKE) & (abs(np.diff(np.log(spread))) < 1)
    cuts = [0, *(np.flatnonzero(~alike) + 1), len(columns)]
    return [columns[first:end] for first, end in pairwise(cuts) if end - first >= _LEAST_SCAN]


def _scan(sample: Any, scan: np.ndarray, rng: np.random.Generator) -> Stem:
    """All readings go through one curve, so what a near wall means on one ray holds for those that never saw one."""
    order = scan[np.arange(-(-len(scan) // 4) * 4).clip(max=len(scan) - 1)]
    values = sample[:, order].astype(np.float32)
    centre, gain = values.mean(keepdims=True)[0], 1 / values.std(keepdims=True)[0]
    knots = (np.linspace(values.min(), values.max(), 9, dtype=np.float32)[:-1] - centre) * gain
    curve = np.ones((1, 8), np.float32), -knots
    return Stem(order, centre, gain, [curve, layer(4 * 8, 8, rng), layer(2 * len(order), EMBEDDING, rng, 0.5)])
