"""Slurm's lists of nodes, such as gpu[08-11,14],rack[1-2]n[1-4]."""

import re
from itertools import product
from math import prod

from gpuwhy.model.errors import GpuwhyError

MOST_NODES = 1 << 17  # of one job: more than any cluster has


def nodes_in(text: str) -> list[str]:
    nodes: list[str] = []
    for name in re.findall(r"(?:[^,\[]|\[[^\[\]]*\])+", text) if text.count("[") == text.count("]") else ["["]:
        parts = re.split(r"\[([^\[\]]*)\]", name)
        if not all(re.fullmatch(r"\d{1,18}(-\d{1,18})?", one) for part in parts[1::2] for one in part.split(",")) or (
            "[" in "".join(parts)
        ):
            raise GpuwhyError(f"sacct's NodeList {text[:80]!r} is no list of nodes. Save it whole, with --parsable2.")
        ranges = [[_range(one) for one in part.split(",")] for part in parts[1::2]]
        if len(nodes) + prod(sum(len(numbers) for numbers, _ in part) for part in ranges) > MOST_NODES:
            raise GpuwhyError(f"sacct's NodeList {text[:80]!r} has over {MOST_NODES:,} nodes. Check the file.")
        choices = [[part] for part in parts]
        choices[1::2] = [[f"{one:0{width}}" for numbers, width in part for one in numbers] for part in ranges]
        nodes += map("".join, product(*choices))
    return nodes


def _range(text: str) -> tuple[range, int]:
    """The numbers, and the digits to which they are padded."""
    first, _, last = text.partition("-")
    return range(int(first), int(last or first) + 1), len(first)
