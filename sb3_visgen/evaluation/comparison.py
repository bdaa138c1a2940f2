"""Several agents on the same episodes, in one table."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

from sb3_visgen.adapters.statistics import Normalization
from sb3_visgen.checks import check_choice
from sb3_visgen.evaluation.display import Displayable
from sb3_visgen.evaluation.evaluate import evaluate_generalization
from sb3_visgen.evaluation.predictors import as_player
from sb3_visgen.evaluation.results import GeneralizationResult, SplitResult, reading
from sb3_visgen.evaluation.sources import Envs
from sb3_visgen.evaluation.statistics import Interval
from sb3_visgen.evaluation.tables import Table, with_interval


class Comparison(Displayable, Mapping[str, GeneralizationResult]):
    """
    Results by agent. It prints as one table, displays in a notebook, and has ``save``.

    Here every share is measured against the first agent's seen return, so that an agent cannot look robust by
    being equally bad everywhere. Each agent's own result still measures against its own.

    :param results: Of the same splits, by the name of the agent
    """

    def __init__(self, results: Mapping[str, GeneralizationResult]) -> None:
        self._results = dict(results)
        if len({frozenset(result) for result in results.values()}) != 1:
            raise ValueError(f"The agents must have the same splits, got { {name: list(r) for name, r in results.items()} }.")

    def __getitem__(self, agent: str) -> GeneralizationResult:
        return self._results[agent]

    def __iter__(self) -> Iterator[str]:
        return iter(self._results)

    def __len__(self) -> int:
        return len(self._results)

    @property
    def _reference(self) -> SplitResult:
        return self._first[self._first.seen]

    def retained(self, agent: str, split: str) -> float | None:
        """An agent's return in a split as a share of the first agent's seen return, or None unless that is positive."""
        return self[agent][split]._share_of(self._reference)

    def retained_interval(self, agent: str, split: str) -> Interval | None:
        """The 95% interval of :meth:`retained`."""
        is_reference = (agent, split) == (next(iter(self)), self._first.seen)
        return None if is_reference else self[agent][split]._share_interval(self._reference)

    @classmethod
    def load(cls, path: str | os.PathLike) -> "Comparison":
        """Read what :meth:`save` wrote as JSON."""
        with reading(path) as content:
            return cls({name: GeneralizationResult._from_content(saved) for name, saved in content["agents"].items()})

    def _by_agent(self) -> Mapping[str, GeneralizationResult]:
        return self._results

    def _content(self) -> dict[str, Any]:
        return {"agents": {name: result._content() for name, result in self.items()}}

    def _cells(self, agent: str, name: str) -> dict[str, str]:
        split = self[agent][name]
        return {
            "return": with_interval(split.mean, split.interval) + self[agent]._remark(name),
            "success": with_interval(split.success_rate, split.success_interval, percent=True),
            "kept": with_interval(self.retained(agent, name), self.retained_interval(agent, name), percent=True),
        }

    @property
    def _basis(self) -> str:
        return f'Each share kept is relative to the return of "{next(iter(self))}" in "{self._first.seen}".'

    def _table(self) -> Table:
        header = ["split", *(f"{agent}: {measure}" for agent in self for measure in ("return", "success", "kept"))]
        rows = [[str(name), *(cell for agent in self for cell in self._cells(agent, name).values())] for name in self._first]
        return Table(header, rows, self._basis if self._reference.mean > 0 else "").without_empty_columns()

    def _page_tables(self) -> list[Table]:
        """One for each measure that has values. Side by side, five agents would be wider than a screen."""
        cells = {name: [self._cells(agent, name) for agent in self] for name in self._first}
        tables = []
        for measure, title in {"return": "Return", "success": "Success", "kept": self._basis}.items():
            rows = [[str(name), *(of_agent[measure] for of_agent in row)] for name, row in cells.items()]
            tables.append(Table(["split", *map(str, self)], rows, title).without_empty_columns())
        return [table for table in tables if len(table.header) > 1]

    def _summary(self) -> Iterator[list[object]]:
        for index, (agent, result) in enumerate(self.items()):
            header, *rows = result._summary(self._reference)
            if index == 0:
                yield ["agent", *header]
            yield from ([agent, *row] for row in rows)


def compare(
    models: Mapping[str, Any],
    envs: Envs,
    n_eval_episodes: int = 30,
    *,
    vec_normalize: Normalization | Mapping[str, Normalization] = None,
    **kwargs: Any,
) -> Comparison:
    """
    Play several agents on the same episodes, such as one before and after ``robustify``.

    :param models: Any agents that ``evaluate_generalization`` takes, by name. The others are measured against the first.
    :param envs: As in ``evaluate_generalization``
    :param n_eval_episodes: Episodes per agent and split
    :param vec_normalize: As in ``evaluate_generalization``: one for all agents, or a dict by their names
    :param kwargs: Further arguments of ``evaluate_generalization``
    :return: The result of each agent, which print as one table
    """
    if not isinstance(models, Mapping) or not models:
        raise ValueError(f"`models` must be a dict of names and agents, such as {{'before': a, 'after': b}}, got {models!r}.")
    players = {name: as_player(model) for name, model in models.items()}
    statistics = vec_normalize if isinstance(vec_normalize, Mapping) else dict.fromkeys(models, vec_normalize)
    for name in statistics:
        check_choice("agent in `vec_normalize`", name, models)
    results = {}
    for name, player in players.items():
        results[name] = evaluate_generalization(player, envs, n_eval_episodes, vec_normalize=statistics.get(name), **kwargs)
    return Comparison(results)
