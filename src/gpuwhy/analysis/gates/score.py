"""--fail-under: every GPU, or every MIG instance of one, must reach the score."""

from gpuwhy.analysis.diagnosis import Diagnosis
from gpuwhy.analysis.gates.outcome import Outcome
from gpuwhy.analysis.rule import NO_ACTIVITY, has_activity
from gpuwhy.model.words import gpus_called


def judge_score(diagnosis: Diagnosis, least: float) -> Outcome:
    gate = f"--fail-under {least:g}"
    scored = {
        label: part
        for gpu in diagnosis.gpus
        for label, part in (
            [(gpu.label, gpu)]
            if gpu.scores or not gpu.instances
            else [(f"{gpu.label}/{instance.id}", instance) for instance in gpu.instances]
        )
    }
    scores = {label: part.scores.score for label, part in scored.items() if part.scores}
    # Rounded, or the error of a weighted sum would fail a score that is exactly on the line.
    if low := [label for label, score in scores.items() if round(score, 9) < least]:
        worst = min(low, key=lambda label: scores[label])
        shown = next(text for digits in range(2, 12) if float(text := f"{scores[worst]:.{digits}f}") < least)
        others = f"{gpus_called(low)} score under {least:g}. " if len(low) > 1 else ""
        return Outcome(gate, "failed", f"{others}GPU {worst} scores {shown} ({scored[worst].bottleneck}).")
    thin = {gpu.label for gpu in diagnosis.gpus if not has_activity(gpu)}
    if unscored := [label for label in scored if label not in scores or label in thin]:
        return Outcome(gate, "unjudged", f"{gpus_called(unscored)}: {NO_ACTIVITY}")
    worst = min(scores, key=lambda label: scores[label])
    subject = "The lowest score" if len(scores) > 1 else "The score"
    return Outcome(gate, "passed", f"{subject} is {scores[worst]:.2f} ({scored[worst].bottleneck}).")
