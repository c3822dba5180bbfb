"""Finds the histograms that a card's ``shapes`` lines name."""

from __future__ import annotations

import contextlib
import re
from pathlib import Path

from hepinfer.errors import InputError
from hepinfer.formats.datacard.card import Card, Line
from hepinfer.inputs.histogram import Histogram
from hepinfer.inputs.locations import is_url
from hepinfer.inputs.matching import common_bins, in_bins_of, label_notes, labelled_like
from hepinfer.inputs.rootfile import RootFiles


class Shapes:
    """The histograms of a card, which is ``combined`` if it is one of several."""

    def __init__(self, card: Card, mass: float | None, files: RootFiles, *, combined: bool) -> None:
        self.card = card
        self.mass = mass
        self.files = files
        self._combined = combined
        self._overruling: dict[Line, str] = {}
        self._paths: dict[str, Path] = {}
        self._bins: dict[str, Histogram] = {}
        self._label_notes: dict[str, str] = {}
        self._nominals: dict[tuple[str, str], Histogram] = {}

    @property
    def notes(self) -> tuple[str, ...]:
        """Where the histograms so far were not read as Combine reads this card alone."""
        return (*self.files.notes, *self._label_notes.values(), *self._overruling.values())

    def _line(self, channel: str, process: str) -> Line | None:
        keys = ((channel, process), (channel, "*"), ("*", process), ("*", "*"))
        exact, of_channel, of_process, of_all = map(self.card.shapes.get, keys)
        if self._combined and of_process and of_channel and not exact:
            # combineCards.py writes the process's line out for each channel.
            exact = of_process
            self._overruling[of_process] = (
                f"{of_process.place}: as with combineCards.py, this line gives the shapes of "
                f"{process!r} in {channel!r}. In the card alone, line {of_channel.position} does."
            )
        if line := exact or of_channel or of_process or of_all:
            return None if line.words[3] == "FAKE" else line
        if self.card.shapes:
            raise InputError(
                f"{self.card.path}: no `shapes` line covers {process!r} in {channel!r}. "
                f"Add one; for a counting channel, `shapes * {channel} FAKE`."
            )
        return None

    def histogram(
        self, channel: str, process: str, systematic: str = "", *, optional: bool = False
    ) -> Histogram | None:
        """A template, or its variation such as ``jesUp``; ``None`` if no line names it.

        Labelled bins are in one order for the whole channel.

        Parameters
        ----------
        channel, process
            The column. The process ``data_obs`` is the data.
        systematic
            The variation with its direction; by default the nominal template.
        optional
            Whether a histogram that the file lacks gives ``None`` and no error.
        """
        stored = self._stored(channel, process, systematic, optional=optional)
        if stored is None:
            return None
        if systematic and (nominal := self._stored(channel, process)):
            stored = labelled_like(stored, nominal)
        if not stored.labels and stored.buffer is None and stored.sums.any():
            return stored
        if channel not in self._bins:
            columns = (c for c in self.card.columns if c.channel == channel and c.rate)
            templates = filter(None, (self._stored(channel, c.process) for c in columns))
            self._bins[channel] = common_bins([*templates] or [stored])
        for note in label_notes([stored], self._bins[channel]):
            self._label_notes.setdefault(
                channel, f"Bin {channel!r}: {note} Combine pairs them by position."
            )
        return in_bins_of(stored, self._bins[channel])

    def _stored(
        self, channel: str, process: str, systematic: str = "", *, optional: bool = False
    ) -> Histogram | None:
        if not systematic and (channel, process) in self._nominals:
            return self._nominals[channel, process]
        line = self._line(channel, process)
        if line is None or (systematic and len(line.words) < 6):
            return None
        line.need(5, "shapes PROCESS CHANNEL FILE HISTOGRAM [VARIED_HISTOGRAM]")
        pattern = line.words[5 if systematic else 4]
        if ":" in pattern:
            raise line.error(
                f"{pattern!r} names an object in a RooWorkspace or a data frame, which is not "
                "read. Store the templates as TH1, or describe the shapes in an analysis file."
            )
        if self.mass is None and "$MASS" in pattern + line.words[3]:
            raise line.error("the card uses $MASS. Give it with --mass.")
        keywords = {"$CHANNEL": channel, "$PROCESS": process, "$SYSTEMATIC": systematic}
        keywords["$MASS"] = f"{self.mass or 0:.10g}"
        location = line.words[3]
        for keyword, value in keywords.items():
            location = location.replace(keyword, value)
            pattern = pattern.replace(keyword, value)
        try:
            file = self.files[self._located(location)]
            if re.match(r"theta\d", systematic) and pattern not in file:
                # Combine puts "theta" before a name that begins with a digit. A file may not.
                pattern = pattern.replace(systematic, systematic.removeprefix("theta"))
            if optional and pattern not in file:
                return None
            histogram = file.histogram(pattern, root_errors=True)
        except InputError as error:
            raise line.error(str(error)) from None
        if not systematic:
            self._nominals[channel, process] = histogram
        return histogram

    def _located(self, location: str) -> str | Path:
        """A URL, a file beside the card, or else one in the working directory."""
        if is_url(location):
            return location
        if location not in self._paths:
            self._paths[location] = self.card.path.parent / location
            with contextlib.suppress(OSError):  # such as a name too long for the file system
                if not self._paths[location].exists() and Path(location).is_file():
                    self._paths[location] = Path(location)
        return self._paths[location]
