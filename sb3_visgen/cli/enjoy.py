"""``sb3-visgen enjoy``: rl-zoo's own."""

from sb3_visgen.experiments.training.zoo import run_script


def run(argv: list[str]) -> None:
    run_script("enjoy", argv)
