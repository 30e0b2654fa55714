"""Measured beside predicted, for every sequence of kernels that ran on one H100 (../shared/measured/h100/clock)."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "scripts"))

from fitting.sequences import FOLDER, sequences

import gpuwhy

MOST_POINTS, MOST_PLAIN_ERROR = 2.0, 0.06


def report(*, set_aside: bool) -> None:
    print("\nSet aside" if set_aside else "Fitted on (but `data`, whose matmuls run on zeros and uniform values)")
    print(f"{'':28}{'measured':>11}{'predicted':>11}{'error':>8}{'saved':>8}{'predicted':>11}")
    misses, errors = [], []
    for sequence in sequences(set_aside=set_aside):
        real_ms = sequence.measured("latency_ms").sum()
        model_ms = gpuwhy.predict(sequence.kernels(), device="H100").latency_ms
        line = f"{sequence.name:28}{real_ms:8,.0f} ms{model_ms:8,.0f} ms{model_ms / real_ms - 1:+8.1%}"
        if sequence.rounds == 1:
            plain_real_ms, plain_model_ms = real_ms, model_ms
            errors.append(abs(model_ms / real_ms - 1))
        elif sequence.rounds:
            saved, predicted = 1 - real_ms / plain_real_ms, 1 - model_ms / plain_model_ms
            misses.append(100 * abs(predicted - saved))
            line += f"{saved:8.1%}{predicted:11.1%}"
        print(line)
    met = max(misses) <= MOST_POINTS and max(errors) <= MOST_PLAIN_ERROR
    print(
        f"At worst, a gain is {max(misses):.1f} points off and a plain order's time {max(errors):.1%} "
        f"(targets {MOST_POINTS:g} and {MOST_PLAIN_ERROR:.0%}: {'met' if met else 'MISSED'})"
    )


if __name__ == "__main__":
    if FOLDER.is_dir():
        report(set_aside=False)
        report(set_aside=True)
    else:
        print(f"Skipped: the measurements are not at {FOLDER}.")
