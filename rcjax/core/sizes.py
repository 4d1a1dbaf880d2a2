"""The size of a picture."""

from typing import NamedTuple


class Size(NamedTuple):
    """In pixels, and in the order of an array's axes."""

    height: int
    width: int

    @classmethod
    def of(cls, size: int | tuple[int, int]) -> "Size":
        """One number is a square's side.

        >>> str(Size.of(224)), str(Size.of((192, 256)))
        ('224', '192x256')
        """
        return cls(*size) if isinstance(size, tuple | list) else cls(size, size)

    @property
    def area(self) -> int:
        return self.height * self.width

    @property
    def is_square(self) -> bool:
        return self.height == self.width

    def __str__(self) -> str:
        return str(self.height) if self.is_square else f"{self.height}x{self.width}"
