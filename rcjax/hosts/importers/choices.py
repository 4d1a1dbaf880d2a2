"""What a user says about a model that was made elsewhere."""

import dataclasses
from collections.abc import Collection

from rcjax.hosts.importers.settling import Setup


@dataclasses.dataclass(frozen=True)
class Choices:
    """What the user told `rcjax import`.

    Attributes:
      setup: the preprocessing, the task and the classes.
      arch: the architecture of a file that holds only weights.
      key: the prefix, in a checkpoint, of the tensors to use.
      output: the name of the one to use, of an ONNX file's outputs.
      thorough: even weights that need no PyTorch are checked against it, if it is installed.
      may_guess: as `Parties` has it.
    """

    setup: Setup = dataclasses.field(default_factory=Setup)  # type: ignore[arg-type]
    arch: str | None = None
    key: str | None = None
    output: str | None = None
    thorough: bool = False
    may_guess: Collection[str] = ()

    @property
    def embedding(self) -> bool:
        return self.setup.get("task") == "embedding"
