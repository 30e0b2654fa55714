import numpy as np
import polars as pl
import pytest

import gpuwhy
from gpuwhy import GpuwhyError
from gpuwhy.model.kernels import Kernels
from gpuwhy.readers.kernels.from_csv import write_kernel_table
from tests.optimize.making import blocks_ms, cool, hot, kernels, row, runs_of


@pytest.fixture
def files(tmp_path):
    for name, task in (("prefill", hot(400)), ("decode", cool(400))):
        write_kernel_table(task, tmp_path / f"{name}.csv")
    return tmp_path / "prefill.csv", tmp_path / "decode.csv"


def codes(plan):
    return {note.code for note in plan.notes}


def test_only_a_plan_is_written_over(cli, files, tmp_path):
    kept = files[0].read_bytes()
    assert "not a plan" in cli.refusal("reorder", "-o", *files, files[1], "--device", "T4")
    assert files[0].read_bytes() == kept
    gpuwhy.reorder(files, device="A100").save(tmp_path / "plan.csv")
    plan = cli.json("reorder", *files, "--device", "A100", "--loops", 2, "-o", tmp_path / "plan.csv")
    assert [task["steps"] for task in plan["tasks"]] == [800, 800]


def test_a_gain_that_a_deadline_forbids_is_not_called_nothing_to_gain(files):
    assert str(gpuwhy.reorder(files, device="T4", deadlines_ms={"prefill": 1})).startswith("For the deadlines")


def test_the_command_writes_a_plan_that_predict_replays(cli, files, tmp_path):
    settings = ("--device", "T4", "--power-limit", 65)
    plan = cli.json("reorder", *files, *settings, "--switch-cost", 0.5, "-o", tmp_path / "plan.csv")
    replay = cli.json("predict", tmp_path / "plan.csv", *settings)
    assert (replay["latency_ms"], replay["energy_j"]) == pytest.approx((plan["latency_ms"], plan["energy_j"]))
    assert plan["lower_bound_ms"] < plan["latency_ms"] < plan["baseline_ms"] < plan["round_robin_ms"]
    assert [task["name"] for task in plan["tasks"]] == ["prefill", "decode"]


def test_a_deadline_that_cannot_be_met_fails_the_command_but_gives_the_nearest_plan(cli, files):
    done = cli("reorder", *files, "--device", "T4", "--deadline", "decode=100")
    assert done.returncode == 1
    assert "Late here: decode" in " ".join(done.stdout.split())
    assert gpuwhy.reorder(files, device="T4", deadlines_ms={"decode": 100}).tasks[1].finish_ms == pytest.approx(400)


def test_the_command_refuses_bad_options_and_keeps_its_inputs(cli, files):
    before = files[0].read_bytes()
    assert "also an input" in cli.refusal("reorder", *files, "--device", "T4", "-o", files[0])
    assert files[0].read_bytes() == before
    assert "decode=900" in cli.refusal("reorder", *files, "--device", "T4", "--deadline", "900")


def test_blocks_timed_to_the_window_beat_round_robin_in_every_sense():
    plan = gpuwhy.reorder({"a": hot(2000), "b": cool(2000)}, device="T4")
    assert plan.order == "interleaved"
    assert plan.expected.latency_ms < 0.97 * plan.expected.round_robin_ms
    assert 0.15 < plan.expected.least_gain < plan.expected.gain < plan.expected.most_gain
    text = str(plan)
    assert "in simulation" in text
    assert codes(plan) == {"simulated_gain", "simulated_governor"}
    assert max(map(len, text.splitlines())) <= 80


def test_an_immediate_governor_has_nothing_to_gain():
    plan = gpuwhy.reorder({"a": hot(200), "b": cool(200)}, device="A100")
    assert (plan.order, plan.gain, plan.latency_ms, plan.lower_bound_ms) == ("sequential", 0, 400, 400)
    assert str(plan).startswith("Nothing to gain")


def test_a_gain_from_hiding_launches_is_not_put_down_to_the_clock():
    tiny = kernels({"name": "tiny", "op": "elementwise", "bytes": 1e3, "repeat": 5000})
    plan = gpuwhy.reorder({"a": hot(5000, 0.1), "b": tiny}, device="A100")
    assert plan.lower_bound_ms <= plan.latency_ms == plan.round_robin_ms < plan.baseline_ms
    assert {"launches_hidden", "immediate_governor"} <= codes(plan)


def test_the_bound_shows_that_two_hot_tasks_have_little_to_gain():
    plan = gpuwhy.reorder({"a": hot(2000), "b": hot(2000)}, device="T4")
    assert plan.order == "sequential"
    assert 0.97 * plan.baseline_ms < plan.lower_bound_ms <= plan.baseline_ms


def test_dear_switches_are_made_rarely():
    tasks = {"a": hot(500), "b": cool(500)}
    free, dear, ruinous = (gpuwhy.reorder(tasks, device="T4", switch_cost_ms=ms).switches for ms in (0, 15, 500))
    assert free > dear > ruinous == 1


def test_a_long_plan_keeps_its_deadline_and_smallest_block_and_still_gains():
    tasks = {"a": hot(3000), "b": cool(3000)}
    plan = gpuwhy.reorder(tasks, device="T4", deadlines_ms={"b": 4000}, min_block_ms=40)
    assert plan.tasks[1].finish_ms <= 4000
    assert plan.gain > 0.1
    assert sum(ms < 40 for _, ms in blocks_ms(plan)) <= 2


def test_the_objectives_choose_differently():
    random = np.random.default_rng(0)
    ranges = (10, 60), (600, 1590), (0, 1)
    tasks = [kernels(*(row("k", *(random.uniform(*r) for r in ranges)) for _ in range(15))) for _ in "ab"]
    fast, thrifty = (gpuwhy.reorder(tasks, device="T4", objective=name) for name in ("latency", "energy"))
    assert thrifty.expected.energy_j < fast.expected.energy_j
    assert fast.expected.latency_ms < thrifty.expected.latency_ms


def test_tasks_that_are_each_hot_and_then_cool_are_staggered():
    task = Kernels(pl.concat([hot(1000).table, cool(1000).table]))
    plan = gpuwhy.reorder([task, task], device="T4")
    assert [task.name for task in plan.tasks] == ["task", "task-2"]
    assert plan.latency_ms < 0.92 * min(plan.baseline_ms, plan.round_robin_ms)


def test_the_branches_of_a_module_move_unless_its_order_is_kept():
    torch = pytest.importorskip("torch")

    class Towers(torch.nn.Module):
        def forward(self, square, long):
            for _ in range(60):
                square = square @ square
            for _ in range(150):
                long = long.relu()
            return square.sum() + long.sum()

    inputs = torch.empty(1536, 1536, device="meta"), torch.empty(10**8 // 4, device="meta")
    work = gpuwhy.kernels_of(Towers(), *inputs)
    plan = gpuwhy.reorder(work, device="T4")
    assert plan.tasks[0].branches_moved
    assert plan.gain > 0.02
    position = {name: at for at, name in enumerate(runs_of(plan.kernels.table))}
    assert all(position[e] < position[name] for name, after in work.table["name", "after"].rows() for e in after)
    with pytest.raises(GpuwhyError, match="keep_order"):
        plan.run({"Towers": iter(())})
    kept = gpuwhy.reorder({"towers": work, "other": cool(50)}, device="T4", keep_order=True)
    assert runs_of(kept.kernels.table, "towers") == runs_of(work.table)


def test_a_name_that_several_rows_share_stands_for_all_of_them():
    rows = [row("x", 40.0, 600.0, 1.0, after=[]) for _ in range(4)]
    plan = gpuwhy.reorder(kernels(*rows, row("end", 1.0, 1590.0, 0.0, repeat=200, after=["x"])), device="T4")
    assert runs_of(plan.kernels.table)[:4] == ["x"] * 4


@pytest.mark.parametrize(
    ("timed", "measured_on"), [("sequence", None), ("burst", None), ("sequence", "L4"), (None, "L4")]
)
def test_timings_of_every_kind_replay_without_their_options(tmp_path, timed, measured_on):
    shapes = {"op": "matmul", "dtype": "fp32", "m": 2048, "n": 2048, "k": 2048}
    mixed = kernels(
        *[{"name": "mm", **shapes, "latency_ms": 2.5}, {"name": "gap", "op": "idle", "latency_ms": 0.1}] * 40,
        {"name": "unshaped", "op": "other", "latency_ms": 3.0},
        {"name": "untimed", **shapes, "repeat": 3},
    )
    options = {"device": "T4", "timed": timed, "measured_on": measured_on}
    plan = gpuwhy.reorder({"=a": mixed, "b, c": kernels({"op": "copy", "bytes": 2e8, "repeat": 99})}, **options)
    plan.save(tmp_path / "plan.csv")
    assert gpuwhy.predict(tmp_path / "plan.csv", device="T4").latency_ms == pytest.approx(plan.latency_ms, rel=1e-9)
    assert plan.tasks[0].baseline_finish_ms == pytest.approx(gpuwhy.predict(mixed, **options).latency_ms, rel=1e-6)


def test_a_table_with_a_task_column_holds_several_tasks(tmp_path):
    first = gpuwhy.reorder({"a": hot(150), "b": cool(150)}, device="T4", switch_cost_ms=1)
    first.save(tmp_path / "plan.csv")
    again = gpuwhy.reorder(tmp_path / "plan.csv", device="T4", switch_cost_ms=1)
    assert {task.name: task.steps for task in again.tasks} == {"a": 150, "b": 150}


def test_steps_are_never_split_and_loops_multiply_them():
    layer = Kernels(pl.concat([hot(7).table, cool(1).table]))
    plan = gpuwhy.reorder({"a": [layer] * 10, "b": [cool(3)] * 20}, device="T4", loops={"b": 2})
    assert [task.steps for task in plan.tasks] == [10, 40]
    assert plan.switches > 1
    assert [(task, ms / {"a": 8, "b": 3}[task]) for task, ms in blocks_ms(plan)] == list(plan.blocks)


def test_a_billion_repeats_are_planned_without_being_listed():
    plan = gpuwhy.reorder({"a": hot(10**9, 1e-6), "b": cool(10**9, 1e-6)}, device="T4", min_block_ms=1)
    assert [task.steps for task in plan.tasks] == [10**9] * 2
    assert plan.gain > 0.15


@pytest.mark.parametrize(
    ("tasks", "options", "message"),
    [
        ([], {}, "no tasks"),
        ([hot(3)], {}, "nothing to reorder"),
        ([hot(3), object()], {}, "kernels_of"),
        ([hot(3), []], {}, "one or more"),
        ([hot(3), hot(0)], {}, "no row takes any time"),
        ([kernels(row("a", 1.0, 800.0, 1.0, after=["b"]), row("b", 1.0, 800.0, 1.0))], {}, "no earlier row"),
        ([hot(3), cool(3)], {"device": None}, "--device"),
        ([hot(3), cool(3)], {"objective": "power"}, "latency or energy"),
        ([hot(3), cool(3)], {"switch_cost_ms": float("nan")}, "cannot cost"),
        ([hot(3), cool(3)], {"min_block_ms": -1}, "0 ms or more"),
        ([hot(3), cool(3)], {"deadlines_ms": {"tusk": 5}}, "task and task-2"),
        ([hot(3), cool(3)], {"deadlines_ms": {"task": 0}}, "after the start"),
        ([hot(3), cool(3)], {"loops": {"task": 1.5}}, "whole number"),
        ([hot(3), cool(3)], {"loops": {"task": 10**9}}, "shorter stretch"),
        ([hot(3), cool(3)], {"loops": 300_000}, "limit is 500,000"),
        ([hot(10**9), cool(3)], {}, "over 3 days"),
    ],
)
def test_bad_input_gets_a_way_forward(tasks, options, message):
    with pytest.raises(GpuwhyError, match=message):
        gpuwhy.reorder(tasks, **{"device": "T4", **options})


@pytest.mark.parametrize("loops", [1, 3])
def test_the_measured_pair_is_interleaved_on_an_h100_with_few_switches(loops):
    plan = gpuwhy.reorder([gpuwhy.example("matmuls-and-relus")], device="H100", loops=loops)
    assert plan.lower_bound_ms < plan.latency_ms < (1.003 if loops > 1 else 1) * plan.round_robin_ms
    assert plan.switches < 400 * loops  # round robin, the best order that was measured, takes 4,095
    assert ("fewer_switches" in [note.code for note in plan.notes]) == (plan.latency_ms > plan.round_robin_ms)
    assert plan.gain == pytest.approx(0.055, abs=0.02)
