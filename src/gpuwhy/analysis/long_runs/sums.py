"""Named sums over consecutive pieces of a run."""

from collections.abc import Hashable, Mapping

import numpy as np

from gpuwhy.analysis.arrays import Floats, Ints, ratio


class Sums:
    """A sum that a piece lacks is 0."""

    def __init__(self) -> None:
        self.places: dict[Hashable, int] = {}
        self._blocks: list[Floats] = []  # a row for each name that was known by then, and a column a piece

    def extend(self, sums: Mapping[Hashable, Floats]) -> None:
        places = [self.places.setdefault(name, len(self.places)) for name in sums]
        values = np.array(list(sums.values()))
        self._blocks.append(np.zeros((len(self.places), values.shape[1])))
        self._blocks[-1][places] = values

    def over(self, name: Hashable, firsts: Ints) -> Floats:
        """From each of these pieces to the next."""
        if len(self._blocks) > 1:
            padded = [np.pad(block, ((0, len(self.places) - len(block)), (0, 0))) for block in self._blocks]
            self._blocks = [np.hstack(padded)]
        if name not in self.places:
            return np.zeros(len(firsts))
        return np.add.reduceat(self._blocks[0][self.places[name]], firsts)

    def means(self, name: Hashable, firsts: Ints) -> Floats:
        """From the sums `(name, "sum")` and `(name, "weight")`; NaN where nothing was read."""
        return ratio(self.over((name, "sum"), firsts), self.over((name, "weight"), firsts), otherwise=np.nan)
