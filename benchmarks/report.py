"""Remake the docs' tables and pictures from results/: `python -m benchmarks.report`."""

from benchmarks import score_report, speed_report

if __name__ == "__main__":
    speed_report.update()
    score_report.update()
