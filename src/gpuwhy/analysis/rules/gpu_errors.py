"""XID and ECC errors."""

from collections.abc import Iterator

import numpy as np

from gpuwhy.analysis.diagnosis import Finding, GpuDiagnosis
from gpuwhy.analysis.gpu_groups import Group
from gpuwhy.analysis.rule import Rule, RuleInput, any_of
from gpuwhy.model.words import counted, listed

_APPLICATION_XIDS = {
    13: "a graphics engine exception",
    31: "a memory page fault",
    43: "a stopped channel",
    45: "a cleanup after an abort",
}
_HARDWARE_XIDS = {
    48: "a double-bit ECC error",
    63: "a row remapping",
    64: "a failed row remapping",
    74: "an NVLink error",
    79: "the GPU fell off the bus",
    92: "a high single-bit ECC rate",
    94: "a contained ECC error",
    95: "an uncontained ECC error",
    119: "a GSP timeout",
    120: "a GSP error",
}


def find(run: RuleInput) -> Iterator[Finding]:
    if group := run.where(_xids):
        yield _xid_finding(group)
    if group := run.where(lambda gpu: gpu.series.highest("ecc_uncorrected")):
        total, new = (
            sum(gpu.series.highest("ecc_uncorrected") or 0 for gpu in group.gpus),
            _risen(group, "ecc_uncorrected"),
        )
        yield group.finding(
            "gpu_errors",
            "critical" if new else "warning",
            f"{counted(int(total), 'uncorrected ECC error')} on the counter, {new or 'none'} of them during this log.",
            (
                "Results computed then may be wrong. Drain the GPU, reset it, and check `nvidia-smi -q -d "
                "ECC,ROW_REMAPPER`; replace it if they return."
            ),
            ecc_uncorrected=int(total),
            ecc_uncorrected_in_log=new,
        )
    if group := run.where(lambda gpu: gpu.series.highest("ecc_corrected")):
        total, new = sum(gpu.series.highest("ecc_corrected") or 0 for gpu in group.gpus), _risen(group, "ecc_corrected")
        yield group.finding(
            "gpu_errors",
            "info",
            f"{counted(int(total), 'corrected ECC error')} on the counter, {new or 'none'} of them during this log.",
            "These do no harm. A count that keeps rising points to failing memory: watch `nvidia-smi -q -d ECC`.",
            ecc_corrected=int(total),
            ecc_corrected_in_log=new,
        )


def _xid_finding(group: Group) -> Finding:
    xids = sorted({xid for gpu in group.gpus for xid in _xids(gpu)})
    meanings = _APPLICATION_XIDS | _HARDWARE_XIDS
    named = listed([f"XID {xid} ({meanings[xid]})" if xid in meanings else f"XID {xid}" for xid in xids])
    # The field keeps the last error's number, so one that is there from the start may be old.
    is_old = all(np.array_equal(_xids(gpu), gpu.series["xid"][:1]) for gpu in group.gpus)
    advice = (
        "See `dmesg | grep -i xid` for the details. If it returns with other programs, drain the GPU and run `dcgmi "
        "diag -r 3`."
    )
    if set(xids) <= set(_APPLICATION_XIDS):
        advice = "This is usually the program's fault, such as an index out of bounds. Run it under compute-sanitizer."
    return group.finding(
        "gpu_errors",
        "critical" if set(xids) & set(_HARDWARE_XIDS) else "warning",
        f"The driver reported {named}{', perhaps before this log began' if is_old else ''}.",
        advice,
        xids=xids,
    )


def _xids(gpu: GpuDiagnosis) -> list[int]:
    xid = gpu.series["xid"]
    return [int(code) for code in np.unique(xid[xid > 0])] if "xid" in gpu.series else []


def _risen(group: Group, counter: str) -> int:
    readings = (gpu.series[counter] for gpu in group.gpus)
    return int(sum(np.maximum(np.diff(values[~np.isnan(values)]), 0).sum() for values in readings))


_NOT_LOGGED = "no XID or ECC field is logged. Record DCGM fields 230, 310 and 311."
RULE = Rule(
    ("gpu_errors",),
    find,
    needs=(any_of("xid", "ecc_corrected", "ecc_uncorrected", otherwise=_NOT_LOGGED, if_working=False),),
)
