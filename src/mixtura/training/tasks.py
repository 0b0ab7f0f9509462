"""Which gates for tasks a run of learning can train, and which of the old ones it keeps."""

from collections.abc import Collection, Sequence

from mixtura.imaging.priors.parts import TaskGate
from mixtura.imaging.priors.patch_prior import PatchPrior
from mixtura.imaging.priors.presets import TASKS, plain_task

# In grey, the plain gate for deblurring already does better than the denoiser of "balanced".
_COLOUR_ONLY = "demosaic", "deblur-balanced"


def lasting_gates(
    prior: PatchPrior, retuned: Collection[str], retrained: Collection[str]
) -> dict[str, TaskGate]:
    """The prior's gates that are still of use, once these presets and tasks have been trained."""

    def lasts(task: str) -> bool:
        if TASKS[task] in retuned or TASKS[plain_task(task)] in retuned:
            return False
        # A preset's own gate would go on as if the task's plain one had learned nothing.
        return task in retrained or plain_task(task) not in retrained

    return {task: gate for task, gate in prior.parts.task_gates.items() if lasts(task)}


def checked_tasks(
    tasks: Sequence[str] | None, channels: int, start: PatchPrior | None, retuned: Collection[str]
) -> list[str]:
    """The `tasks` in the order of their training. None is all that can be trained."""
    tuned = {*retuned, *(start.parts.tunings if start else ())}
    suited = [task for task in TASKS if channels == 3 or task not in _COLOUR_ONLY]
    if tasks is None:
        tasks = [task for task in suited if TASKS[task] in {"fast", *tuned}]
    tasks = [tasks] if isinstance(tasks, str) else tasks
    for task in tasks:
        if task not in suited:
            raise ValueError(f"this prior's tasks are {', '.join(suited)}, not {task!r}")
        if TASKS[task] not in tuned:
            raise ValueError(
                f"the gate for {task} starts from that of the preset {TASKS[task]!r}: "
                "tune that first"
            )
    return [task for task in suited if task in tasks]
