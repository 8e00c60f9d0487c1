"""The end of a trace's output: a row for each line of the program, and what would help."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from autotune.bench.advice import NOT_TIMED, Advice, Adviser
from autotune.bench.savings import LEAST_SAVING_S, MAX_TIMED
from autotune.cli.printing import complain, print_grid
from autotune.report.document import TextTable, counted
from autotune.runtime.traced import Place, Traced

_MOST_TIPS = 3  # of one kind
_COLUMNS = ("op", "line", "shapes", "calls", "seconds", "share of the run", "expected saving")


def _short(site: str) -> str:
    """A library's file is named from its package on."""
    within = site.rpartition(f"-packages{os.sep}")[2]
    return within.removeprefix(f"{Path.cwd()}{os.sep}")


@dataclass(frozen=True)
class Summary:
    places: Sequence[Place]  # the longest first
    checks: Sequence[Traced]  # for errors, on devices that have a table
    wall_s: float
    estimated_for: str | None = None  # the name of a card

    def _amount(self, seconds: float) -> str:
        return (
            f"about {seconds:.3f} s"
            if self.estimated_for
            else f"{seconds:.3f} s ({seconds / self.wall_s:.1%})"
        )

    def _row(self, place: Place, advice: Advice) -> Sequence[object]:
        line, others = place.longest.line, len(place.kinds) - 1
        shapes = f"{line.dtype} {place.longest.shapes}" + f" and {others} more" * bool(others)
        saving = advice.why_none or self._amount(advice.saved_s) + " with --signs any" * line.shows_signs
        share = f"{place.seconds / self.wall_s:.1%}"
        return line.op, _short(line.site), shapes, place.calls, f"{place.seconds:.3f}", share, saving

    def _tips(self, advised: Sequence[tuple[Place, Advice]]) -> Iterator[str]:
        if by_signs := sum(advice.saved_s for place, advice in advised if place.longest.line.shows_signs):
            yield (
                f"--signs any would save {self._amount(by_signs)} more. Eigenvectors and singular vectors "
                "may then change sign, and a general matrix's eigenvalues their order."
            )
        if (waited_s := sum(each.seconds for each in self.checks)) >= LEAST_SAVING_S:
            most = _short(max(self.checks, key=lambda each: each.seconds).line.site)
            yield (
                f"--errors deferred would skip {sum(each.calls for each in self.checks)} waits for errors, "
                f"which took {self._amount(waited_s)}, the longest at {most}. An error is then raised by a "
                "later call, so an `except LinAlgError` around the call no longer fires."
            )
        loops = [(place.longest, advice.stacking) for place, advice in advised if advice.stacking]
        for each, stacking in sorted(loops, key=lambda pair: -pair[1].saved_s)[:_MOST_TIPS]:
            yield (
                f"{_short(each.line.site)}: {stacking.count} calls of {each.line.op} on {each.shapes} take "
                f"{stacking.loop_s * 1e3:.3g} ms in a loop, and {stacking.stacked_s * 1e3:.3g} ms as one "
                f"batch{' with --signs any' * each.line.shows_signs}. If they do not depend on each other, "
                f"stacking them would save {self._amount(stacking.saved_s)} more."
            )

    def print(self, adviser: Adviser) -> None:
        shown, rest = self.places[:MAX_TIMED], self.places[MAX_TIMED:]
        advised = [(place, adviser.about(place)) for place in shown]
        rows = [self._row(*pair) for pair in advised]
        if rest:
            calls, seconds = sum(each.calls for each in rest), sum(each.seconds for each in rest)
            share = f"{seconds / self.wall_s:.1%}"
            rows.append(("", f"{len(rest)} more lines", "", calls, f"{seconds:.3f}", share, NOT_TIMED))
        print_grid(TextTable(_COLUMNS, rows), stderr=True)
        total_s = sum(place.seconds for place in self.places)
        share = f"{total_s / self.wall_s:.1%}"
        text = f"torch.linalg took {total_s:.2f} s of the run's {self.wall_s:.2f} s ({share})."
        unknown = [*(place for place, advice in advised if advice.is_unknown), *rest]
        if saved_s := sum(advice.saved_s for place, advice in advised if not place.longest.line.shows_signs):
            text += f" `autotune run` is expected to save {self._amount(saved_s)}."
            if unknown:
                unknown_s = sum(place.seconds for place in unknown)
                lines = counted(len(unknown), "line")
                text += f" That leaves out {lines} with no figure, which took {unknown_s:.2f} s."
        elif not unknown:
            text += " Without flags, `autotune run` is expected to save nothing."
        complain(text)
        for tip in self._tips(advised):
            complain(tip)
        if self.estimated_for:
            complain(
                f"These savings are estimates for an {self.estimated_for.upper()}, from the nearest shapes "
                "in its recordings. The seconds and shares are this machine's."
            )
