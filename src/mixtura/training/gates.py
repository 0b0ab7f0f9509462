"""Giving a prior its learned gates. This is where learning first needs PyTorch."""

from collections.abc import Sequence
from dataclasses import replace

from mixtura._progress import Progress
from mixtura.imaging.priors.patch_prior import PatchPrior
from mixtura.imaging.priors.presets import BLIND
from mixtura.training.blind_gate import train_blind_gate
from mixtura.training.checkpoint import Descents
from mixtura.training.distil import train_iterated_gate, train_noise_aware_gate
from mixtura.training.enlarger import train_enlargers
from mixtura.training.optimise import Effort, open_device, seeded
from mixtura.training.task_gates import train_task_gate
from mixtura.training.tasks import lasting_gates
from mixtura.training.teacher import Teacher
from mixtura.training.tiles import TileBank
from mixtura.training.tune import can_inherit, design_of, tune

# Small batches are noisy, and a trained schedule should not be shaken out of what it knows.
_FULL_RATE_BATCH = 16
_RESUMED_RATE = 0.6
# A longer run takes smaller steps, and its decay keeps the weights from wandering off.
_FULL_RATE_STEPS, _DECAY = 3000, 0.05
# The others start from the first.
_ORDER = "balanced", "fast", "best"
# A blind gate starts from the first of these, and has much to keep of what that one knows.
_BLIND_STARTS, _BLIND_RATE = (BLIND, "best", "balanced", "fast"), 0.6


def train_gates(
    prior: PatchPrior,
    bank: TileBank,
    presets: Sequence[str],
    tasks: Sequence[str],
    device: str,
    seed: int,
    progress: Progress,
    checkpoint: Descents,
    *,
    gate_steps: int,
    tune_steps: int,
    task_steps: int,
    blind_steps: int,
    upscale_steps: int,
    batch_size: int,
) -> PatchPrior:
    """A prior with the same mixture, and with gates that are new or trained further."""
    teacher = Teacher(bank.tiles, prior.parts.components, open_device(device))
    networks = dict(prior.parts.networks)
    tunings = dict(prior.parts.tunings)
    with seeded(seed, teacher.device):
        effort = Effort(gate_steps, batch_size, progress, checkpoint=checkpoint)
        if gate_steps:
            networks["iterated"] = train_iterated_gate(teacher, effort)
            networks["noise-aware"] = train_noise_aware_gate(teacher, effort)
        for preset in _ORDER if tune_steps else ():
            if preset not in presets:
                continue
            design, start = design_of(preset, prior.channels), tunings.get(preset)
            tuning = _tuning(effort, tune_steps, resumed=start is not None)
            if start is not None:
                design = start.design
            elif (middle := tunings.get("balanced")) and can_inherit(design, middle.design):
                start = middle
            tunings[preset] = tune(teacher, design, start, tuning, f"tuning {preset}")
        if blind_steps:
            start = next(tunings[name] for name in _BLIND_STARTS if name in tunings)
            tuning = _tuning(effort, blind_steps, resumed=True)
            tuning = replace(tuning, rate=_BLIND_RATE * tuning.rate)
            tunings[BLIND] = train_blind_gate(bank.tiles, start, tuning, seed, teacher.device)
        elif tune_steps:
            # It has a mixture of its own, and would go on denoising as if nothing had been learned.
            tunings.pop(BLIND, None)
        task_gates = lasting_gates(prior, presets if tune_steps else (), tasks)
        parts = replace(prior.parts, networks=networks, tunings=tunings, task_gates=task_gates)
        for task in tasks if task_steps else ():
            tuning = _tuning(effort, task_steps, resumed=task in parts.task_gates)
            gate = train_task_gate(teacher, parts, task, tuning)
            parts = replace(parts, task_gates={**parts.task_gates, task: gate})
        if upscale_steps:
            own = replace(effort, steps=upscale_steps)
            enlargers = train_enlargers(bank.tiles, parts.enlargers, own, seed, teacher.device)
            parts = replace(parts, enlargers=enlargers)
    return PatchPrior.from_parts(parts)


def _tuning(effort: Effort, steps: int, *, resumed: bool) -> Effort:
    rate = effort.rate * min(1, effort.batch_size / _FULL_RATE_BATCH) ** 0.5
    rate *= min(1, _FULL_RATE_STEPS / steps) ** (1 / 3)
    return replace(effort, steps=steps, rate=rate * (_RESUMED_RATE if resumed else 1), decay=_DECAY)
