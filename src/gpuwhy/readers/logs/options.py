"""What a user can tell the readers about a log that does not say it itself."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from gpuwhy.model.errors import GpuwhyError

DATE_ORDERS = ("day-first", "month-first")
_LEAST_INTERVAL_S, _MOST_INTERVAL_S = 1e-6, 1e7


@dataclass(frozen=True)
class ReadOptions:
    columns: tuple[str, ...] = ()
    interval_s: float | None = None
    column_map: Mapping[str, str] = field(default_factory=dict)
    date_order: str | None = None
    gpu_count: int | None = None

    def __post_init__(self) -> None:
        if self.interval_s is not None and not _LEAST_INTERVAL_S <= self.interval_s <= _MOST_INTERVAL_S:
            raise GpuwhyError(f"--interval must be the seconds between polls, such as 0.1, not {self.interval_s}.")
        if self.date_order not in (None, *DATE_ORDERS):
            raise GpuwhyError(f"--date-order must be {' or '.join(DATE_ORDERS)}, not {self.date_order!r}.")
        if self.gpu_count is not None and self.gpu_count < 1:
            raise GpuwhyError(f"--gpu-count must be 1 or more, not {self.gpu_count}.")
