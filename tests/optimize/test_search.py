import json
import random
import runpy
from types import SimpleNamespace

import pytest

import gpuwhy
from gpuwhy import GpuwhyError
from tests.optimize.making import hot, kernels, row

optuna = pytest.importorskip("optuna")
torch = pytest.importorskip("torch")

SPACE = """
import random
import torch

def build(trial):
    width = trial.suggest_int("<b>width", 256, 4096, step=256)
    if trial.suggest_categorical("kind", ["fine", "good", "broken"]) == "broken":
        raise ValueError("no such layer")
    print("building")
    return torch.nn.Linear(2048, width, device="meta"), torch.empty(4096, 2048, device="meta")

def quality(module):
    return module.out_features / 4096 + random.random() / 4 + torch.rand(()).item() / 4
"""


@pytest.fixture
def space(tmp_path):
    (path := tmp_path / "space.py").write_text(SPACE)
    return path


def linear(width):
    return torch.nn.Linear(2048, width, device="meta"), torch.empty(4096, 2048, device="meta")


def build(trial):
    return linear(trial.suggest_int("width", 256, 4096, step=256))


def outcomes(search):
    return [(dict(c.params), c.outcome, c.quality) for c in search.candidates]


def test_the_command_ends_in_a_true_front_and_goes_on_past_failures(cli, space, tmp_path):
    options = ("--minimize", "latency_ms,energy", "--budget", "latency_ms=12", "--html", tmp_path / "front.html")
    done = cli("search", space, "--device", "T4", "--trials", 14, "--json", *options)
    assert done.returncode == 0, done.stderr
    assert "Trial 14 of 14" in done.stderr
    result = json.loads(done.stdout)
    assert all(result["counts"].values())
    by_outcome = {name: [c for c in result["candidates"] if c["outcome"] == name] for name in result["counts"]}
    assert {c["reason"] for c in by_outcome["failed"]} == {"line 8: ValueError: no such layer"}
    assert all(c["latency_ms"] > 12 and c["quality"] is None for c in by_outcome["over_budget"])

    def beats(one, other):
        margins = [one["quality"] - other["quality"], *(other[key] - one[key] for key in ("latency_ms", "energy_j"))]
        return min(margins) >= 0 < max(margins)

    unbeaten = [c for c in by_outcome["evaluated"] if not any(beats(other, c) for other in by_outcome["evaluated"])]
    assert sorted(c["trial"] for c in result["front"]) == [c["trial"] for c in unbeaten]
    page = (tmp_path / "front.html").read_text()
    assert page.count("<circle") >= 2 * len(by_outcome["evaluated"])
    assert "&lt;b&gt;width" in page
    assert "<b>width" not in page


def test_a_memory_budget_skips_what_is_too_large_and_a_front_without_one_says_what_cannot_fit():
    def wide(trial):
        width = trial.suggest_categorical("width", [1024, 2**20])
        return linear(width)

    space = SimpleNamespace(build=wide, quality=lambda module: module.out_features)
    free, limited = (gpuwhy.search(space, device="T4", trials=5, budgets=most) for most in ({}, {"memory": 8000}))
    small, large = free.front
    tensors_mib = 4 * (2048 * 2**20 + 4096 * 2048 + 4096 * 2**20) / 2**20
    assert large.peak_memory_mib == pytest.approx(tensors_mib, rel=0.01)
    assert f"trial {large.trial} would not fit" in {note.code: note.message for note in free.notes}["does_not_fit"]
    assert [c.peak_memory_mib for c in limited.front] == [small.peak_memory_mib]
    assert {c.reason.split()[0] for c in limited.candidates if c.outcome == "over_budget"} == {"peak_memory_mib"}
    assert "does_not_fit" not in [note.code for note in limited.notes]
    assert "(memory 7.81 GiB)" in " ".join(str(limited).split())
    with pytest.raises(GpuwhyError, match="do not tell their memory"):
        gpuwhy.GpuObjectives(device="T4", minimize=["memory"]).evaluate(optuna.create_study().ask(), hot(1))


def test_a_resumed_search_equals_one_that_never_stopped(space, tmp_path):
    whole = gpuwhy.search(space, device="T4", trials=13, seed=3)
    gpuwhy.search(space, device="T4", trials=11, seed=3, storage=tmp_path / "study.db")
    resumed = gpuwhy.search(space, device="T4", trials=13, seed=3, storage=tmp_path / "study.db")
    assert outcomes(resumed) == outcomes(whole)
    assert outcomes(gpuwhy.search(space, device="T4", trials=3, seed=4)) != outcomes(whole)[:3]
    text = str(resumed)
    assert "Quality against latency" in text
    assert max(map(len, text.splitlines())) <= 80
    with pytest.raises(GpuwhyError, match=r"other settings \(budgets\)"):
        gpuwhy.search(space, device="T4", storage=tmp_path / "study.db", budgets={"energy_j": 1})


def test_ctrl_c_gives_the_front_so_far_and_loses_only_the_running_trial(tmp_path):
    seen = []

    def quality(module, trial):
        seen.append(trial.number)
        if trial.number == 2:
            raise KeyboardInterrupt
        return random.random()

    space, storage = SimpleNamespace(build=build, quality=quality), tmp_path / "study.db"
    state = random.getstate()
    stopped = gpuwhy.search(space, device="T4", trials=4, storage=storage)
    assert (stopped.interrupted, len(stopped.candidates), bool(stopped.front)) == (True, 2, True)
    resumed = gpuwhy.search(space, device="T4", trials=4, storage=storage)
    assert seen == [0, 1, 2, 3, 4]
    space.quality = lambda module, trial: random.random()
    assert outcomes(resumed) == outcomes(gpuwhy.search(space, device="T4", trials=4))
    assert random.getstate() == state


def test_a_users_own_study_skips_what_breaks_a_budget():
    goals = gpuwhy.GpuObjectives(device="T4", minimize=["energy_j"], budgets={"latency_ms": 8})
    trained = []

    def objective(trial):
        module, x = build(trial)
        figures = goals.evaluate(trial, module, x)
        trained.append(trial.number)
        return module.out_features, *figures

    sampler = optuna.samplers.RandomSampler(seed=0)
    study = optuna.create_study(directions=["maximize", *goals.directions], sampler=sampler)
    study.optimize(objective, n_trials=12)
    assert trained == [trial.number for trial in study.trials if trial.user_attrs["latency_ms"] <= 8]
    assert 0 < len(trained) < 12
    assert all((trial.constraints["latency_ms"] > 0) == (trial.state.name == "PRUNED") for trial in study.trials)
    assert {trial.values[1] == trial.user_attrs["energy_j"] for trial in study.best_trials} == {True}


def test_figures_agree_with_predict_from_rest_and_in_a_long_run():
    work = gpuwhy.kernels_of(*linear(4096))
    figures = {}
    for sustained in (False, True):
        goals = gpuwhy.GpuObjectives(device="T4", minimize=["latency", "energy", "clock"], sustained=sustained)
        figures[sustained] = goals.evaluate(trial := optuna.create_study().ask(), work)
    once, long = gpuwhy.predict(work, device="T4"), gpuwhy.predict(work, device="T4", loops=5000)
    assert figures[False] == pytest.approx((once.latency_ms, once.energy_j, once.clock_stability.variation))
    assert figures[True][:2] == pytest.approx((long.latency_ms / 5000, long.energy_j / 5000), rel=0.002)
    assert figures[True][0] > 1.1 * figures[False][0]
    assert trial.user_attrs["flops"] == 2 * 4096 * 2048 * 4096


def test_long_phases_of_heat_make_a_less_stable_clock_than_short_ones():
    def variation(length_ms):
        work = kernels(row("hot", length_ms, 800.0, 1.0), row("cool", length_ms, 1590.0, 0.0))
        goals = gpuwhy.GpuObjectives(device="T4", minimize=["clock_variation"])
        return goals.evaluate(optuna.create_study().ask(), work)[0]

    assert variation(200.0) > 0.2 > 0.01 > variation(0.5)


def test_a_loss_is_minimized_and_a_quality_that_is_no_number_is_a_failure():
    def loss(module):
        return float("nan") if module.out_features % 512 else 1 / module.out_features

    search = gpuwhy.search(SimpleNamespace(build=build, quality=loss), device="L4", trials=8, lower_is_better=True)
    assert search.front[-1].quality == min(c.quality for c in search.candidates if c.quality)
    assert {c.reason.split(": ")[-1] for c in search.candidates if c.outcome == "failed"} == {"The quality is nan"}


def test_each_front_goes_by_its_own_measure():
    stream = {"op": "elementwise", "bytes": 1e9, "flops": 1e6}  # the fewest flops
    matmul = {"op": "matmul", "m": 1024, "n": 1024, "k": 1024}  # the lowest latency
    launches = {"op": "elementwise", "bytes": 1e3, "flops": 1e5, "repeat": 100}  # the least time in kernels
    rows = {"stream": stream, "matmul": matmul, "launches": launches}
    space = SimpleNamespace(
        build=lambda trial: (None, kernels(rows[trial.suggest_categorical("work", list(rows))])), quality=lambda _: 1
    )
    search = gpuwhy.search(space, device="T4", trials=10)
    fronts = search.fronts_by.latency, search.fronts_by.sum_of_kernels, search.fronts_by.flops
    assert [search.candidates[trial].params.work for (trial,) in fronts] == ["matmul", "launches", "stream"]


def test_the_same_parameters_are_not_trained_twice():
    trained = []
    space = SimpleNamespace(
        build=lambda trial: linear(trial.suggest_categorical("width", [256, 512])),
        quality=lambda module: trained.append(module.out_features) or module.out_features,
    )
    search = gpuwhy.search(space, device="T4", trials=8)
    assert (sorted(trained), len(search.front), search.counts.evaluated) == ([256, 512], 2, 8)


def test_a_mended_space_runs_again_on_the_storage_of_its_failures(space, tmp_path):
    space.write_text(SPACE.replace("out_features", "typo"))
    with pytest.raises(GpuwhyError, match="every candidate failed"):
        gpuwhy.search(space, device="T4", trials=3, storage=tmp_path / "study.db")
    space.write_text(SPACE)
    assert gpuwhy.search(space, device="T4", trials=3, storage=tmp_path / "study.db").front


def test_a_budget_that_nothing_keeps_says_how_near_it_came(space):
    search = gpuwhy.search(space, device="T4", trials=3, budgets={"latency_ms": 0.001})
    assert not search.front
    assert "The lowest latency was" in " ".join(str(search).split())


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (None, {}, "no such file"),
        ("import no_such_package", {}, "line 1: ModuleNotFoundError"),
        ("def build(:", {}, "SyntaxError"),
        ("def build(trial): pass", {}, "no function `quality`"),
        ("def build(trial): pass\nquality = build", {}, "every candidate failed.*example inputs"),
        (SPACE, {"minimize": ["flops"]}, "Choose from"),
        (SPACE, {"budgets": {"energy_j": -1}}, "above 0"),
        (SPACE, {"storage": "space.py"}, "cannot keep a study there"),
    ],
)
def test_bad_input_gets_a_way_forward(tmp_path, monkeypatch, text, options, message):
    monkeypatch.chdir(tmp_path)
    if text:
        (tmp_path / "space.py").write_text(text)
    with pytest.raises(GpuwhyError, match=message):
        gpuwhy.search("space.py", device="T4", trials=2, **options)
    assert not text or (tmp_path / "space.py").read_text() == text


def test_the_example_learns_and_is_validated_on_other_images():
    example = runpy.run_path(str(gpuwhy.example("search-space")))
    trial = optuna.trial.FixedTrial({"width": 16, "depth": 1, "block": "dense", "kernel": 5})
    torch.manual_seed(0)
    assert example["quality"](example["build"](trial)[0]) > 3 / example["CLASSES"]
