"""The types of options, for editors and type checkers. Nothing here has any effect at run time.

An option has two types: `shard_size` is given as "256MB" or a number, and held as an int. Its
annotation, `Option[int | str, int]`, states both. For a field of a dataclass, checkers take the
constructor's keyword from `__set__`, and the attribute from `__get__`. `seqbatch.pack` borrows
that constructor's signature, so its keywords need no second declaration.
"""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, SupportsIndex


class Option[Given, Held]:
    """Any option may also be given as None, which stands for its default."""

    if TYPE_CHECKING:

        def __get__(self, options: object, owner: object = None) -> Held: ...

        def __set__(self, options: object, value: Given | None) -> None: ...


type Place = str | os.PathLike[str]
type ByColumn[Given] = Mapping[str, Given] | Sequence[str] | str
"""A table by column, or COL=VALUE strings."""

type Switch = Option[bool, bool]
type Count = Option[SupportsIndex, int]
type _Counts = SupportsIndex | ByColumn[SupportsIndex] | Sequence[SupportsIndex | str]
type CountByColumn = Option[_Counts, int | Mapping[str, int]]
type MaybeCountByColumn = Option[_Counts, int | Mapping[str, int] | None]
type MaybeCount = Option[SupportsIndex, int | None]
type MaybeText = Option[str, str | None]
type MaybePath = Option[Place, str | None]
type Columns = Option[str | Sequence[str], tuple[str, ...]]
