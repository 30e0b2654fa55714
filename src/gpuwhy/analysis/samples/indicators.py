"""The handful of readings that bottlenecks are told from, for each sample or averaged over spans."""

from functools import reduce
from typing import NamedTuple

import numpy as np

from gpuwhy.analysis import thresholds as th
from gpuwhy.analysis.arrays import Bools, Floats, WeightedSpans
from gpuwhy.analysis.samples.hardware import Hardware
from gpuwhy.analysis.samples.series import Series
from gpuwhy.model.fields import PIPE_FIELDS


class Indicators(NamedTuple):
    """Percentages but for `power_w`, NaN where not logged."""

    activity: Floats
    mem_util: Floats
    sm_active: Floats  # NaN where it is itself the activity
    pipe: Floats  # the busiest one logged
    fp32: Floats
    dram: Floats
    video: Floats
    power_w: Floats
    power: Floats  # of the limit
    default_power: Floats  # of the limit as shipped, where that is known
    clock: Floats  # of the boost clock
    pcie: Floats  # of the link's rate, in the busier direction
    nvlink: Floats
    is_only_gpu: bool  # in its log

    def over(self, spans: WeightedSpans) -> "Indicators":
        """The means of each span."""
        unlogged = np.full(len(spans), np.nan)
        means = {name: spans.means(values) if is_logged(values) else unlogged for name, values in self.items()}
        return Indicators(**means, is_only_gpu=self.is_only_gpu)

    def items(self) -> list[tuple[str, Floats]]:
        return [(name, getattr(self, name)) for name in self._fields if name != "is_only_gpu"]

    def tracks(self) -> list[Floats]:
        """Those in which a change of work shows."""
        return [values for name, values in self.items() if "power" not in name and name != "clock"]

    def active(self) -> Bools:
        """Whether anything runs. Memory traffic counts only when high: a display alone causes some."""
        lines = (
            (self.activity, th.IDLE_PCT),
            (self.video, th.IDLE_PCT),
            (self.mem_util, th.MEM_UTIL_HIGH_PCT),
            (self.dram, th.UNIT_HIGH_PCT),
            (self.pcie, th.LINK_HIGH_PCT),
            (self.nvlink, th.LINK_HIGH_PCT),
        )
        above = (values >= line for values, line in lines if is_logged(values))
        return reduce(np.logical_or, above, np.zeros(len(self.activity), dtype=bool)) & ~np.isnan(self.activity)


def is_logged(values: Floats) -> bool:
    """False for the constant NaN that stands in for an absent field, so that work on it can be skipped."""
    return not (values.strides == (0,) and np.isnan(values[0]))


def indicators_of(series: Series, hardware: Hardware) -> Indicators:
    unlogged = series.constant(np.nan)

    def busiest(*names: str) -> Floats:
        logged = [series[name] for name in names if name in series]
        return reduce(np.fmax, logged) if logged else unlogged

    def percent_of(values: Floats, whole: float | Floats | None) -> Floats:
        return values * 100 / whole if whole is not None and is_logged(values) else unlogged

    limit_w, default_w = hardware.power_limit_w, hardware.default_power_limit_w
    power = percent_of(series["power_w"], limit_w if limit_w.min() > 0 else np.where(limit_w > 0, limit_w, np.nan))
    is_default = not default_w or bool((limit_w == default_w).all())
    return Indicators(
        activity=series.activity_pct,
        mem_util=series["mem_util_pct"],
        sm_active=unlogged if series.basis == "sm_active_pct" else series["sm_active_pct"],
        pipe=busiest(*PIPE_FIELDS),
        fp32=series["fp32_active_pct"],
        dram=series["dram_active_pct"],
        video=busiest("encoder_util_pct", "decoder_util_pct"),
        power_w=busiest("power_w"),
        power=power,
        default_power=power if is_default else percent_of(series["power_w"], default_w),
        clock=percent_of(series["sm_clock_mhz"], hardware.boost_clock_mhz),
        pcie=percent_of(busiest("pcie_tx_bytes_s", "pcie_rx_bytes_s"), hardware.pcie_bytes_s),
        nvlink=percent_of(busiest("nvlink_tx_bytes_s", "nvlink_rx_bytes_s"), hardware.nvlink_bytes_s),
        is_only_gpu=hardware.is_only_gpu,
    )
