"""The elements of HistFactory XML files, checked against the names that the schema allows."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from hepinfer.errors import InputError, nearest
from hepinfer.files import read_text
from hepinfer.formats import checks

_SOURCE = "InputFile HistoPath HistoName"
_VARIED = " ".join(
    f"Histo{part}{side}" for part in ("File", "Path", "Name") for side in ("High", "Low")
)
# Each tag's attributes, and its children.
_SCHEMA = {
    "Combination": ("OutputFilePrefix Mode", "Function Input Measurement"),
    "Function": ("Name Expression Dependents", ""),
    "Input": ("", ""),
    "Measurement": (
        "Name Lumi LumiRelErr BinLow BinHigh Mode ExportOnly",
        "POI ParamSetting ConstraintTerm Asimov",
    ),
    "POI": ("", ""),
    "ParamSetting": ("Val Const", ""),
    "ConstraintTerm": ("Type RelativeUncertainty", ""),
    "Channel": (f"Name {_SOURCE}", "Data StatErrorConfig Sample"),
    "Data": (f"Name {_SOURCE}", ""),
    "StatErrorConfig": ("RelErrorThreshold ConstraintType", ""),
    "Sample": (
        f"Name NormalizeByTheory {_SOURCE}",
        "StatError HistoSys OverallSys ShapeSys NormFactor ShapeFactor",
    ),
    "StatError": (f"Activate {_SOURCE}", ""),
    "HistoSys": (f"Name InputFile {_VARIED}", ""),
    "OverallSys": ("Name High Low", ""),
    "ShapeSys": (f"Name ConstraintType {_SOURCE}", ""),
    "NormFactor": ("Name Val High Low Const", ""),
    "ShapeFactor": (f"Name Const {_SOURCE}", ""),
}
_MAX_XML_BYTES = 16 * 2**20  # the parsed tree takes many times the length of its text


@dataclass(frozen=True)
class XmlNode:
    """An element, and where it stands."""

    element: Element
    place: str

    def error(self, message: str) -> InputError:
        """An error about this element.

        Parameters
        ----------
        message
            The cause and the remedy, to follow the element's place.
        """
        return InputError(f"{self.place}: {message}")

    @property
    def words(self) -> list[str]:
        """The element's text, split."""
        return (self.element.text or "").split()

    @property
    def names(self) -> list[str]:
        """The parameters that the element's text lists, apart by spaces or backslashes."""
        return (self.element.text or "").replace("\\", " ").split()

    def child(self, tag: str) -> XmlNode | None:
        """The child with this tag. Of several, ROOT heeds the last.

        Parameters
        ----------
        tag
            The name of an element, such as ``Sample``.
        """
        return next(reversed(self.children(tag)), None)

    def children(self, tag: str) -> list[XmlNode]:
        """The children with this tag.

        Parameters
        ----------
        tag
            The name of an element, such as ``Sample``.
        """
        return [_checked(child, self.place) for child in self.element if child.tag == tag]

    def text(self, name: str, default: str | None = None) -> str:
        """An attribute, which is required unless it has a default.

        Parameters
        ----------
        name
            The attribute's name.
        default
            Its text if it is absent or empty.
        """
        value = self.element.get(name) or default
        if value is None:
            raise self.error(f"{name} is missing. Add it.")
        return value

    def number(self, name: str, default: str | None = None) -> float:
        """A numerical attribute.

        Parameters
        ----------
        name
            The attribute's name.
        default
            Its text if it is absent or empty.
        """
        return checks.number(self.text(name, default), f"{self.place}: {name}")

    def choice(self, name: str, choices: tuple[str, ...], default: str | None = None) -> str:
        """An attribute that is one of ``choices``, in any case.

        Parameters
        ----------
        name
            The attribute's name.
        choices
            The valid values, spelt as they are returned.
        default
            Its text if it is absent or empty.
        """
        value = self.text(name, default)
        for choice in choices:
            if choice.lower() == value.strip().lower():
                return choice
        raise self.error(f"{name} cannot be {value!r}. {nearest(value, choices)}")

    def flag(self, name: str, default: str | None = None) -> bool:
        """An attribute that is True or False.

        Parameters
        ----------
        name
            The attribute's name.
        default
            Its text if it is absent or empty.
        """
        return self.choice(name, ("True", "False"), default) == "True"


def parse(path: Path, tag: str) -> XmlNode:
    """The top element of a file, which must be ``tag``.

    Parameters
    ----------
    path
        The XML file.
    tag
        ``Combination`` or ``Channel``.
    """
    try:
        root = ElementTree.fromstring(read_text(path, _MAX_XML_BYTES))
    except ParseError as error:
        raise InputError(f"{path}: not valid XML ({error}). Correct the file.") from None
    except DefusedXmlException:
        raise InputError(f"{path}: XML entities are not read. Write their text out.") from None
    if root.tag != tag:
        remedy = (
            "Give the top file, which lists the channels."
            if tag == "Combination"
            else "Check <Input>."
        )
        raise InputError(f"{path}: holds a <{root.tag}>, not a <{tag}>. {remedy}")
    return _checked(root, str(path))


def _checked(element: Element, parent: str) -> XmlNode:
    name = element.get("Name")
    node = XmlNode(element, f"{parent}, <{element.tag}{f' {name}' if name else ''}>")
    attributes, children = (names.split() for names in _SCHEMA[element.tag])
    for kind, found, known in (
        ("attribute", list(element.attrib), attributes),
        ("element", [child.tag for child in element], children),
    ):
        for item in found:
            if item not in known:
                raise node.error(f"the {kind} {item!r} is not supported. {nearest(item, known)}")
    return node
