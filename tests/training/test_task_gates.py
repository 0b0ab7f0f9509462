import dataclasses
from functools import partial

import numpy as np
import pytest
import torch
from oracle_patches import blocks, psnr
from photographs import photograph
from PIL import Image
from scipy import ndimage

import mixtura as mx
from mixtura._progress import silent
from mixtura.imaging.priors.parts import TaskGate
from mixtura.imaging.priors.presets import TASKS, plain_task
from mixtura.imaging.priors.step import PriorStep
from mixtura.imaging.solver.driver import Solver
from mixtura.imaging.solver.frame_noise import frame_noise
from mixtura.training import checkpoint
from mixtura.training.problems import DAMAGES, SCHEDULES
from mixtura.training.task_gates import Batch, DataSteps, tensors_of

CPU = torch.device("cpu")
IMAGES = [blocks((128, 128), seed) for seed in range(1, 5)]
CLEAN = blocks((64, 64))
HOLES = np.random.default_rng(0).random(CLEAN.shape) < 0.5
learn = partial(mx.learn_prior, IMAGES, gate_steps=0, batch_size=1)


def problem(task, seed):
    scene = np.rot90(photograph(48, 48, colour=True), seed) - 0.5
    return DAMAGES[task].make(scene, np.random.default_rng(seed))


@pytest.fixture(scope="module")
def tuned():
    return learn(n_components=6, n_patches=6000, tune_steps=30, presets="fast")


@pytest.fixture(scope="module")
def gated(tuned):
    return learn(start=tuned, task_steps=12, tasks="inpaint")


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("task", TASKS)
def test_a_data_steps_gradient_matches_its_differences(task, seed):
    made, rng = problem(task, seed), np.random.default_rng(seed)
    made = dataclasses.replace(made, term=made.term.with_schedule(SCHEDULES[task]))
    level = made.term.levels[-1]
    step = partial(made.term.fit, level=level)
    guess, upstream = np.float32(level * rng.normal(size=(2, *made.scene.shape)))
    guess += made.scene
    inputs = torch.tensor(guess[None], requires_grad=True)
    DataSteps.apply(inputs, [step], [made]).backward(torch.tensor(upstream[None]))
    slope = inputs.grad[0].numpy()
    for way in (slope, upstream * np.float32([1, 0, 0]), upstream * np.float32([0, 1, 2])):
        way = way * np.float32(0.1 * level / way.std())
        change = (step(guess + way) - step(guess - way)) / 2
        assert np.vdot(slope, way) == pytest.approx(np.vdot(upstream, change), rel=0.15)


@pytest.mark.parametrize("task", TASKS)
def test_training_sees_what_the_solver_does(task):
    prior, made = mx.PatchPrior.bundled("colour"), problem(task, 5)
    gates = {
        name: TaskGate(prior.parts.tunings[TASKS[name]].fine_gate(), SCHEDULES[name])
        for name in (plain_task(task), task)
    }
    prior = prior.from_parts(
        dataclasses.replace(prior.parts, task_gates=gates | prior.parts.task_gates)
    )
    tuning, sketch = (
        prior.parts.task_tuning(task),
        PriorStep(prior, "fast", (48, 48, 3), made.term.task),
    )
    weights = tensors_of(tuning, prior.parts.components, CPU)
    twin = Batch([made], SCHEDULES[task], CPU).solved(tuning.design, weights, sketch)
    twin = made.term.to_own_units(twin[0].numpy(), np.s_[:, :])
    solved = Solver(prior, TASKS[task], silent).solve(made.term, np.dtype(float))
    error = solved - made.term.to_own_units(made.scene, np.s_[:, :])
    assert np.abs(twin - solved).mean() < 0.05 * np.abs(error).mean()


def test_a_grey_crop_with_its_axis_of_channels_is_found_to_have_grain():
    blur = mx.Blur.gaussian(1.0)
    grain = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(112, 112)), 1.0)
    crop = (np.linspace(0.2, 0.8, 112) + 0.05 * grain)[..., None]
    assert isinstance(frame_noise(crop, None, blur, None).underlying(), mx.CorrelatedNoise)


def test_a_gate_betters_its_task_and_changes_no_other(tuned, gated):
    before, after = (mx.inpaint(CLEAN, HOLES, prior=p, preset="fast") for p in (tuned, gated))
    barely = mx.inpaint(CLEAN, HOLES, prior=learn(start=tuned, task_steps=1, tasks="inpaint"))
    assert psnr(after, CLEAN) > max(psnr(before, CLEAN), psnr(barely, CLEAN)) + 0.1
    for run in (partial(mx.denoise, CLEAN, 0.1), partial(mx.deblur, CLEAN, "disc:2", 0.01)):
        np.testing.assert_array_equal(*(run(prior=p, preset="fast") for p in (tuned, gated)))
    np.testing.assert_array_equal(
        *(mx.inpaint(CLEAN, HOLES, prior=p.with_gate("exact")) for p in (tuned, gated))
    )


def test_gates_are_saved_and_checked(gated, tmp_path):
    gated.save(tmp_path / "p")
    opened = mx.load(tmp_path / "p")
    np.testing.assert_array_equal(*(mx.inpaint(CLEAN, HOLES, prior=p) for p in (gated, opened)))
    archive = gated.to_archive()
    arrays = {**archive.arrays, "inpaint/embed": archive.arrays["inpaint/embed"][:, 1:]}
    dataclasses.replace(archive, arrays=arrays).write(tmp_path / "p")
    with pytest.raises(ValueError, match="inpaint/embed has the wrong shape"):
        mx.load(tmp_path / "p")


def test_a_gate_runs_on_the_schedule_that_its_file_holds(gated, tmp_path):
    def with_turns(turns):
        archive = gated.to_archive()
        schedules = {"inpaint": archive.meta["schedules"]["inpaint"] | {"turns": turns}}
        meta = {**archive.meta, "schedules": schedules}
        dataclasses.replace(archive, meta=meta).write(tmp_path / "p")
        return mx.load(tmp_path / "p")

    totals = set()
    mx.inpaint(CLEAN, HOLES, prior=with_turns(3), progress=lambda *report: totals.add(report[2]))
    assert totals == {3}
    with pytest.raises(ValueError, match="not a schedule"):
        with_turns(10**9)


def test_tuning_a_preset_drops_them_and_another_task_keeps_them(gated):
    assert not learn(start=gated, tune_steps=1, presets="fast").parts.task_gates
    more = learn(start=gated, task_steps=1, tasks=["jpeg"])
    assert more.summary()["tuned tasks"] == "inpaint, jpeg"
    np.testing.assert_equal(*(vars(p.parts.task_gates["inpaint"]) for p in (more, gated)))


def test_a_gate_for_best_serves_it_alone_and_lasts_with_what_it_rests_on(tuned, tmp_path):
    plain = learn(start=tuned, tune_steps=1, presets="best", task_steps=1, tasks="deblur")
    learn(start=plain, task_steps=1, tasks="deblur-best").save(tmp_path / "p")
    both, deblur = mx.load(tmp_path / "p"), partial(mx.deblur, CLEAN, "disc:2", 0.01)
    np.testing.assert_array_equal(deblur(prior=plain), deblur(prior=both))
    assert not np.array_equal(*(deblur(prior=p, preset="best") for p in (plain, both)))
    for preset, left in {"balanced": both, "best": plain, "fast": tuned}.items():
        retuned = learn(start=both, tune_steps=1, presets=preset)
        assert retuned.parts.task_gates.keys() == left.parts.task_gates.keys()
    # Or "best" would ignore what the plain gate has just learned.
    assert list(learn(start=both, task_steps=1, tasks="deblur").parts.task_gates) == ["deblur"]


def test_a_stopped_run_carries_on_to_the_same_gate(tuned, tmp_path, monkeypatch):
    def stop(stage, done, total):
        if (stage, done) == ("tuning jpeg", 2):
            raise KeyboardInterrupt

    monkeypatch.setattr(checkpoint, "_SECONDS_APART", 0)
    run = partial(learn, start=tuned, task_steps=4, tasks="jpeg")
    with pytest.raises(KeyboardInterrupt):
        run(checkpoint=tmp_path / "kept", progress=stop)
    resumed, whole = run(checkpoint=tmp_path / "kept"), run()
    np.testing.assert_equal(*(vars(p.parts.task_gates["jpeg"]) for p in (resumed, whole)))


def test_what_cannot_be_trained_is_refused(tuned):
    with pytest.raises(ValueError, match="preset 'fast'"):
        learn(task_steps=1, tune_steps=1, presets="best")
    with pytest.raises(ValueError, match="deblur, inpaint, jpeg, deblur-best, not 'demosaic'"):
        learn(start=tuned, task_steps=1, tasks=["demosaic"])
    with pytest.raises(ValueError, match="preset 'best'"):
        learn(start=tuned, task_steps=1, tasks=["deblur", "deblur-best"])
    with pytest.raises(ValueError, match="task_steps"):
        learn(noise=0.1, task_steps=1)


def test_the_command_trains_every_task_that_suits(tuned, cli, tmp_path):
    tuned.save(tmp_path / "start")
    Image.fromarray(np.uint8(255 * IMAGES[0])).save(tmp_path / "a.png")
    flags = "--start", tmp_path / "start", "--gate-steps", 0, "--task-steps", 1, "--batch-size", 1
    assert cli("learn-prior", tmp_path / "a.png", "-o", tmp_path / "p", *flags).status == 0
    assert "tuned tasks: deblur, inpaint, jpeg" in cli("info", tmp_path / "p").out


def test_saved_gates_give_their_results(saved):
    """They hold only with the schedules that they were trained for."""
    prior, kept = saved / "PatchPrior-v2-tasks.mixtura", np.load(saved / "PatchPrior-v2-tasks.npz")
    results = {
        "deblur": mx.deblur(kept["blurred"], "disc:2", 0.01, prior=prior),
        "deblur-best": mx.deblur(kept["blurred"], "disc:2", 0.01, prior=prior, preset="best"),
        "inpaint": mx.inpaint(kept["holed"], np.isnan(kept["holed"]), prior=prior),
        "jpeg": mx.dejpeg(kept["compressed"].tobytes(), prior=prior, dtype=float) / 255,
    }
    for task, result in results.items():
        assert np.abs(result - kept[task]).mean() < 1e-4, task
