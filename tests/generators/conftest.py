import pytest

from driftwell.generators import open_source


@pytest.fixture
def save(tmp_path):
    def save(content, name="rows.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(path)

    return save


@pytest.fixture
def read(save):
    """Save a table and read it back, as a dictionary of columns with the label under "y"."""

    def read(content, name="rows.csv", **options):
        columns = {}
        for chunk in open_source(save(content, name), **options).chunks():
            for column, values in {**chunk.features.to_pydict(), "y": chunk.labels.to_pylist()}.items():
                columns.setdefault(column, []).extend(values)
        return columns

    return read
