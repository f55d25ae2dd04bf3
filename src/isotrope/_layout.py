"""What one sample looks like."""

import math
from dataclasses import dataclass
from typing import Any, Literal

Kind = Literal["array", "image", "patch"]


@dataclass(frozen=True)
class Layout:
    """The shape of one sample, and the names of its features where it has any.

    Images and patches are (height, width) when grey and (height, width, channels) otherwise.
    """

    shape: tuple[int, ...]
    names: tuple[str, ...] | None = None
    kind: Kind = "array"

    @property
    def size(self) -> int:
        """The number of features, d."""
        return math.prod(self.shape)

    def describe(self, feature: int) -> str:
        """Name a feature for a message."""
        return f'column "{self.names[feature]}"' if self.names else f"column {feature}"

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> "Layout":
        """Rebuild a layout from the JSON form of its fields."""
        names = fields["names"]
        return cls(tuple(fields["shape"]), None if names is None else tuple(names), fields["kind"])
