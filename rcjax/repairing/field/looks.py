"""How a photo looks: measures that say much of the camera, and little of the subject.

They need no model, and a quarter turn or a mirroring leaves them as they are.
"""

import functools
from typing import Any

import numpy as np
from jaxtyping import Float, UInt8
from scipy import fft

_SIDE, _LEAST_SIDE = 128, 4  # Of the central square that is measured.
_RINGS, _BATCH = 12, 16
_JPEG_BLOCK = 8
_QUANTILES = (0.02, 0.5, 0.98)
_SHRINKAGE = 0.05  # Of correlations, which few photos overstate.
_LEAST_SPREAD = 0.01

Squares = UInt8[np.ndarray, "photos side side channels"]
Looks = Float[np.ndarray, "photos measures"]
Plane = Float[np.ndarray, "photos height width"]


def central_squares(pictures: Any) -> Squares:
    side = min(_SIDE, *pictures.shape[1:3])
    top, left = ((length - side) // 2 for length in pictures.shape[1:3])
    return pictures[:, top : top + side, left : left + side]


def looks_of(squares: Squares) -> Looks:
    return np.concatenate([_looks(squares[i : i + _BATCH]) for i in range(0, len(squares), _BATCH)])


def _looks(squares: Squares) -> Looks:
    margin = 0, max(0, _LEAST_SIDE - squares.shape[1])
    squares = np.pad(squares, [(0, 0), margin, margin, (0, 0)], "edge")
    channels = np.ascontiguousarray(np.moveaxis(squares, -1, 0), np.float32)
    grey, colour = channels.mean(axis=0), channels[0] - channels[len(channels) // 2]
    measures = [*_levels(channels, grey), *_spectrum(grey, colour), *_grain(grey), *_grid(grey)]
    return np.stack(measures, axis=1).astype(float)


def whitening(*sets: Looks) -> Float[np.ndarray, "measures measures"]:
    """Maps looks to where the photos of one set vary alike in every direction."""
    centred = np.concatenate([x - x.mean(axis=0) for x in sets])
    covariance = centred.T @ centred / len(centred)
    covariance += np.diag(_SHRINKAGE * np.diag(covariance) + _LEAST_SPREAD**2)
    return np.linalg.inv(np.linalg.cholesky(covariance)).T


def _levels(channels: np.ndarray, grey: Plane) -> list[np.ndarray]:
    """Exposure, contrast and colour."""
    some = channels[:, :, ::3, ::3].reshape(*channels.shape[:2], -1)
    means = np.log(some.mean(axis=-1) + 4)
    return [
        *(np.quantile(some.mean(axis=0), _QUANTILES, axis=1) / 128),
        np.median(some.min(axis=0), axis=1) / 128,
        means.mean(axis=0),
        *np.diff(means, axis=0),
        np.log(some.mean(axis=0).std(axis=1) + 1),
        np.log(np.ptp(some, axis=0).mean(axis=1) + 2),
        np.mean(some > 250, axis=(0, 2)) ** 0.5,
    ]


def _spectrum(grey: Plane, colour: Plane) -> list[np.ndarray]:
    """The mean log power in rings of frequency, and how much that depends on the direction.

    A blur weakens the outer rings, noise fills them, and a smear weakens one direction.
    """
    window, rings, angles = _frequencies(grey.shape[1])

    def log_power(x: Plane) -> np.ndarray:
        spectrum = fft.rfft2((x - x.mean(axis=(1, 2), keepdims=True)) * window, norm="ortho")
        return np.log(spectrum.real**2 + spectrum.imag**2 + 0.1).reshape(len(x), -1)

    power, thirds = log_power(grey), np.stack([x.mean(axis=0) for x in np.split(rings, 3)])
    leans = np.hypot(*(_centred(thirds, f(2 * angles)) @ power.T for f in (np.cos, np.sin)))
    crosses = _centred(thirds, np.cos(4 * angles)) @ power.T
    return [*rings @ power.T, *thirds @ log_power(colour).T, *np.log(leans + 0.05), *crosses]


def _centred(weights: np.ndarray, wave: np.ndarray) -> np.ndarray:
    return weights * (wave - (weights @ wave)[:, None])


@functools.cache
def _frequencies(side: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A window, each ring's weights for the frequencies, and the direction of each of those."""
    down, across = np.meshgrid(fft.fftfreq(side), fft.rfftfreq(side), indexing="ij")
    place = (np.hypot(down, across).ravel() / 0.65) ** 0.6 * _RINGS
    rings = (1 - abs(place - np.arange(1, _RINGS + 1)[:, None])).clip(0)
    rings /= rings.sum(axis=1, keepdims=True) + 1e-9
    edge = np.sin(np.pi * (np.arange(side) + 0.5) / side) ** 2
    window = np.outer(edge, edge).astype(np.float32)
    return window, rings.astype(np.float32), np.arctan2(down, across).ravel()


def _grain(grey: Plane) -> list[np.ndarray]:
    """The finest detail: whether it is everywhere or in spikes, and whether more where bright."""
    end = grey.shape[1] // 2 * 2
    corners = [grey[:, i:end:2, j:end:2] for i in (0, 1) for j in (0, 1)]
    detail = np.log(abs(corners[0] - corners[1] - corners[2] + corners[3]) + 0.5)
    detail, level = detail.reshape(len(grey), -1), np.mean(corners, axis=0).reshape(len(grey), -1)
    level -= level.mean(axis=1, keepdims=True)
    slope = (detail * level).mean(axis=1) / (level.std(axis=1) + 4)
    return [detail.mean(axis=1), detail.std(axis=1), np.log(np.exp(2 * detail).mean(axis=1)), slope]


def _grid(grey: Plane) -> list[np.ndarray]:
    """How far edges keep to certain rows and columns, as in blocks of pixels or of a JPEG."""
    measures = []
    for axis in (1, 2):
        steps = np.minimum(abs(np.diff(grey, axis=axis)), 12).mean(axis=3 - axis)
        steps = np.diff(steps / (steps.mean(axis=1, keepdims=True) + 0.1), axis=1)
        waves = np.exp(2j * np.pi * np.outer(np.arange(steps.shape[1]), [2, 3]) / _JPEG_BLOCK)
        measures.append([abs(steps).mean(axis=1), abs(steps @ waves).mean(axis=1) / len(waves)])
    return list(np.log(np.mean(measures, axis=0) + 0.005))
