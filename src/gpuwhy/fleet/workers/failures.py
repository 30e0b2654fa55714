"""Lets one file or host fail without stopping the rest."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import polars as pl

from gpuwhy.fleet.result import Failure
from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.progress import progress_to


@contextmanager
def caught(source: str, failures: list[Failure]) -> Iterator[None]:
    """Adds what goes wrong in the block to `failures`. The block's own progress would hide the fleet's."""
    try:
        with progress_to(None):
            yield
    except GpuwhyError as error:
        failures.append(Failure(source, str(error).removeprefix(f"{source}: ")))
    except OSError as error:
        failures.append(Failure(source, f"it cannot be read ({error.strerror or error}). Every worker must see it."))
    except MemoryError:
        failures.append(Failure(source, "there is too little memory for it. Try fewer --workers or a shorter window."))
    except (Exception, pl.exceptions.PanicException) as error:
        if os.environ.get("GPUWHY_DEBUG"):
            raise
        failures.append(Failure(source, f"this is a bug in gpuwhy ({type(error).__name__}: {error})."))
