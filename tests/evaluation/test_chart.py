import pytest
from matplotlib.figure import Figure

from sb3_visgen.evaluation.chart import Score, draw_bars


def test_each_bar_stands_at_its_split_with_its_interval_or_runs():
    axes = Figure().subplots()
    draw_bars(axes, {"a": {"train": Score(4, (3, 6)), "dark": Score(-1)}, "_b": {"dark": Score(2, runs=[1, 3])}})
    assert [label.get_text() for label in axes.get_yticklabels()] == ["train", "dark"]
    assert [bar.get_width() for bar in axes.patches] == [4, -1, 2]
    assert [bar.get_center()[1] for bar in axes.patches] == pytest.approx([-0.2, 0.8, 1.2])
    assert [list(line.get_xdata()) for line in axes.lines] == [[3, 6], [1, 3]]
    assert [text.get_text().strip() for text in axes.get_legend().get_texts()] == ["a", "_b"]


def test_one_agent_without_a_name_has_no_legend():
    axes = Figure().subplots()
    draw_bars(axes, {"": {"train": Score(1)}})
    assert axes.get_legend() is None
