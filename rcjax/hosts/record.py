"""The schema of what lenses store about their host."""

from typing import Annotated, Required, TypedDict

import msgspec

from rcjax.core.schemas import Digest

_Place = Annotated[str, msgspec.Meta(min_length=1)]


class HostRecord(TypedDict, total=False):
    """`path` starts from the lenses' folder. `setup` covers the classes and the resizing."""

    fingerprint: Required[Digest]
    setup: Digest
    hub: _Place
    path: _Place
    absolute_path: _Place
