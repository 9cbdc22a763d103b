"""Small files that are decoded together give the rows that pyarrow reads from each alone."""

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import acid
from acid.io.parquet import coalescing
from acid.io.parquet.footers import span_of
from acid.tuning import Tuning
from tests.skies import points, shrink, whole_sky, write_catalog
from tests.spoiling import leaves

ROWS = 600
WRITERS = [
    {},
    {"compression": "zstd", "write_page_checksum": True, "max_rows_per_page": 7, "write_batch_size": 7},
    {"compression": "none", "use_dictionary": False, "data_page_version": "2.0"},
    {"compression": "gzip", "use_dictionary": False, "column_encoding": {"band": "DELTA_BYTE_ARRAY"}},
    {"compression": "brotli", "write_statistics": False},
    {"compression": "lz4"},
    {"store_schema": False},
    {"use_compliant_nested_type": False},
    {"row_group_size": 5},
]


@pytest.fixture
def stars(tmp_path):
    rng = np.random.default_rng(0)
    gaps = rng.random(ROWS) < 0.2
    table = points(
        *whole_sky(rng, ROWS),
        mag=pa.array(rng.random(ROWS, np.float32), mask=gaps),
        band=pa.array(rng.choice(["g", "r", "é"], ROWS), mask=gaps),
        flag=pa.array(gaps[::-1]),
        seen=pa.array(rng.integers(0, 1 << 40, ROWS), pa.timestamp("ms", "UTC")),
        price=pa.array([Decimal(row) / 4 for row in range(ROWS)]),
        curve=[None if row % 9 == 0 else [{"t": row + at, "f": None} for at in range(row % 4)] for row in range(ROWS)],
    )
    return write_catalog(tmp_path / "stars", table, order=1)


@pytest.fixture
def batches(monkeypatch):
    """The number of files in each batch that was decoded with no error."""
    sizes, decode = [], coalescing.decode
    monkeypatch.setattr(coalescing, "decode", lambda files: (decode(files), sizes.append(len(files)))[0])
    return sizes


@pytest.mark.parametrize("batch_bytes", [3000, Tuning.coalesced_bytes])
def test_files_of_many_writers_give_their_own_rows(db, stars, batches, batch_bytes):
    expected = pa.concat_tables(pq.ParquetFile(file).read() for file in leaves(stars)).sort_by("id")
    for place, file in enumerate(sorted(leaves(stars), key=lambda file: int(file.stem[5:]))):
        pq.write_table(pq.ParquetFile(file).read(), file, **WRITERS[place // 3 % len(WRITERS)])
    catalog = shrink(db, 1 << 30, tuning=Tuning(coalesced_bytes=batch_bytes)).open(stars)
    for names in (catalog.columns, ["curve", "id", "band"]):
        found = catalog.select(", ".join(names)).to_arrow().sort_by("id")
        assert found.to_pylist() == expected.select(names).to_pylist()
    assert max(batches) > 1
    counts = catalog.group_by("band").aggregate(n="count(*)").to_arrow().to_pylist()
    assert {row["band"]: row["n"] for row in counts} == {
        each["values"]: each["counts"] for each in expected["band"].value_counts().to_pylist()
    }
    best = catalog.sort("ra").limit(20).to_arrow()
    assert best.to_pylist() == expected.sort_by("ra").select(catalog.columns)[:20].to_pylist()


def test_files_of_one_writer_are_all_decoded_together(db, stars, batches):
    assert db.open(stars).to_arrow().num_rows == ROWS
    assert sum(batches) == len(leaves(stars)) > 4 * len(batches)


def test_the_error_names_the_one_file_that_is_damaged(db, stars):
    file = leaves(stars)[17]
    pq.write_table(pq.ParquetFile(file).read(), file, write_page_checksum=True)
    data = bytearray(file.read_bytes())
    data[span_of(pq.read_metadata(file).row_group(0).column(2))[1] - 1] ^= 1
    file.write_bytes(data)
    with pytest.raises(acid.ExecutionError, match=f"column 'ra' of .*{file.name}: .* its checksum"):
        db.open(stars).to_arrow()
