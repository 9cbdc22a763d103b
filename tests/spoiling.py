"""Damage to the parts of a catalog that a query should never decode: if it still answers, it did not."""

import pyarrow.parquet as pq


def leaves(catalog):
    return sorted(catalog.glob("dataset/Norder=*/Dir=*/*.parquet"))


def spoil_files(catalog, needed):
    """Every file for whose rows `needed` is false. Gives how many are left."""
    spare = [file for file in leaves(catalog) if not needed(pq.ParquetFile(file).read())]
    assert spare, "the test would prove nothing"
    for file in spare:
        file.write_bytes(b"?" * file.stat().st_size)
    return len(leaves(catalog)) - len(spare)


def spoil_chunks(catalog, spare):
    """Every column chunk for which `spare(row group number, the chunk's path)` is true. Footers stay whole."""
    spoiled = 0
    for file in leaves(catalog):
        about, data = pq.read_metadata(file), bytearray(file.read_bytes())
        for group in range(about.num_row_groups):
            for chunk in map(about.row_group(group).column, range(about.num_columns)):
                if spare(group, chunk.path_in_schema):
                    start, size = chunk.dictionary_page_offset or chunk.data_page_offset, chunk.total_compressed_size
                    data[start : start + size] = b"\xff" * size
                    spoiled += 1
        file.write_bytes(data)
    assert spoiled, "the test would prove nothing"
