"""Array types, and tables whose columns are arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Network = Callable[..., dict[str, Array]]
"""From named input arrays to named output arrays, `without` those that are not wanted."""
T = TypeVar("T", bound="Table")


@dataclass(frozen=True, eq=False)
class Table:
    """A dataclass whose fields are arrays of one length, so that stages work on whole columns."""

    def __len__(self) -> int:
        return len(getattr(self, next(iter(self.__dataclass_fields__))))

    def __getitem__(self: T, rows: Array | slice) -> T:
        return type(self)(*[getattr(self, name)[rows] for name in self.__dataclass_fields__])

    @classmethod
    def join(cls: type[T], tables: Sequence[T]) -> T:
        """The rows of one or more tables, in order."""
        return cls(*(np.concatenate([getattr(t, name) for t in tables]) for name in cls.__dataclass_fields__))
