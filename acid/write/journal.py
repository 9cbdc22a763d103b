"""The record of the files that a save has finished, from which an interrupted save goes on."""

import json
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from acid.write.disk import Flusher, writing
from acid.write.parts import Directory
from acid.write.parts import Part as Part


class Journal(ABC):
    """The first line describes the job. Each later one lists the parts of a partition that is done."""

    parts: Directory  # where the tasks write

    def __init__(self) -> None:
        self._done: deque[list[Part]] = deque()
        self._has_work: bool | None = None

    @property
    def has_work(self) -> bool:
        """Whether there may be finished work for a later save to go on from."""
        return self.earlier() is not None if self._has_work is None else self._has_work

    def earlier(self) -> Any:
        """Return what an interrupted save passed to `begin`, if there was one."""
        with writing(self.parts), suppress(FileNotFoundError, ValueError):
            return json.loads(next(self._lines(), ""))
        return None

    def begin(self, job: Any) -> None:
        """Keep the work of an interrupted save only if its `job` was the same."""
        with writing(self.parts):
            sizes = self._part_sizes()
            if self.earlier() == job:
                self._done.extend(self._intact(sizes))
            self._remove_parts(sizes.keys() - {part.file for parts in self._done for part in parts})
            self._restart("".join(json.dumps(line) + "\n" for line in [job, *self._done]))
        self._has_work = bool(self._done)

    def done_before(self, partitions: int) -> list[list[Part]]:
        """Return the parts of as many of the next `partitions` as an interrupted save finished."""
        return [self._done.popleft() for _ in range(min(partitions, len(self._done)))]

    def record(self, parts: list[Part]) -> None:
        with writing(self.parts):
            self._add(json.dumps(parts) + "\n", parts)
        self._has_work = True

    def _intact(self, sizes: Mapping[str, int]) -> Iterator[list[Part]]:
        """Stop at a line that was cut short, or whose files are no longer as they were written."""
        with suppress(OSError, ValueError):
            for line in islice(self._lines(), 1, None):
                parts = [Part(*fields) for fields in json.loads(line)]
                if any(sizes.get(part.file) != part.size for part in parts if part.is_new):
                    return
                yield parts

    @abstractmethod
    def _lines(self) -> Iterator[str]: ...

    @abstractmethod
    def _restart(self, text: str) -> None: ...

    @abstractmethod
    def _add(self, line: str, parts: list[Part]) -> None: ...

    @abstractmethod
    def _part_sizes(self) -> dict[str, int]: ...

    @abstractmethod
    def _remove_parts(self, names: Iterable[str]) -> None: ...


class LocalJournal(Journal):
    parts: Path

    def __init__(self, directory: Path, flusher: Flusher) -> None:
        super().__init__()
        self.parts, self._file, self._flusher = directory / "parts", directory / "journal", flusher

    def _lines(self) -> Iterator[str]:
        with self._file.open() as lines:
            yield from lines

    def _restart(self, text: str) -> None:
        self._file.write_text(text)

    def _add(self, line: str, parts: list[Part]) -> None:
        """Add the line once its files are on disk, so that the journal holds even if the machine goes down."""

        def note() -> None:
            with self._file.open("a") as journal:
                journal.write(line)

        self._flusher.begin([self.parts / part.file for part in parts if part.is_new], note)

    def _part_sizes(self) -> dict[str, int]:
        self.parts.mkdir(exist_ok=True)
        return {file.name: file.stat().st_size for file in self.parts.iterdir()}

    def _remove_parts(self, names: Iterable[str]) -> None:
        for name in names:
            (self.parts / name).unlink()
