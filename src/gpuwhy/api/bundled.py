"""The examples and GPU specifications that come with the package."""

from pathlib import Path

from gpuwhy.argument_types import checks_types
from gpuwhy.model.devices import Catalogue, all_devices
from gpuwhy.model.errors import GpuwhyError

_FOLDER = Path(__file__).parents[1] / "examples"


def devices() -> Catalogue:
    """Every known GPU, with its peaks and limits."""
    return Catalogue(all_devices())


@checks_types
def example(name: str) -> Path:
    """The path of a bundled log, trace or kernel table. The logs of "gpt2" and "t4-matmul" are real, not simulated."""
    files = (path for path in sorted(_FOLDER.iterdir()) if not path.name.startswith("_"))
    paths = {path.name.partition(".")[0].replace("_", "-"): path for path in files}
    if name not in paths:
        raise GpuwhyError(f"There is no example {name!r}. There are: {', '.join(paths)}.")
    return paths[name]
