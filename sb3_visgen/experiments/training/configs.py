"""Find and read zoo configs, the user's or those that ship with the package."""

import difflib
import re
from pathlib import Path
from typing import Any

import gymnasium as gym
import yaml

from sb3_visgen.experiments.training.zoo import ALGOS

_PACKAGE = Path(__file__).parents[2]
# Inside the package in a wheel, and beside it in a checkout.
CONFIG_FOLDER = _PACKAGE / "zoo_configs" if (_PACKAGE / "zoo_configs").is_dir() else _PACKAGE.parent / "zoo_configs"


class _NoRepeatsLoader(yaml.SafeLoader):
    """PyYAML would keep the last of two equal keys without a word."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        names = [key.value for key, _ in node.value]
        for index, (key, _) in enumerate(node.value):
            if key.value != "<<" and key.value in names[:index]:
                raise yaml.YAMLError(f"`{key.value}` is set again on line {key.start_mark.line + 1}.")
        return node


def shipped_configs() -> dict[str, Path]:
    return {path.relative_to(CONFIG_FOLDER).with_suffix("").as_posix(): path for path in sorted(CONFIG_FOLDER.rglob("*.yml"))}


def find_config(name: str) -> Path:
    """The user's file if there is one, else the shipped ``ppo_cnsn``, ``ppo_cnsn.yml`` or ``zoo_configs/ppo_cnsn.yml``."""
    path, shipped = Path(name), shipped_configs()
    if path.is_file():
        return path
    if (key := path.as_posix().removeprefix("zoo_configs/").removesuffix(".yml")) in shipped:
        return shipped[key]
    raise FileNotFoundError(f"No config {name!r}. Give a file, or one of: {', '.join(shipped)}.")


def read_entries(config: Path) -> dict[str, dict[str, Any]]:
    """A config's hyperparameters by env id."""
    if config.suffix == ".py":
        variables: dict[str, Any] = {}
        exec(config.read_bytes(), variables)  # As the zoo does
        entries = variables.get("hyperparams")
    elif config.suffix in (".yml", ".yaml"):
        try:
            entries = yaml.load(config.read_bytes(), _NoRepeatsLoader)
        except yaml.YAMLError as error:
            hint = ""
            if "\xa0".encode() in config.read_bytes():
                hint = "\nIt has no-break spaces, which YAML does not take for spaces."
            raise ValueError(f"Cannot read {config} as UTF-8 YAML: {error}{hint}") from error
    else:
        raise ValueError(f"The zoo reads configs that end in .yml, .yaml or .py, not {config}.")
    if not isinstance(entries, dict) or not all(isinstance(entry, dict) for entry in entries.values()):
        raise ValueError(f"{config} must map env ids, or `default`, to indented hyperparameters.")
    return entries


def _bare_name(env_id: str) -> str:
    return re.sub(r"^visgen\W|.*/|-v\d+$|[\W_]", "", env_id.lower())


def find_entry(config: Path, env_id: str, fallback: str = "default") -> tuple[str, dict[str, Any] | None]:
    """The key and the entry for an env, whose id may be miscased there, or else for ``fallback``, which may be missing."""
    entries = read_entries(config)
    unknown = [key for key in entries if isinstance(key, str) and key not in gym.registry]

    def find(name: str) -> str | None:
        return name if name in entries else next((key for key in unknown if key.strip().lower() == name.lower()), None)

    key = find(env_id)
    if key is None and env_id in gym.registry:
        slips = [key for key in unknown if _bare_name(key) == _bare_name(env_id)]
        slips += difflib.get_close_matches(env_id, unknown, cutoff=0.9)
        if slips:
            raise ValueError(
                f"{config} has no entry for {env_id}, but one for the unknown {slips[0]}. Correct that id, or if it is "
                f"another env's, give {env_id} an entry of its own."
            )
    key = key or find(fallback) or fallback
    return key, entries.get(key)


def read_entry(config: Path, env_id: str) -> dict[str, Any] | None:
    return find_entry(config, env_id)[1]


def algo_of(config: Path) -> str:
    """The algorithm that a file named ``<algo>_<method>.yml`` is for."""
    matches = [algo for algo in ALGOS if f"{config.stem}_".startswith(f"{algo}_")]
    if not matches:
        raise ValueError(
            f"Cannot tell the algorithm from the name {config.name!r}. Name it <algo>_<method>.yml, or pass --algo."
        )
    return max(matches, key=len)
