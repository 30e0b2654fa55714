import pytest

import gpuwhy


@pytest.fixture
def saved(tmp_path):
    def save(content, name="gpu.log"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.fixture
def read(saved):
    """Reads each content from a file of its own, all at once."""
    return lambda *contents, **options: gpuwhy.read(
        [saved(content, f"log{number}.txt") for number, content in enumerate(contents)], **options
    )


@pytest.fixture
def refusal(read):
    def message(*contents, **options):
        with pytest.raises(gpuwhy.GpuwhyError) as refused:
            read(*contents, **options)
        return str(refused.value)

    return message
