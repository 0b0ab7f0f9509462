"""Measure the figures of docs/benchmarks.md, and write them into it.

Each section is a script in a process of its own. What it prints replaces the text between that
section's markers, as soon as it ends, so a failure or an interruption loses no other section.
"""

import argparse
import os
import re
import subprocess
import sys
import time
from datetime import date
from pathlib import Path

from benchmarks.machine import processor

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs" / "benchmarks.md"

#: Each section's script and arguments. Together they take under 20 minutes of two cores.
USUAL = {
    "machine": "machine",
    "whole-fits": "mixtures.whole_fits",
    "hard-fits": "mixtures.whole_fits hard",
    "suite": "mixtures.suite",
    "iteration": "mixtures.iteration",
    "overlap": "mixtures.iteration --spread 0.2 --against scikit-learn --iterations 2",
    "diagonal": "mixtures.iteration --covariance diag --against scikit-learn",
    "selection": "mixtures.selection",
    "latent-quality": "mixtures.latent_classes seeded real sizes",
    "latent-speed": "mixtures.latent_classes speed million bootstrap",
    "denoising": "denoising.quality",
    "denoising-peers": "denoising.peers --plot docs/images/denoising-peers.png",
    "cameras": "denoising.no_flags cameras",
    "clean": "denoising.no_flags clean",
    "grid": "denoising.no_flags grid",
    "faults": "denoising.no_flags faults",
    "no-flags-time": "denoising.no_flags time",
    "tasks": "restoration.tasks",
    "unknown-blur": "restoration.unknown_blur",
    "light": "restoration.light",
    "large-denoise": "restoration.large denoise",
    "large-deblur": "restoration.large deblur",
    "large-highlights": "restoration.large highlights",
    "stacks": "stacks.quality",
    "colour-video": "stacks.quality --colour",
    "adapt": "denoising.noisy_priors --adapt",
    "cores-tables": "mixtures.whole_fits cores",
    "cores-pictures": "restoration.cores",
    "start-up": "start_up",
}
#: These take long, or need another environment, and run only when they are asked for.
SLOW = {
    "real-tables": "mixtures.real_tables",
    "kinds": "mixtures.kinds",
    "truncated": "mixtures.truncated",
    "applications": "mixtures.applied",
    "fast-bm3d": "denoising.fast_bm3d",
    "tasks-best": "restoration.tasks --preset best",
    "bm4d": "stacks.quality --bm4d",
    "stack-memory": "stacks.memory",
    "own-prior": "denoising.own_prior",
    "noisy-priors": "denoising.noisy_priors",
    "gates": "gates.paper --every 11 --side 160",
}
SECTIONS = USUAL | SLOW
FAILURE = "**Not measured on"


def block(name):
    """The pattern of the text between a section's markers."""
    return re.compile(rf"(?<=<!-- {name} -->\n).*?(?=<!-- end -->)", re.DOTALL)


def rewrite(page, name, change):
    """Replace a section's text by ``change(text)``, and leave the rest of the page as it is."""
    text = block(name).sub(lambda old: change(old[0]), page.read_text(encoding="utf-8"))
    page.write_text(text, encoding="utf-8")


def cause(done):
    """A failed script's last words, without the paths of this machine."""
    words = (done.stderr.strip() or f"exit status {done.returncode}").splitlines()[-1]
    return re.sub(r"(?<![\w.])/[^\s']*/", "", words).replace("`", "'")


def record(page, name, done):
    """Write a section's tables. If it failed, say why, above any figures that it had."""

    def tables(_):
        stamp = f"`{name}`: {processor()}, {date.today()}"
        return f"\n{done.stdout.strip()}\n\n<sub>{stamp}</sub>\n\n"

    def failure(old):
        earlier = re.sub(rf"\n{re.escape(FAILURE)}.*\n", "", old)
        return f"\n{FAILURE} {date.today()}:** `{cause(done)}`\n{earlier}"

    rewrite(page, name, failure if done.returncode else tables)


def measure(name, trial):
    command = [sys.executable, "-m", *f"benchmarks.{SECTIONS[name]}".split()]
    environment = os.environ | ({"MIXTURA_TRIAL": "1"} if trial else {})
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


def main():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"all, or some of: {', '.join(SECTIONS)}")
    parser.add_argument("--trial", action="store_true", help="run a few cases, and write nothing")
    options = parser.parse_args()
    names = list(SECTIONS) if options.sections == ["all"] else options.sections or list(USUAL)
    if unknown := [name for name in names if name not in SECTIONS]:
        parser.error(f"no section is called {', '.join(unknown)}")
    failed = []
    for name in names:
        print(f"## {name}", flush=True)
        began = time.perf_counter()
        done = measure(name, options.trial)
        if not options.trial:
            record(PAGE, name, done)
        if done.returncode:
            failed.append(name)
            print(done.stderr)
        print(f"{done.stdout}{name} took {time.perf_counter() - began:.0f} s\n", flush=True)
    if failed:
        raise SystemExit(f"not measured: {' '.join(failed)}")


if __name__ == "__main__":
    main()
