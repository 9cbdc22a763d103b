"""The hash table numbers and pairs keys as NumPy's sorts do, however it has grown."""

import numpy as np
import pyarrow as pa
import pytest

from acid.kernels.hash.keys import index_rows
from acid.kernels.hash.table import KeyIndex
from acid.tuning import Tuning, tuned

ROWS = 40_000
SHAPES = {
    "all different": lambda rng: rng.permutation(ROWS) * 7 - 700,
    "few": lambda rng: rng.integers(-3, 3, ROWS),
    "a third": lambda rng: rng.integers(0, ROWS // 3, ROWS) << 40,
    "runs": lambda rng: np.repeat(rng.integers(-(2**63), 2**63, ROWS // 20), 20),
    "different, then repeated": lambda rng: np.append(rng.permutation(ROWS // 2), rng.integers(0, 50, ROWS // 2)),
    "repeated, then different": lambda rng: np.append(rng.integers(0, 2000, ROWS // 2), rng.permutation(ROWS // 2)),
    "none": lambda rng: np.empty(0, np.int64),
}


def numbered(keys):
    """Return each key's number in order of first appearance, and each number's first row."""
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[inverse], np.sort(first)


@pytest.mark.parametrize(
    "limits", [Tuning(), Tuning(cached_table_bits=0), Tuning(first_table_bits=2, cached_table_bits=0)]
)
@pytest.mark.parametrize("shape", SHAPES)
def test_keys_are_numbered_and_paired(shape, limits):
    rng = np.random.default_rng(4)
    keys = SHAPES[shape](rng)
    wanted = rng.permutation(np.concatenate([keys[::1000], keys[::1000] + 1, [0, 0, -1]]))
    with tuned(limits):
        index = KeyIndex(keys)
        pairs = index.pairs(wanted)
    np.testing.assert_equal((index.groups.codes, index.first), numbered(keys))
    np.testing.assert_equal(pairs, np.nonzero(wanted[:, None] == keys))


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2"])
def test_short_keys_are_grouped_over_their_whole_range(dtype):
    limits = np.iinfo(dtype)
    keys = np.random.default_rng(1).permutation(np.tile(np.arange(limits.min, limits.max + 1, dtype=dtype), 2))
    values = pa.array(keys)
    groups, first = index_rows([pa.chunked_array([values[:100], values[:0], values[100:]])], len(keys))
    np.testing.assert_equal((groups.codes, first), numbered(keys))


@pytest.mark.parametrize("words", [5, 50_000])
def test_chunks_with_different_dictionaries_share_their_groups(words):
    keys = np.random.default_rng(2).integers(0, words, 90_000)
    text = pa.array(keys.astype(str), mask=keys == 3)
    values = pa.chunked_array([text[at : at + 30_000].dictionary_encode() for at in range(0, len(keys), 30_000)])
    groups, first = index_rows([values], len(keys))
    np.testing.assert_equal((groups.codes, first), numbered(keys))
