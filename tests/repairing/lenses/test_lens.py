import numpy as np
import pytest
from scipy.signal import correlate

from rcjax.repairing.lenses.lens import POSES, correction_input, posed
from rcjax.repairing.lenses.solving import _pose_and_basis


@pytest.mark.parametrize("pose", range(POSES))
def test_a_pose_is_found_from_the_maps_alone(pose):
    changed = np.random.default_rng(pose).normal(size=(4, 5, 5, 3)).astype(np.float32)
    clean = np.rot90(changed, pose % 4, axes=(1, 2))
    clean = clean[:, :, ::-1] if pose >= 4 else clean
    np.testing.assert_array_equal(posed(changed[0], pose), clean[0])
    assert _pose_and_basis(clean[..., ::-1], changed)[0] == pose


def test_a_correction_is_a_convolution_with_zeros_round_the_map():
    rng = np.random.default_rng(0)
    x, kernel = rng.normal(size=(6, 6, 2)), rng.normal(size=(3, 3, 2))
    taps = kernel.reshape(9, 2)[[4, 0, 1, 2, 3, 5, 6, 7, 8]]
    expected = correlate(np.pad(x, ((1, 1), (1, 1), (0, 0))), kernel, "valid")[..., 0]
    np.testing.assert_allclose(
        correction_input(0, np.eye(2), x) @ taps.ravel(), expected, atol=1e-5
    )
