"""From HistFactory XML and its histograms to a specification, with ROOT's parameter names."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from pathlib import Path

import numpy as np

from hepinfer.errors import InputError, nearest
from hepinfer.formats.checks import check_formulas, weighted_data_notes
from hepinfer.formats.histfactory.document import XmlNode, parse
from hepinfer.formats.histfactory.parameters import MeasurementParameters
from hepinfer.formats.selection import ChannelChoice
from hepinfer.inputs.histogram import Histogram
from hepinfer.inputs.locations import is_url
from hepinfer.inputs.matching import common_bins, in_bins_of, label_notes, labelled_like
from hepinfer.inputs.rootfile import RootFiles
from hepinfer.model.parameters import MC_STATISTICS
from hepinfer.model.specification import (
    BinFactors,
    Channel,
    Factor,
    Normalisation,
    Sample,
    Specification,
    Variation,
)
from hepinfer.model.specification.templates import Modifier
from hepinfer.model.transforms import pruned
from hepinfer.numerics.arrays import Array

_Source = tuple[str, str, str]  # file, directory and histogram
_CONSTRAINTS = {
    "Gaussian": "Gaussian",
    "Gauss": "Gaussian",
    "Poisson": "Poisson",
    "Pois": "Poisson",
}
_DEFAULT_THRESHOLD = 0.05  # ROOT's, on the relative MC error of a bin


def read(path: Path, measurement: str | None, selection: ChannelChoice) -> Specification:
    """The model of one measurement of a top-level XML file; by default its first.

    Parameters
    ----------
    path
        The file that lists the channels.
    measurement
        The name of a ``Measurement``.
    selection
        The channels to mask or blind, whose data is not opened.
    """
    top = parse(path, "Combination")
    measurements = {node.text("Name"): node for node in top.children("Measurement")}
    if not measurements:
        raise top.error("it has no <Measurement>. Add one, with its POI and Lumi.")
    name = measurement or next(iter(measurements), "")
    if name not in measurements:
        raise top.error(f"no measurement {name!r}. {nearest(name, measurements)}")
    listed = [" ".join(node.words) for node in top.children("Input")]
    base = _base_directory(top, path, listed)
    parameters = MeasurementParameters(measurements[name], top.children("Function"))
    with RootFiles() as files:
        builder = _ChannelBuilder(parameters, base, files)
        nodes = [parse(base / file, "Channel") for file in listed]
        channels = tuple(builder.channel(n, selection.hides(n.text("Name"))) for n in nodes)
        inputs = (str(path), *(str(base / file) for file in listed), *files.locations)
    parameters.apply_settings()
    check_formulas(parameters.formulas, path)
    notes = [*parameters.notes, *builder.notes, *files.notes]
    if builder.not_by_theory and not parameters.declared["Lumi"].fixed:
        notes.append(
            f'NormalizeByTheory="False" frees samples such as {builder.not_by_theory[0]!r} from '
            "the luminosity's uncertainty, which recent versions of ROOT apply regardless."
        )
    if measurement is None and len(measurements) > 1:
        notes.append(f"Used measurement {name!r}, the first of {list(measurements)}.")
    pois = tuple(poi for node in measurements[name].children("POI") for poi in node.names)
    spec = Specification(
        tuple(parameters.declared.values()),
        channels,
        pois=pois,
        formulas=parameters.formulas,
        inputs=inputs,
        notes=tuple(dict.fromkeys(notes)),
    )
    # A function that no sample uses brings parameters that could not be fitted.
    return pruned(spec, ("Lumi", *pois))


def _base_directory(top: XmlNode, path: Path, listed: list[str]) -> Path:
    """ROOT reads paths from where it is run, which is at or above the top file."""
    for base in (*path.absolute().parents, Path.cwd()):
        with contextlib.suppress(OSError):  # such as a name too long for the file system
            if all((base / file).is_file() for file in listed):
                return base
    raise top.error(
        f"its inputs, such as {listed[0]!r}, are not all in a folder above it. Correct them."
    )


class _ChannelBuilder:
    def __init__(self, parameters: MeasurementParameters, base: Path, files: RootFiles) -> None:
        self.parameters = parameters
        self.base = base
        self.files = files
        self.notes: list[str] = []
        self.not_by_theory: list[str] = []
        self._shape_errors: dict[str, Array] = {}
        self._as_stored: Histogram  # the present sample, before its bins were matched by label

    def channel(self, node: XmlNode, blind: bool) -> Channel:
        name = node.text("Name")
        source = _source(node, ("", "", ""))
        samples: list[Sample] = []
        children = list(node.children("Sample"))
        stored = [self._histogram(child, _source(child, source)) for child in children]
        if not stored:
            raise node.error("it has no samples. Add them.")
        bins = common_bins(stored)
        nominals = [self._matched(name, histogram, bins) for histogram in stored]
        mc_errors: dict[int, Array] = {}
        for child, nominal, as_stored in zip(children, nominals, stored, strict=True):
            own_source = _source(child, source)
            self._as_stored = as_stored
            nominals[0].check_bins(nominal)
            if (errors := self._mc_errors(child, own_source, nominal)) is not None:
                mc_errors[len(samples)] = errors
            samples.append(self._sample(child, own_source, nominal, name))
        if mc_errors:
            gammas = self._mc_factors(node, [nominals[i] for i in mc_errors], [*mc_errors.values()])
            for i in mc_errors:
                samples[i] = replace(samples[i], modifiers=(*samples[i].modifiers, gammas))
        main = [data for data in node.children("Data") if not data.text("Name", "")]
        if blind or not main or not _source(main[0], source)[2]:
            empty = nominals[0].scaled(0.0)
            return Channel(name, empty.values, tuple(samples), empty.edges, blinded=True)
        data = self._matched(name, self._histogram(main[0], _source(main[0], source)), bins)
        data.check_bins(nominals[0])
        self.notes += weighted_data_notes(data)
        return Channel(name, data.values, tuple(samples), data.edges, data.label)

    def _matched(self, channel: str, histogram: Histogram, bins: Histogram) -> Histogram:
        for note in label_notes([histogram], bins):
            self.notes.append(f"Channel {channel!r}: {note} HistFactory pairs them by position.")
        return in_bins_of(histogram, bins)

    def _mc_errors(self, sample: XmlNode, source: _Source, nominal: Histogram) -> Array | None:
        """A sample's absolute MC errors, if they count."""
        node = sample.child("StatError")
        if node is None or not node.flag("Activate", "False"):
            return None
        if node.text("HistoName", ""):
            return nominal.values * self._beside(nominal, node, _source(node, source))
        self.notes += nominal.notes
        return np.sqrt(nominal.variances)

    def _mc_factors(
        self, node: XmlNode, nominals: list[Histogram], errors: list[Array]
    ) -> BinFactors:
        """The factors that a channel's samples share for their MC errors."""
        total = np.sum([nominal.values for nominal in nominals], axis=0)
        error = np.sqrt(np.sum(np.square(errors), axis=0))
        relative = np.divide(error, total, out=np.zeros_like(total), where=total > 0)
        kind = "Poisson"
        threshold = _DEFAULT_THRESHOLD
        if config := node.child("StatErrorConfig"):
            kind = _constraint_type(config, kind)
            threshold = config.number("RelErrorThreshold", repr(threshold))
        channel = node.text("Name")
        names = _bin_names(f"stat_{channel}", nominals[0])
        relative[relative < threshold] = 0
        return self.parameters.gammas(names, relative, kind, channel, MC_STATISTICS)

    def _sample(self, node: XmlNode, source: _Source, nominal: Histogram, channel: str) -> Sample:
        # A sample that is not normalised by theory is still scaled by the nominal luminosity.
        by_theory = node.flag("NormalizeByTheory", "True")
        scale = 1.0 if by_theory else self.parameters.lumi
        modifiers: list[Modifier] = []
        if by_theory:
            modifiers.append(Factor("Lumi"))
        else:
            self.not_by_theory.append(node.text("Name"))
        modifiers += [self.parameters.norm_factor(child) for child in node.children("NormFactor")]
        modifiers += self._normalisations(node)
        for child in node.children("HistoSys"):
            up = scale * self._beside(nominal, child, _varied(child, "High", source))
            down = scale * self._beside(nominal, child, _varied(child, "Low", source))
            modifiers.append(Variation(self.parameters.shape(child.text("Name")), up, down))
        no_histogram = (source[0], source[1], "")
        per_bin = [
            self._shape_systematic(child, _source(child, no_histogram), nominal, channel)
            for child in node.children("ShapeSys")
        ]
        per_bin += [
            self._shape_factor(child, _source(child, no_histogram), nominal)
            for child in node.children("ShapeFactor")
        ]
        modifiers += dict.fromkeys(per_bin)  # ROOT applies a repeated one once
        # ROOT keeps a morphed template from going negative.
        floor = 0.0 if node.children("HistoSys") else None
        return Sample(node.text("Name"), scale * nominal.values, tuple(modifiers), floor=floor)

    def _normalisations(self, sample: XmlNode) -> list[Normalisation]:
        found: dict[str, Normalisation] = {}
        for node in sample.children("OverallSys"):
            name = self.parameters.overall(node.text("Name"))
            if name in found:
                raise node.error("the sample has it twice. Keep one.")
            if name is not None:
                found[name] = Normalisation(name, node.number("High"), node.number("Low"))
        return list(found.values())

    def _shape_systematic(
        self, node: XmlNode, source: _Source, nominal: Histogram, channel: str
    ) -> BinFactors:
        name = node.text("Name")
        relative = self._beside(nominal, node, source)
        if not np.array_equal(self._shape_errors.setdefault(name, relative), relative):
            self.notes.append(
                f"Several ShapeSys named {name!r} have different errors. As in ROOT, they share "
                "their parameters, with the first constraint. Rename one to keep them apart."
            )
        kind = _constraint_type(node, "Gaussian")
        return self.parameters.gammas(_bin_names(name, nominal), relative, kind, channel)

    def _shape_factor(self, node: XmlNode, source: _Source, nominal: Histogram) -> BinFactors:
        starts = np.ones_like(nominal.values)
        if node.text("HistoName", ""):
            starts = self._beside(nominal, node, source)
        names = _bin_names(node.text("Name"), nominal)
        return self.parameters.shape_factor(names, starts, fixed=node.flag("Const", "False"))

    def _beside(self, nominal: Histogram, node: XmlNode, source: _Source) -> Array:
        """The contents of a histogram that has the bins of ``nominal``."""
        labelled = labelled_like(self._histogram(node, source), self._as_stored)
        histogram = in_bins_of(labelled, nominal)
        nominal.check_bins(histogram)
        return histogram.values

    def _histogram(self, node: XmlNode, source: _Source) -> Histogram:
        file, directory, name = source
        if not file or not name:
            raise node.error("no histogram is named. Give InputFile and HistoName.")
        try:
            opened = self.files[file if is_url(file) else self.base / file]
            return opened.histogram(f"{directory.strip('/')}/{name}".lstrip("/"), root_errors=True)
        except InputError as error:
            raise node.error(str(error)) from None


def _constraint_type(node: XmlNode, default: str) -> str:
    return _CONSTRAINTS[node.choice("ConstraintType", tuple(_CONSTRAINTS), default)]


def _bin_names(name: str, histogram: Histogram) -> list[str]:
    return ["_".join(map(str, (f"gamma_{name}_bin", *at))) for at in np.ndindex(histogram.shape)]


def _source(node: XmlNode, inherited: _Source) -> _Source:
    file, directory, name = inherited
    return (
        node.text("InputFile", file),
        node.element.get("HistoPath", directory),
        node.text("HistoName", name),
    )


def _varied(node: XmlNode, side: str, inherited: _Source) -> _Source:
    file = node.text(f"HistoFile{side}", node.text("InputFile", inherited[0]))
    return file, node.element.get(f"HistoPath{side}", inherited[1]), node.text(f"HistoName{side}")
