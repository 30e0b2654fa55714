"""Opens the driver and finds the GPUs and MIG instances that this process may use."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

import pynvml as nv

from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.result import Note
from gpuwhy.recorder.sources.nvml.queries import Handle
from gpuwhy.recorder.sources.nvml.supported import GpuLostError, ask
from gpuwhy.recorder.sources.nvml.visibility import Card, visible_cards

_CAUSES = {
    nv.NVML_ERROR_LIBRARY_NOT_FOUND: "No NVIDIA driver was found (libnvidia-ml.so.1 is missing). "
    "Install one, or start the container with --gpus all.",
    nv.NVML_ERROR_DRIVER_NOT_LOADED: "The NVIDIA driver is not loaded. Check that nvidia-smi works on this machine.",
    nv.NVML_ERROR_LIB_RM_VERSION_MISMATCH: "The NVIDIA driver and its library differ in version, as they do after an "
    "upgrade. Reboot the machine.",
    nv.NVML_ERROR_NO_PERMISSION: "This user may not open the NVIDIA driver. Check the permissions of /dev/nvidia*.",
}


@dataclass(frozen=True)
class Instance:
    """A MIG GPU instance. Each of its compute instances has a handle and a UUID."""

    id: int
    profile: str | None
    handles: tuple[Handle, ...]
    uuids: tuple[str, ...]


@dataclass(frozen=True)
class Device:
    index: int
    uuid: str | None
    name: str | None
    handle: Handle
    instances: tuple[Instance, ...]


@contextmanager
def open_devices() -> Iterator[tuple[list[Device], list[Note]]]:
    """The GPUs that CUDA_VISIBLE_DEVICES and Slurm leave to this process, in CUDA's order, and notes on the choice."""
    try:
        nv.nvmlInit()
        count = nv.nvmlDeviceGetCount()
    except nv.NVMLError as error:
        cause = _CAUSES.get(error.value, f"The NVIDIA driver did not start ({error}). Check that nvidia-smi works.")
        raise GpuwhyError(cause) from error
    try:
        yield _visible_devices(count)
    finally:
        with suppress(nv.NVMLError):
            nv.nvmlShutdown()


def _visible_devices(count: int) -> tuple[list[Device], list[Note]]:
    devices, notes = {}, []
    for index in range(count):
        try:
            devices[index] = _open(index)
        except (nv.NVMLError, GpuLostError) as error:
            # A GPU that a cgroup keeps from this job is none of its business.
            if getattr(error, "value", None) != nv.NVML_ERROR_NO_PERMISSION:
                notes.append(Note("gpu_lost", f"GPU {index} could not be opened ({error.__cause__ or error})."))
    if not devices:
        raise GpuwhyError("The NVIDIA driver shows no GPU that this process may use. Check what nvidia-smi -L lists.")
    cards = [
        Card(d.index, d.uuid, d.name, {uuid: instance.id for instance in d.instances for uuid in instance.uuids})
        for d in devices.values()
    ]
    choice = visible_cards(cards, os.environ)
    chosen = [
        replace(devices[index], instances=tuple(i for i in devices[index].instances if not ids or i.id in ids))
        for index, ids in choice.instances_by_index.items()
    ]
    return chosen, [*notes, *choice.notes]


def _open(index: int) -> Device:
    handle = nv.nvmlDeviceGetHandleByIndex(index)
    return Device(index, ask(nv.nvmlDeviceGetUUID, handle), _name(handle), handle, _instances(handle))


def _name(handle: Handle) -> str | None:
    try:
        return ask(nv.nvmlDeviceGetName, handle)
    except UnicodeDecodeError:  # some drivers give garbage under WSL
        return None


def _instances(handle: Handle) -> tuple[Instance, ...]:
    mode = ask(nv.nvmlDeviceGetMigMode, handle)
    if not mode or mode[0] != nv.NVML_DEVICE_MIG_ENABLE:
        return ()
    handles_by_id: dict[int, list[Handle]] = {}
    for slot in range(ask(nv.nvmlDeviceGetMaxMigDeviceCount, handle) or 0):
        mig = ask(nv.nvmlDeviceGetMigDeviceHandleByIndex, handle, slot)
        if mig is not None and (instance_id := ask(nv.nvmlDeviceGetGpuInstanceId, mig)) is not None:
            handles_by_id.setdefault(instance_id, []).append(mig)
    return tuple(
        Instance(
            instance_id,
            (_name(handles[0]) or "").partition(" MIG ")[2] or None,
            tuple(handles),
            tuple(filter(None, (ask(nv.nvmlDeviceGetUUID, mig) for mig in handles))),
        )
        for instance_id, handles in handles_by_id.items()
    )
