"""Sorts field photos by their looks: those like the clean ones, and groups that differ alike."""

import numpy as np
from jaxtyping import Float, Int
from scipy import special
from scipy.cluster import hierarchy
from scipy.spatial import distance

from rcjax.repairing.field.looks import Looks, whitening

_MOST_GROUPS = 4
_FEWEST_PHOTOS, _LEAST_SHARE = 12, 0.1
_APART, _APART_FROM_CLEAN = 4.5, 2.5  # In standard deviations, between the means of two groups.
_BY_CHANCE = 2  # The noise in a mean counts double, as the groups were chosen to differ.
_FAINT = 1.5
_ROUNDS = 12


def group_photos(clean: Looks, field: Looks) -> Int[np.ndarray, "photos"]:
    """Each field photo's group: from 1, or 0 if it looks clean. All groups are clearly apart."""
    tree = hierarchy.ward(field @ whitening(clean))
    least = max(_FEWEST_PHOTOS, _LEAST_SHARE * len(field))
    shares = np.eye(2 * _MOST_GROUPS + 1)[hierarchy.fcluster(tree, 2 * _MOST_GROUPS, "maxclust")]
    shares[:, 0] = 0.5
    while shares.shape[1] > 2:
        shares, means = _settled(clean, field, shares)
        sizes, gaps = shares.sum(axis=0)[1:], distance.cdist(means, means, "sqeuclidean")
        noise = _BY_CHANCE * field.shape[1] / np.r_[len(clean), sizes + 1]
        apart = np.sqrt((gaps - noise - noise[:, None]).clip(1e-3 * gaps))
        needed = np.full(apart.shape, _APART)
        needed[0] = _APART_FROM_CLEAN
        apart = (apart / needed + np.diag(np.full(len(means), np.inf)))[:, 1:]
        if sizes.min() < least:
            gone = sizes.argmin()
        elif apart.min() < 1 or len(sizes) > _MOST_GROUPS:
            gone = apart.min(axis=0).argmin()
        else:
            break
        shares[:, apart[:, gone].argmin()] += shares[:, 1 + gone]
        shares = np.delete(shares, 1 + gone, axis=1)
    shares, means = _settled(clean, field, shares)
    groups = shares.argmax(axis=1)
    if shares.shape[1] == 2 and min(np.bincount(groups, minlength=2)) < 2 * least:
        is_few_changed = least <= groups.sum() < len(field) / 2
        groups = groups if is_few_changed else np.ones_like(groups)
    # A faint fault looks clean in any one photo, and shows only in the mean of many.
    if len(rest := field[groups == 0]) >= least:
        gap = np.square((rest.mean(axis=0) - clean.mean(axis=0)) @ whitening(clean, rest)).sum()
        if gap - field.shape[1] * (1 / len(rest) + 1 / len(clean)) > _FAINT**2:
            return np.where(groups == 0, groups.max() + 1, groups)
    return groups


def _settled(
    clean: Looks, field: Looks, shares: Float[np.ndarray, "photos groups"]
) -> tuple[np.ndarray, np.ndarray]:
    """Fits a mixture of Gaussians by expectation maximisation. The first is the clean photos'.

    Returns how much each photo belongs to each group, and the groups' whitened means.
    """
    for _ in range(_ROUNDS):
        sizes = shares.sum(axis=0) + 1e-6
        means = np.vstack([clean.mean(axis=0), (shares.T @ field / sizes[:, None])[1:]])
        white = whitening(clean, field - means[shares.argmax(axis=1)])
        gaps = distance.cdist(field @ white, means @ white, "sqeuclidean")
        shares = special.softmax(np.log(sizes) - gaps / 2, axis=1)
    return shares, means @ white
