"""GPUs that are idle beside working ones."""

from collections.abc import Iterator

from gpuwhy.analysis.diagnosis import Finding
from gpuwhy.analysis.gpu_groups import Group, mean_of, phase_means
from gpuwhy.analysis.rule import Rule, RuleInput, activity
from gpuwhy.analysis.rules._peers import holds_memory, unused


def find(run: RuleInput) -> Iterator[Finding]:
    if not (group := Group(tuple(unused(run.gpus)))):
        return
    advice = (
        "If the job was meant to use them, start one process a GPU (torchrun --nproc-per-node) and check "
        "CUDA_VISIBLE_DEVICES. Otherwise ask for fewer GPUs."
    )
    if all(map(holds_memory, group.gpus)):
        advice = "A process holds memory there but launches nothing. Find it with nvidia-smi; stop it or give it work."
    is_beside_one = len(run.gpus) - len(group.gpus) == 1
    yield group.finding(
        "unused_gpu",
        "warning",
        f"{len(group.gpus)} of {len(run.gpus)} GPUs sat idle while {'another' if is_beside_one else 'others'} worked, "
        f"for {group.cost('idle')}.",
        advice,
        wasted="idle",
        unused_gpus=len(group.gpus),
        activity_pct=mean_of(gpu.scores.mean_pct for gpu in group.gpus if gpu.scores),
        **phase_means(group.phases("idle"), "power_w", "mem_used_mib"),
    )


RULE = Rule(("unused_gpu",), find, needs=(activity,))
