"""Runs every benchmark in this folder, or those whose names are given, one after another."""

import subprocess
import sys
from pathlib import Path

if __name__ == "__main__":
    scripts = [path for path in sorted(Path(__file__).parent.glob("*.py")) if '"__main__"' in path.read_text()]
    chosen = [path for path in scripts if path.stem != "run_all" and (path.stem in sys.argv or len(sys.argv) == 1)]
    failed = []
    for script in chosen:
        print(f"\n=== {script.stem}", flush=True)
        if subprocess.run([sys.executable, script]).returncode:
            failed.append(script.stem)
    sys.exit(f"\nFailed: {', '.join(failed)}" if failed else 0 if chosen else "No benchmark has that name.")
