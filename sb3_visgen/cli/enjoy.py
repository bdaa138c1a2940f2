"""``sb3-visgen enjoy``: rl-zoo's own, where text needs no quotes."""

import rl_zoo3.enjoy

from sb3_visgen.cli.key_values import KeyValues
from sb3_visgen.experiments.training.zoo import run_script
from sb3_visgen.patching import patch


def run(argv: list[str]) -> None:
    with patch(rl_zoo3.enjoy, "StoreDict", KeyValues):
        run_script("enjoy", argv)
