"""How many DataLoader workers a job has and could have."""

from dataclasses import dataclass
from math import ceil

import polars as pl

_MOST_WORKERS = 64


@dataclass(frozen=True)
class Workers:
    """None for what was not recorded."""

    count: int | None = None
    cores: int | None = None

    @classmethod
    def recorded(cls, host: pl.DataFrame, jobs: int) -> "Workers":
        """Of each of `jobs` processes that feed a GPU."""
        count, cores = (host[name].quantile(0.9) if name in host else None for name in ("workers", "cores"))
        return cls(None if count is None else round(count / jobs), None if cores is None else int(cores // jobs))

    def factor_for(self, wanted: float) -> float:
        """How many times as many to ask for, with a core left for the training loop. None counts as one."""
        now = self.count or 1
        most = _MOST_WORKERS if self.cores is None else min(self.cores - 1, _MOST_WORKERS)
        return max(min(ceil(max(wanted, 1.5) * now), most) / now, 1.0)

    def edit(self, factor: float) -> tuple[str, str, str]:
        """The change, its code and a caution."""
        count = None if self.count is None else max(round(factor * (self.count or 1)), 1)
        change = f"{factor:g} times as many workers" if count is None else f"{count} workers"
        code = f"DataLoader(..., num_workers={count or f'{factor:g} * workers'}, persistent_workers=True)"
        return f"Give the DataLoader {change}", code, "Each worker needs a core and its own memory."
