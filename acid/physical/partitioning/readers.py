"""How often the tasks of a query open each remote file, which tells its holder how long to keep its bytes."""

import numpy as np

from acid.arrays import Ints
from acid.catalog.sources import Tiles
from acid.io.filesystems import locations
from acid.io.parquet import remote_contents


class Readers:
    """Too high a count keeps bytes until the query ends, and too low a one may fetch them again."""

    def __init__(self, query: str) -> None:
        self.query = query  # the name under which the tasks share what they fetch
        self._counts: dict[tuple[str, int], Ints] = {}
        self._planned: set[str] = set()

    def add(self, tiles: Tiles, numbers: Ints) -> None:
        """Count a reader of each of these tiles, as often as it is listed."""
        if not locations.is_local(tiles.root):
            np.add.at(self._of(tiles), numbers, 1)

    @property
    def any(self) -> bool:
        return bool(self._counts)

    def expect_another_pass(self) -> None:
        for counts in self._counts.values():
            counts *= 2

    def take_planned(self) -> list[remote_contents.RemoteContents]:
        """Return the files that the planner has opened since the last call. They all count as shared."""
        new = [each for each in remote_contents.kept_for(self.query) if each.key[1] not in self._planned]
        self._planned.update(place for each in new for place in (each.key[1], each.key[1].rpartition("/")[0]))
        return new

    def of(self, tiles: Tiles, tile: int) -> int:
        if locations.is_local(tiles.root):
            return 1
        is_planned = (
            bool(self._planned) and locations.identity(tiles.root, tiles.path(tile)).rstrip("/") in self._planned
        )
        return max(int(self._of(tiles)[tile]), 1 + is_planned)

    def _of(self, tiles: Tiles) -> Ints:
        if (key := (str(tiles.root), len(tiles.sky))) not in self._counts:
            self._counts[key] = np.zeros(len(tiles.sky), np.int64)
        return self._counts[key]
