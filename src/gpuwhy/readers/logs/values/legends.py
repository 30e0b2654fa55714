"""Reads the name that a dashboard gives a series, such as `GPU 0`, `node-a - 3` or `metric{gpu="0"}`."""

import re
from pathlib import PurePath

from gpuwhy.readers.logs.options import ReadOptions
from gpuwhy.readers.logs.parse.labelled_series import METRIC, is_read, labels_in
from gpuwhy.readers.logs.values.column_names import column_named, mapped, numbered_gpu

_UUID = r"GPU-[0-9a-f]{8}-[0-9a-f-]{27}"
_EDGES = " -_:/|,()[]"
_LONGEST_LEGEND = 300
# The titles of NVIDIA's DCGM dashboard that are not aliases.
_TITLES = {
    "tensor core utilization": "DCGM_FI_PROF_PIPE_TENSOR_ACTIVE",
    "gpu framebuffer mem used": "DCGM_FI_DEV_FB_USED",
    "gpu sm clocks": "DCGM_FI_DEV_SM_CLOCK",
    "gpu mem cpy utilization": "DCGM_FI_DEV_MEM_COPY_UTIL",
}


def labels_of_legend(legend: str, file_name: str, options: ReadOptions) -> dict[str, str]:
    """The metric comes from --map, the legend, or the panel's title, which Grafana puts in the file's name."""
    is_mapped = mapped([legend], [None], {key: to for key, to in options.column_map.items() if "*" not in key})[0]
    if "{" in legend:
        labels = labels_in(legend)
    elif is_read(legend):
        return {METRIC: legend}
    else:
        labels = _labels_of_words(legend[:_LONGEST_LEGEND])
    if is_mapped:
        return labels | {METRIC: legend}
    has_own_metric = METRIC in labels and (is_read(labels[METRIC]) or labels[METRIC].lower() != "value")
    if not has_own_metric and not options.column_map and (metric := metric_in_title(file_name)):
        labels[METRIC] = metric
    return labels


def metric_in_title(file_name: str) -> str | None:
    title = re.split(r"-data-|\.", PurePath(file_name).name)[0]
    title = _TITLES.get(title.lower().replace("_", " "), title)
    column = column_named(title)
    return title if column and column.is_reading else None


def _labels_of_words(legend: str) -> dict[str, str]:
    labels = {}
    if uuid := re.search(_UUID, legend):
        labels["uuid"], legend = uuid[0], legend.replace(uuid[0], " ")
    # Of "gpu01 GPU 3" the last is the index.
    start = max((found.start() for found in re.finditer(r"(?i)(?<![a-z])gpu[ _.:#/\[-]{0,2}\d", legend)), default=0)
    index, rest = numbered_gpu(legend[start:])
    rest = legend[:start] + rest
    if index is None and (found := re.fullmatch(r"(?:(.*)(?:[ :/|]))?(\d{1,2})", legend.strip())):
        rest, index = found[1] or "", found[2]
    if index is None and not labels:
        return {METRIC: legend}
    rest = rest.strip(_EDGES)
    first, _, others = rest.partition(" ")
    if is_read(rest) or is_read(f"gpu {rest}"):
        labels[METRIC] = rest if is_read(rest) else f"gpu {rest}"
    elif is_read(others):
        labels |= {METRIC: others.strip(_EDGES), "host": first.strip(_EDGES)}
    elif rest:
        labels["host"] = rest
    return labels | {"gpu": index} if index else labels
