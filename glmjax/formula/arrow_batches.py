"""Reads some columns of a pyarrow dataset from start to end, holding little of it at a time."""

from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any

BATCH_BYTES = 2**24  # of the columns read at once, counting eight bytes a value


def batch_rows(columns: list[str]) -> int:
    """The most rows that a batch of these columns has."""
    return max(BATCH_BYTES // (8 * max(len(columns), 8)), 1)


def read_ahead(items: Generator[Any, None, None]) -> Iterator[Any]:
    """The same items, each made on another thread while the one before is in use."""
    with closing(items), ThreadPoolExecutor(1) as reader:
        following = reader.submit(next, items, None)
        while (item := following.result()) is not None:
            following = reader.submit(next, items, None)
            yield item


def read_batches(dataset: Any, columns: list[str]) -> Generator[Any, None, None]:
    """Yields record batches with the dataset's types, always in the same order."""
    import pyarrow as pa
    import pyarrow.dataset as ds
    import pyarrow.parquet as pq

    size = batch_rows(columns)
    fragments = _parquet_fragments(dataset)
    if fragments is None or not columns:
        yield from dataset.to_batches(columns=columns, batch_size=size, batch_readahead=1, fragment_readahead=1)
        return
    # Arrow's scanner decodes whole row groups ahead of the reader, whatever it is told. A file does not.
    schema = pa.schema([dataset.schema.field(name) for name in columns])
    for fragment in fragments:
        constants = ds.get_partition_keys(fragment.partition_expression)
        with fragment.open() as source:
            file = pq.ParquetFile(source, metadata=fragment.metadata, buffer_size=2**18, pre_buffer=False)
            stored = [name for name in columns if name in file.schema_arrow.names]
            for group in fragment.row_groups:
                for batch in file.iter_batches(size, [group.id], stored, use_threads=False):
                    if batch.schema.equals(schema):
                        yield batch
                        continue
                    arrays = [
                        batch[name] if name in stored else pa.repeat(constants.get(name), len(batch))
                        for name in columns
                    ]
                    yield pa.record_batch(list(map(_cast, arrays, schema.types)), schema=schema)


def with_numbers_joined(table: Any) -> Any:
    """A table whose numeric columns are each in one piece. The labels of several files might overflow their codes."""
    import pyarrow as pa

    columns = [each.combine_chunks() if pa.types.is_primitive(each.type) else each for each in table.columns]
    return pa.table(columns, schema=table.schema)


def _parquet_fragments(dataset: Any) -> list | None:
    import pyarrow.dataset as ds

    if not isinstance(getattr(dataset, "format", None), ds.ParquetFileFormat):
        return None
    try:
        return list(dataset.get_fragments())
    except ValueError:  # the only way in which a dataset tells that it is filtered
        return None


def _cast(array: Any, kind: Any) -> Any:
    import pyarrow as pa

    if pa.types.is_dictionary(kind) and not pa.types.is_dictionary(array.type):
        array = array.cast(kind.value_type).dictionary_encode()
    return array.cast(kind)
