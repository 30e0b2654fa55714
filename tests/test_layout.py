"""The source's folders stay small enough to take in at a glance."""

from collections import Counter
from pathlib import Path

import gpuwhy

SOURCE = Path(gpuwhy.__file__).parent
MOST_MODULES = 16
PLUG_IN_FOLDERS = ("formats", "rules", "commands", "kinds")  # each module is one more of the same


def test_no_folder_has_too_many_modules():
    counts = Counter(path.parent.relative_to(SOURCE) for path in SOURCE.rglob("*.py"))
    assert counts[Path("api")] > 1
    crowded = {folder: n for folder, n in counts.items() if n > MOST_MODULES and folder.name not in PLUG_IN_FOLDERS}
    assert crowded == {}
