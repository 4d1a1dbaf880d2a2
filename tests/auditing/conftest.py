import pytest

from rcjax.auditing import shipping
from rcjax.evaluation.timing import Times


@pytest.fixture(autouse=True)
def fixed_times(monkeypatch):
    """A host takes 2 ms for a photo, and its repair 2.5. test_timing.py tests the real clock."""
    monkeypatch.setattr(shipping, "compare_times", lambda *_: Times(0.002, 0.0025))
