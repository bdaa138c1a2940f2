"""Run the CUDA tests, a short robustify and the speed table on a GPU within ten minutes, and save the outcome."""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import torch as th

ROOT = Path(__file__).parents[1]
ENV = "VisGen/Collect-v0"


class Step(NamedTuple):
    """The arguments of one Python process, and the seconds after which it is stopped."""

    arguments: list[Any]
    limit: float


def plan(folder: Path, rehearse: bool) -> dict[str, Step]:
    """The limits add up to less than ten minutes."""
    device, command = ["--device", "cpu" if rehearse else "cuda"], ["-m", "sb3_visgen"]
    train = ["train", "-conf", "ppo_baseline", "--env", ENV, "--seed", 0, "--eval-freq", -1, "-f", folder, *device]
    robustify = ["robustify", folder / "ppo" / f"{ENV.replace('/', '-')}_1", *device]
    speed = [ROOT / "benchmarks" / "speed.py", "--csv", folder / "speed.csv", *device]
    tests = ["-m", "pytest", "-rs", "-k", "cuda", "tests/test_cuda.py", "tests/methods/test_acceleration.py"]
    tests += ["tests/buffers/test_replay.py"]
    if rehearse:
        train += ["-n", 16, "--hyperparams", "n_envs:1", "batch_size:16"]
        robustify += ["--gradient-steps", 2, "--n-states", 20, "--n-eval-episodes", 2]
        speed += ["--tiny"]
    else:
        tests += ["--cuda", "-n", 4]
        train += ["-n", 60_000]
        robustify += ["--time-budget", 40]
    return {
        "tests": Step(tests, 130),
        "train": Step([*command, *train], 80),
        "robustify": Step([*command, *robustify], 80),
        # The one that compiles goes last, as each section is saved when it ends.
        "speed": Step([*speed, "--only", "update", "acting", "robust_training", "netrand", "distillation", "cnsn"], 280),
    }


def run(step: Step, log: Path) -> dict[str, Any]:
    command, start = [sys.executable, "-u", *map(str, step.arguments)], time.monotonic()
    with log.open("w") as file:
        try:
            code = subprocess.run(command, cwd=ROOT, stdout=file, stderr=subprocess.STDOUT, timeout=step.limit).returncode
            result = "failed" if code else "passed"
        except subprocess.TimeoutExpired:
            result = "timed out"
    return {"result": result, "seconds": round(time.monotonic() - start), "command": command[2:]}


def check(steps: dict[str, Step], folder: Path, device: str) -> bool:
    """Run every step, even after one has failed, as time on a GPU is scarce."""
    outcomes: dict[str, Any] = {}
    report = {"device": device, "torch": th.__version__, "cuda": th.version.cuda, "steps": outcomes}
    for name, step in steps.items():
        print(f"{name:10}", end="", flush=True)
        outcomes[name] = outcome = run(step, folder / f"{name}.log")
        print(f"{outcome['result']} after {outcome['seconds']} s", flush=True)
        (folder / "outcome.json").write_text(json.dumps(report, indent=2))
    return all(outcome["result"] == "passed" for outcome in outcomes.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-f", "--folder", type=Path, default=ROOT / "runs" / "gpu-check", help="gets a folder for each check")
    parser.add_argument("--rehearse", action="store_true", help="try the steps on the CPU at a tiny size, which checks no GPU")
    args = parser.parse_args()
    if not (args.rehearse or th.cuda.is_available()):
        sys.exit(
            f"This check needs an NVIDIA GPU, and torch {th.__version__} finds none. See that `nvidia-smi` lists one, and "
            "that torch is a CUDA build. `--rehearse` tries the steps on the CPU."
        )
    folder = args.folder.resolve() / time.strftime("%Y-%m-%d_%H-%M-%S")
    folder.mkdir(parents=True)
    device = "none: a rehearsal on the CPU" if args.rehearse else th.cuda.get_device_name()
    print(f"GPU: {device}\nSaving the outcome and the logs in {folder}")
    sys.exit(0 if check(plan(folder, args.rehearse), folder, device) else "Some steps did not pass. Their logs say why.")


if __name__ == "__main__":
    main()
