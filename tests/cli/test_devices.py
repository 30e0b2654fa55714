import csv

import pytest

from gpuwhy.model.devices import all_devices, device_in_log, device_named


def test_every_device_is_listed_by_a_name_that_selects_it(cli):
    lines = cli("devices").stdout.splitlines()[1 : len(all_devices()) + 1]
    assert tuple(device_named(line[:23]) for line in lines) == all_devices()
    assert [device["name"] for device in cli.json("devices")["devices"]] == [device.name for device in all_devices()]


@pytest.mark.parametrize(
    ("asked", "name"),
    [
        ("t4", "Tesla T4"),
        ("L4", "NVIDIA L4"),
        ("L40", "NVIDIA L40"),
        ("A10", "NVIDIA A10"),
        ("V100-PCIE-32GB", "Tesla V100-PCIE-32GB"),
        ("RTX 3060M", "NVIDIA GeForce RTX 3060 Laptop GPU"),
        ("rtx3090", "NVIDIA GeForce RTX 3090"),
        ("NVIDIA-H100-80GB-HBM3", "NVIDIA H100 80GB HBM3"),
    ],
)
def test_names_that_users_type(asked, name):
    assert device_named(asked).name == name


@pytest.mark.parametrize(
    "name", ["NVIDIA T400", "NVIDIA GB300", "NVIDIA RTX A1000", "NVIDIA GeForce RTX 3090 Ti", "A100"]
)
def test_a_log_matches_by_whole_names_only(name):
    assert device_in_log(name) is None


def test_the_catalogue_agrees_with_its_source(shared_data):
    with (shared_data.parent / "facts" / "devices.tsv").open() as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    assert len(rows) > 10
    for row in rows:
        device = device_in_log(row["driver_name"])
        assert (device.fp32_tflops, device.power_limit_w) == (float(row["fp32_tflops"]), float(row["tdp_w"]))
