"""Progress bars, in a terminal and in Jupyter."""

import sys
import time
import warnings
from collections import Counter, deque
from collections.abc import Iterator, Set
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from acid.physical.stage import Stage
from acid.runtime.clusters.cluster import Cluster
from acid.runtime.clusters.remote_reads import received_by
from acid.runtime.graph import Graph, Key, label_of
from acid.wording import in_bytes

QUIET_SECONDS = 0.5  # a query that takes less shows nothing
_LOOK_SECONDS = 0.2
_SAMPLE = 400  # tasks whose state is asked for, however large the graph
_RATE_SAMPLES = 25  # the rate is that of the last few seconds
_SECONDS_PER_THREAD = 0.005  # between two questions to every worker, so that a large cluster is asked less often
_FIXED_WIDTH = len(": 100%|#| 1:00:00, 1:00:00 left, ")
_WAITING = "waiting for workers"
_UNFINISHED = ("waiting", "queued", "processing", "no-worker")


def _bar(layout: str) -> Any:
    with warnings.catch_warnings(action="ignore"):  # Jupyter without ipywidgets gets a text bar, and no advice
        from tqdm.auto import tqdm
    return tqdm(total=1, bar_format=layout, delay=QUIET_SECONDS, leave=False, miniters=0, smoothing=0)


def _remove(bar: Any) -> None:
    bar.n = bar.total  # Jupyter would keep an unfinished bar, and turn it red
    bar.close()


@contextmanager
def waiting_for_workers(shown: bool) -> Iterator[Any]:
    """Show that the query is waiting, and yield a function that updates the display."""
    if not shown:
        yield lambda: None
        return
    bar = _bar(_WAITING + " [{elapsed}]")
    try:
        yield lambda: bar.update(0)
    finally:
        _remove(bar)


class _Fetched:
    """Asks the workers how many bytes a graph's tasks have fetched from servers."""

    def __init__(self, cluster: Cluster, graph: Graph) -> None:
        self._cluster, self._layers = cluster, list(graph.layers)
        self._by_worker: dict[str, int] = {}  # one that has left keeps its last count
        self._totals = deque([(time.monotonic(), 0)], _RATE_SAMPLES)
        self._asked: Future[dict[str, int]] | None = None

    def text(self) -> str:
        """Never waits: it gives the answer to the last question, and asks the next."""
        pause = self._cluster.threads * _SECONDS_PER_THREAD
        if self._asked and self._asked.done():
            self._by_worker |= {} if self._asked.exception() else self._asked.result()
            self._totals.append((time.monotonic(), sum(self._by_worker.values())))
            self._asked = None
        if not self._asked and time.monotonic() - self._totals[-1][0] > pause:
            client = self._cluster.client
            self._asked = self._cluster.begin(lambda: client.run(received_by, self._layers, on_error="ignore"))
        (since, before), (now, total) = self._totals[0], self._totals[-1]
        return f", {in_bytes(total)} at {in_bytes((total - before) / (now - since))}/s" if total else ""


class Progress:
    """A query's progress bar. It samples the state of all tasks, since an aggregate has only one output to count."""

    def __init__(self, cluster: Cluster, graph: Graph, sent: Set[Key], *, shown: bool) -> None:
        self._cluster, self._graph, self._sent = cluster, graph, sent
        self._bar: Any = _bar("{desc}{percentage:3.0f}%|{bar}| {elapsed}, {remaining} left{postfix}") if shown else None
        self._shown = shown
        self._fetched = _Fetched(cluster, graph) if any(stage.is_remote for stage in graph.last.upstream()) else None
        self._received = self._written = 0
        self._read, self._step = 0.0, ""
        self._asked_at = time.monotonic()
        self._asked: Future[dict[Key, str | None]] | None = None

    def count(self, result: Any) -> None:
        if rows_written := self._graph.last.rows_written:
            self._written += rows_written(result)
        elif isinstance(result, pa.Table):
            self._received += result.num_rows
        self.refresh()

    def refresh(self) -> None:
        """Show the scheduler's last answer and ask it again, without waiting."""
        if not self._shown or time.monotonic() - self._asked_at < _LOOK_SECONDS:
            return
        if self._asked is None or self._asked.done():
            if self._asked and not self._asked.exception():
                self._show(self._asked.result())
            keys = [key for key in self._sample() if key in self._sent]
            self._cluster.check()
            self._asked = self._cluster.begin(lambda: self._cluster.client.scheduler.get_task_status(keys=keys))
        self._asked_at = time.monotonic()
        counts = self._rows() + (self._fetched.text() if self._fetched else "")
        room = (self._bar.ncols or sys.maxsize) - _FIXED_WIDTH - len(counts)  # or a terminal would cut the counts off
        self._bar.set_description(self._step[: max(room, 0)], refresh=False)
        self._bar.set_postfix_str(counts, refresh=False)
        self._bar.update(0)

    def close(self) -> None:
        if self._shown:
            _remove(self._bar)

    def _rows(self) -> str:
        """Describe the rows that have come out or, until some have, an estimate of those that have been read."""
        if self._written:
            return f"{self._written:,} rows written"
        if self._received or not self._read:
            return f"{self._received:,} rows"
        return f"~{float(f'{self._read:.2g}'):,.0f} rows read"

    def _rows_read_by(self, stage: Stage) -> float:
        """Return the rows that a stage reads, with those of the stages that are fused into it."""
        graph = self._graph
        fused = (arg for arg in stage.args if isinstance(arg, Stage) and graph.names[arg] not in graph.layers)
        return stage.rows_read + sum(map(self._rows_read_by, fused))

    def _sample(self) -> list[Key]:
        """Pick tasks evenly from each layer, with its last. Tasks that only pass a part along are left out."""
        layers = [layer for name, layer in self._graph.layers.items() if not name.startswith("part_")]
        step = -(-sum(map(len, layers)) // _SAMPLE)
        return [(layer.name, partition) for layer in layers for partition in range(len(layer) - 1, -1, -step)]

    def _show(self, states: dict[Key, str | None]) -> None:
        """Update the bar. The scheduler forgets a finished task, which then looks like one that has not arrived."""
        unfinished = {key: state for key, state in states.items() if state in _UNFINISHED}
        if not any(states.values()):
            return
        sampled, done = (Counter(name for name, _ in keys) for keys in (self._sample(), states.keys() - unfinished))
        self._bar.n = max(self._bar.n, done.total() / sampled.total())
        self._read = sum(
            self._rows_read_by(self._graph.layers[name].stage) * done[name] / sampled[name] for name in done
        )
        if not self._cluster.threads:
            self._step = _WAITING
        elif started := [key for key, state in unfinished.items() if state != "waiting"]:
            self._step = label_of(started[0])[:40]
