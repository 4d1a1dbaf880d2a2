import jax
import numpy as np
import pytest
from scipy import ndimage

from rcjax.repairing.restoring.least_squares import Regression, solve_map_lens
from rcjax.repairing.restoring.lens_training import new_pixel_lens, train_pixel_lens
from rcjax.repairing.restoring.poses import best_pose
from rcjax.repairing.restoring.textures import _by_products, _by_slices, textures
from rcjax.repairing.workspace import Workspace
from tests.helpers import sketch_model


def smooth(count, side, channels, seed=0):
    x = np.random.default_rng(seed).normal(size=(count, side, side, channels))
    x = ndimage.gaussian_filter(x, (0, 1.5, 1.5, 0))
    return np.clip(128 + 45 * x / x.std(), 0, 255)


@pytest.mark.every_jax
def test_a_pixel_lens_denoises_better_than_any_gaussian_on_a_side_that_no_block_divides():
    clean = smooth(1200, 15, 1) // 64 * 64 + 32  # Flat areas with sharp edges.
    noisy = np.clip(clean + np.random.default_rng(1).normal(0, 25, clean.shape), 0, 255)
    fit = np.uint8(noisy[16:]), np.uint8(clean[16:])
    lens = train_pixel_lens(Workspace(), "Lens", new_pixel_lens(sketch_model().host, *fit, 0), fit)
    blurred = (ndimage.gaussian_filter(noisy[:16], (0, x, x, 0)) for x in np.arange(0, 2, 0.1))
    best = min(np.square(x - clean[:16]).mean() for x in blurred)
    assert np.square(lens(np.float32(noisy[:16])) - clean[:16]).mean() < best


@pytest.mark.parametrize("rectified", [False, True])
def test_a_map_lens_recovers_a_convolution_that_scipy_applied(rectified):
    rng = np.random.default_rng(0)
    maps, kernel = rng.normal(size=(48, 6, 5, 3)), rng.normal(size=(3, 3, 3, 3))
    seen = maps.clip(0) if rectified else maps
    wanted = maps + np.stack(
        [
            sum(
                ndimage.correlate(seen[..., i], kernel[None, ..., i, o], mode="constant")
                for i in range(3)
            )
            for o in range(3)
        ],
        axis=-1,
    )
    positions = np.stack([rng.permutation(30)[:20] for _ in maps])
    targets = np.take_along_axis(wanted.reshape(48, 30, 3), positions[..., None], axis=1)
    examples = Regression(np.float32(maps), positions, np.float32(targets))
    fit, held_out = (jax.tree.map(lambda x, s=s: x[s], examples) for s in np.s_[16:, :16])
    lens = solve_map_lens(fit, held_out, rectified=rectified)
    expected = wanted[:16].clip(0) if rectified else wanted[:16]
    np.testing.assert_allclose(lens(held_out.maps), expected, atol=0.02)


@pytest.mark.parametrize(("side", "channels"), [(1, 3), (2, 1), (7, 3), (28, 1), (115, 3)])
def test_textures_are_finite_at_any_size_and_on_a_blank_picture(side, channels):
    pictures = np.float32(
        [smooth(1, side + 1, channels)[0, 1:, 1:], np.zeros((side, side, channels))]
    )
    assert np.isfinite(jax.jit(textures)(pictures)).all()


@pytest.mark.parametrize("pose", range(8))
def test_a_pose_is_found_whatever_happened_to_the_colours(pose):
    changed = smooth(4, 20, 3)
    clean = np.rot90(changed, pose % 4, axes=(1, 2))
    assert best_pose(255 - changed, clean[:, :, ::-1] if pose >= 4 else clean) == pose


def test_the_finest_measure_is_the_second_difference_along_rows():
    picture = np.float32(smooth(1, 7, 1))
    expected = np.log(abs(np.diff(picture[0, 1:-1, :, 0], 2)).mean() + 0.1)
    assert jax.jit(textures)(picture)[0, 0, 1] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("shape", [(9, 11, 3), (29, 28, 1), (115, 131, 3)])
def test_textures_are_the_same_on_a_cpu_and_in_an_export(shape):
    """Whole levels, as a photo has, are halved exactly in whatever order they are summed."""
    pixels = np.random.default_rng(0).integers(256, size=(2, *shape)).astype(np.float32)
    forms = (jax.jit(x, static_argnums=1)(pixels, 3) for x in (_by_products, _by_slices))
    np.testing.assert_allclose(*forms, atol=1e-4)
