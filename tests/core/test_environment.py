import pytest

from rcjax.core.environment import EXACT_PIXELS, wants_exact_pixels


@pytest.mark.parametrize("value", ["", "0", "false", "False", "no", "off", "1", "true"])
def test_exact_pixels_are_turned_off_as_jaxs_flags_are(value, monkeypatch):
    monkeypatch.setenv(EXACT_PIXELS, value)
    assert wants_exact_pixels() == (value in ("1", "true"))
