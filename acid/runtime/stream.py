"""Running a graph a window at a time, and handing its outputs back in order."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Generator, Sequence
from typing import Any

from distributed import Client, Future

from acid.runtime.graph import Graph, Key


class _Submitter:
    """Submits outputs with whatever they need. A task that a later window needs too is held until then."""

    def __init__(self, client: Client, graph: Graph) -> None:
        self._client, self._graph = client, graph
        self._held: dict[Key, Future] = {}
        self._sent: set[Key] = set()
        self._waiting = Counter(
            need for layer in graph.layers.values() for unit in range(len(layer)) for need in layer.needs(unit)
        )

    def submit(self, outputs: Sequence[Key]) -> list[Future]:
        units, used, pending = defaultdict(list), set(), list(outputs)
        while pending:
            name, unit = key = pending.pop()
            if key not in self._sent:
                self._sent.add(key)
                units[name].append(unit)
                needs = list(self._graph.layers[name].needs(unit))
                self._waiting.subtract(needs)
                used.update(needs)
                pending += needs
        later = [key for key in used if self._waiting[key] and key not in self._held]
        priority = {key: len(self._graph.outputs) - key[1] for key in outputs}
        futures = self._client.get(self._graph.part(units, priority), [*outputs, *later], sync=False, fifo_timeout=0)
        self._held.update(zip(later, futures[len(outputs) :], strict=True))
        for key in used:
            if not self._waiting[key] and key in self._held:
                self._held.pop(key).release()
        return list(futures[: len(outputs)])

    def release(self) -> None:
        while self._held:
            self._held.popitem()[1].release()


def stream(client: Client, graph: Graph, window: Callable[[int], int]) -> Generator[Any, None, None]:
    """`window` gives, from the number of outputs handed back, how many more may be under way.

    Dask runs all that it is given, so this is what lets a slow reader slow the cluster. Closing the
    generator drops the rest, by releasing futures: cancelling them can break a client's other work.
    """
    submitter, outputs = _Submitter(client, graph), graph.outputs
    running: deque[Future] = deque()
    try:
        for done in range(len(outputs)):
            room = window(done)
            if len(running) <= room // 2 and (more := outputs[done + len(running) : done + room]):
                running += submitter.submit(more)
            result = running[0].result()
            running.popleft().release()
            yield result
    finally:
        submitter.release()
        for future in running:
            future.release()
