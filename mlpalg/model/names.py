"""Validating and generating the names of columns, classes and layers."""

from collections import Counter
from collections.abc import Iterable, Sequence

from mlpalg.errors import NetworkError, format_list


def validate_names(names: Sequence[str] | None, kind: str, counts: Sequence[int], unit: str) -> tuple[str, ...] | None:
    """Return `names` as a tuple of distinct strings, whose length is one of `counts`."""
    if names is None:
        return None
    if isinstance(names, str):
        raise NetworkError(f"{kind} names must be a list, not the one string {names!r}")
    names = tuple(map(str, names))
    if len(names) not in counts:
        raise NetworkError(f"{len(names)} {kind} names ({format_list(names)}) do not fit {counts[0]} {unit}")
    if len(set(names)) < len(names):
        repeated = [name for name, count in Counter(names).items() if count > 1]
        raise NetworkError(f"{kind} names must differ, but these repeat: {format_list(repeated)}")
    return names


def make_unique(names: Sequence[str], reserved: Iterable[str] = ()) -> list[str]:
    """Add a numeric suffix to each name that is `reserved` or repeats an earlier one.

    >>> make_unique(["dense", "dense_1", "dense", "out"])
    ['dense', 'dense_1', 'dense_2', 'out']
    """
    used = set(reserved)
    unavailable = used | set(names)
    suffixes: Counter[str] = Counter()
    unique = []
    for name in names:
        candidate = name
        while name in used and candidate in unavailable:
            suffixes[name] += 1
            candidate = f"{name}_{suffixes[name]}"
        unique.append(candidate)
        used.add(candidate)
        unavailable.add(candidate)
    return unique
