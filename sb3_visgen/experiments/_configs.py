"""Find the zoo configs that ship with the package."""

from pathlib import Path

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


def algo_of(config: Path) -> str:
    """The algorithm that a file named ``<algo>_<method>.yml`` is for."""
    matches = [algo for algo in ALGOS if f"{config.stem}_".startswith(f"{algo}_")]
    if not matches:
        raise ValueError(
            f"Cannot tell the algorithm from the name {config.name!r}. Name it <algo>_<method>.yml, or pass --algo."
        )
    return max(matches, key=len)
