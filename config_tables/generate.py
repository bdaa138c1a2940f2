"""Write zoo_configs/ from the table of protocols and the table of methods."""

import argparse
import fnmatch
import sys
from pathlib import Path
from typing import Any

import yaml

from sb3_visgen.envs.registry import BENCHMARKS
from sb3_visgen.policies import without_decimal_points

Row = dict[str, Any]
HERE = Path(__file__).parent
ALGORITHMS, METHODS = (yaml.safe_load((HERE / name).read_bytes()) for name in ("protocols.yml", "methods.yml"))


def merge(entry: Row, change: Row) -> Row:
    """A change replaces whole values, but only the named arguments of a callback."""
    callbacks = dict(entry.get("callbacks", {}))
    for name, arguments in change.get("callbacks", {}).items():
        callbacks[name] = callbacks.get(name, {}) | arguments
    merged = {key: entry.get(key, {}) | change.get(key, {}) for key in ("extractor", "settings")}
    return merged | {"callbacks": callbacks, "tags": entry.get("tags", []) + change.get("tags", [])}


def baseline(protocols: Row, name: str) -> Row:
    protocol = protocols[name]
    return merge(baseline(protocols, protocol["extends"]) if "extends" in protocol else {}, protocol)


def with_method(entry: Row, name: str, places: list[str]) -> Row:
    method = METHODS[name]
    for other in method.get("combines", []):
        entry = with_method(entry, other, places)
    for change in [method, *(change for place, change in method.get("where", {}).items() if place in places)]:
        entry = merge(entry, change)
    return entry


def literal(value: Any) -> str:
    """A Python literal with no space after a colon, which YAML would misread."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{key!r}:{literal(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return repr(tuple(value)).replace(" ", "")
    return repr(value).replace("e-0", "e-")


def hyperparameters(entry: Row, policy: str | None) -> Row:
    settings, extractor = dict(entry["settings"]), entry["extractor"]
    if policy:
        arguments = ", ".join(f"{key}={literal(value)}" for key, value in extractor.items())
        name = f"{policy}({arguments})" if arguments else policy
        settings = {"policy": f"sb3_visgen.policies.{without_decimal_points(name)}", **settings}
    elif extractor:
        settings["policy_kwargs"] = settings.get("policy_kwargs", {}) | {"features_extractor_kwargs": extractor}
    callbacks = [{f"sb3_visgen.{name}": args} if args else f"sb3_visgen.{name}" for name, args in entry["callbacks"].items()]
    return settings | ({"callback": settings.get("callback", []) + callbacks} if callbacks else {})


def setting_line(key: str, value: Any) -> str:
    if type(value) is int and value >= 10_000:
        return f"  {key}: {value:_}"
    if isinstance(value, str):
        return "  " + yaml.safe_dump({key: value}, width=1000).strip()
    return f"  {key}: {yaml.safe_dump([value], default_flow_style=True, sort_keys=False, width=1000).strip()[1:-1]}"


def config(algorithm: str, method: str) -> str:
    row, entries = ALGORITHMS[algorithm], {}
    lines = [f"# {row['title']} with {METHODS[method]['title']}.", "# Generated from config_tables/ by `make configs`."]
    for name, protocol in row["protocols"].items():
        entry = baseline(row["protocols"], name)
        entries[name] = hyperparameters(with_method(entry, method, [algorithm, name, *entry["tags"]]), row.get("policy"))
        first, *others = (env for pattern in protocol["envs"] for env in fnmatch.filter(["default", *BENCHMARKS], pattern))
        lines += ["", *([f"# {protocol['note']}"] if "note" in protocol else []), f"{first}: &{name}"]
        inherited = entries.get(protocol.get("extends"), {})
        if inherited.keys() - entries[name].keys():  # YAML cannot take an inherited setting away.
            inherited = {}
        lines += [f"  <<: *{protocol['extends']}"] if inherited else []
        lines += [setting_line(*item) for item in entries[name].items() if item not in inherited.items()]
        lines += [f"{env}: *{name}" for env in others]
    return "\n".join(lines) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if a file is out of date")
    parser.add_argument("--folder", type=Path, default=HERE.parent / "zoo_configs")
    args = parser.parse_args()
    wanted = {
        args.folder / f"{algorithm}_{method}.yml": config(algorithm, method)
        for method, row in METHODS.items()
        for algorithm in row["algorithms"]
    }
    present = {path: path.read_text(encoding="utf-8") for path in args.folder.rglob("*.yml")}
    stale = sorted(path for path in wanted | present if wanted.get(path) != present.get(path))
    if args.check and stale:
        sys.exit(f"Run `make configs`, or add a row to config_tables/, for: {', '.join(path.name for path in stale)}")
    for path in stale:
        if path in wanted:
            path.write_text(wanted[path], encoding="utf-8")
        else:
            print(f"No row of the tables gives {path}.")


if __name__ == "__main__":
    main()
