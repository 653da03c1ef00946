"""Choosing a device, and setting the process up for it."""

import ctypes
import gc
import platform

import torch

from dkt_lightning.errors import UserError
from dkt_lightning.settings import DeviceSettings


def choose_device(settings: DeviceSettings, local_rank: int = 0) -> torch.device:
    """CUDA or the CPU. Apple's GPUs have no float64, which inference uses."""
    if settings.accelerator == "gpu" and not torch.cuda.is_available():
        asked, instead = ("ddp", "ddp_cpu") if settings.distributed else ("gpu", "cpu")
        raise UserError(
            f"device={asked} was asked for, and PyTorch finds no CUDA device. Use device={instead} or device=auto."
        )
    if settings.accelerator == "cpu" or not torch.cuda.is_available():
        return torch.device("cpu")
    if local_rank >= (visible := torch.cuda.device_count()):
        raise UserError(f"This node has more ranks than its {visible} visible GPUs. Lower device.processes.")
    return torch.device("cuda", local_rank)


def tune_process(settings: DeviceSettings) -> None:
    """Process-wide settings for a job of its own. A library call leaves these alone."""
    if settings.threads:
        torch.set_num_threads(settings.threads)
    torch.backends.cudnn.benchmark = True  # shapes are static
    if platform.libc_ver()[0] == "glibc":
        # glibc returns large blocks to the system at once, so every step would fault its activations in afresh.
        trim_threshold, mmap_max = -1, -4
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_max, 0)
        libc.mallopt(trim_threshold, 2**31 - 1)


def take_gpu(device: torch.device) -> None:
    """Start a job on a GPU. What this process's last job left there would count as used, and in its peak."""
    torch.cuda.set_device(device)
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats(device)


def generator_states(device: torch.device) -> list[torch.Tensor]:
    return [torch.get_rng_state(), *([torch.cuda.get_rng_state(device)] if device.type == "cuda" else [])]


def restore_generators(states: list[torch.Tensor], device: torch.device) -> None:
    torch.set_rng_state(states[0])
    if device.type == "cuda" and len(states) > 1:
        torch.cuda.set_rng_state(states[1], device)


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{platform.machine()} CPU ({torch.backends.cpu.get_cpu_capability()}), {torch.get_num_threads()} threads"
