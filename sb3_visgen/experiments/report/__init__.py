"""One offline HTML page over a folder of runs."""

from sb3_visgen.experiments.report.page import write_report

__all__ = ["write_report"]
