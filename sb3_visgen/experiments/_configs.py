"""Find and read zoo configs, the user's or those that ship with the package."""

from pathlib import Path
from typing import Any

import yaml

from sb3_visgen.experiments._zoo import ALGOS

_PACKAGE = Path(__file__).parents[1]
# Inside the package in a wheel, and beside it in a checkout.
CONFIG_FOLDER = _PACKAGE / "zoo_configs" if (_PACKAGE / "zoo_configs").is_dir() else _PACKAGE.parent / "zoo_configs"


def shipped_configs() -> dict[str, Path]:
    return {path.stem: path for path in sorted(CONFIG_FOLDER.glob("*.yml"))}


def find_config(name: str) -> Path:
    """The user's file if there is one, else the shipped ``ppo_cnsn``, ``ppo_cnsn.yml`` or ``zoo_configs/ppo_cnsn.yml``."""
    path, shipped = Path(name), shipped_configs()
    if path.is_file():
        return path
    if path.stem in shipped and path.parent.as_posix() in (".", "zoo_configs"):
        return shipped[path.stem]
    raise FileNotFoundError(f"No config {name!r}. Give a file, or one of: {', '.join(shipped)}.")


def read_entry(config: Path, env_id: str) -> dict[str, Any] | None:
    """The entry that the zoo will use for an env, or None if the config is Python, or leaves that to the zoo (Atari)."""
    if config.suffix == ".py":
        return None
    if config.suffix not in (".yml", ".yaml"):
        raise ValueError(f"The zoo reads configs that end in .yml, .yaml or .py, not {config}.")
    try:
        entries = yaml.safe_load(config.read_text(encoding="utf-8"))
    except (yaml.YAMLError, UnicodeError) as error:
        raise ValueError(f"Cannot read {config} as UTF-8 YAML: {error}") from error
    if not isinstance(entries, dict) or not all(isinstance(entry, dict) for entry in entries.values()):
        raise ValueError(f"{config} must map env ids, or `default`, to indented hyperparameters.")
    entry = entries.get(env_id, entries.get("default"))
    if entry is not None and "." in str(entry.get("policy")).partition("(")[2]:
        raise ValueError(
            f"The zoo splits a policy's name at its last dot, so write 0.5 as 5e-1 in {config}: {entry['policy']}"
        )
    return entry


def algo_of(config: Path) -> str:
    """The algorithm that a file named ``<algo>_<method>.yml`` is for."""
    matches = [algo for algo in ALGOS if f"{config.stem}_".startswith(f"{algo}_")]
    if not matches:
        raise ValueError(
            f"Cannot tell the algorithm from the name {config.name!r}. Name it <algo>_<method>.yml, or pass --algo."
        )
    return max(matches, key=len)
