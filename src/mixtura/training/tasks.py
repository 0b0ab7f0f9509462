"""Which gates for tasks a run of learning can train, and which of the old ones it keeps."""

from collections.abc import Collection, Sequence

from mixtura.imaging.priors.parts import TaskGate
from mixtura.imaging.priors.patch_prior import PatchPrior
from mixtura.imaging.priors.presets import TASKS, plain_task


def lasting_gates(prior: PatchPrior, retuned: Collection[str]) -> dict[str, TaskGate]:
    """The prior's gates for tasks that rest on no mixture of the `retuned` presets."""
    return {
        task: gate
        for task, gate in prior.parts.task_gates.items()
        if TASKS[task] not in retuned and TASKS[plain_task(task)] not in retuned
    }


def checked_tasks(
    tasks: Sequence[str] | None, channels: int, start: PatchPrior | None, retuned: Collection[str]
) -> list[str]:
    """The `tasks` in the order of their training. None is all that can be trained."""
    tuned = {*retuned, *(start.parts.tunings if start else ())}
    suited = [task for task in TASKS if channels == 3 or task != "demosaic"]
    if tasks is None:
        tasks = [task for task in suited if TASKS[task] in {"fast", *tuned}]
    tasks = [tasks] if isinstance(tasks, str) else tasks
    gates = {*tasks, *(lasting_gates(start, retuned) if start else ())}
    for task in tasks:
        if task not in suited:
            raise ValueError(f"this prior's tasks are {', '.join(suited)}, not {task!r}")
        if TASKS[task] not in tuned:
            raise ValueError(
                f"the gate for {task} starts from that of the preset {TASKS[task]!r}: "
                "tune that first"
            )
        if plain_task(task) not in gates:
            raise ValueError(f"{task} carries on from the gate for {plain_task(task)}: add that")
    return [task for task in suited if task in tasks]
