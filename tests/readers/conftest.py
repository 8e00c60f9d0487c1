import pytest

from autotune import readers


@pytest.fixture
def read(tmp_path):
    def read(content, name="timings.txt", **flags):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return readers.read(path, **flags)

    return read
