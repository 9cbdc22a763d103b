"""Lists, counts, sizes and new names, as they appear in messages and plans."""

import math
from collections.abc import Container, Iterable


def listed(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def in_bytes(count: float) -> str:
    count = float(f"{count:.3g}")  # first, or 999,600 would become 1e+03 kB
    power = min(int(math.log10(max(count, 1))) // 3, 5)
    return f"{count / 1000**power:.3g} {('B', 'kB', 'MB', 'GB', 'TB', 'PB')[power]}"


def unused_name(name: str, taken: Container[str]) -> str:
    candidate, count = name, 1
    while candidate in taken:
        count += 1
        candidate = f"{name}_{count}"
    return candidate
