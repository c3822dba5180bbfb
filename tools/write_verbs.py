"""Writes the modules of ``hepinfer.api.verbs`` from the options that the built-in backends declare.

Run ``python tools/write_verbs.py`` after changing a question, a method or an option. A test fails
until that is done.

Editors and type checkers read only source, so the options must stand in each signature. A shared
``**options: Unpack[...]`` would be shorter, but ``help()`` shows nothing of it.
"""

from __future__ import annotations

import ast
import re
import textwrap
import types
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin

from pydantic.fields import FieldInfo

from hepinfer.formats.options import DataOptions, ModelOptions
from hepinfer.plugin import Backend, Options, backends
from hepinfer.plugin.questions import QUESTIONS
from hepinfer.plugin.registry import formats, registry

TARGET = Path(__file__).resolve().parents[1] / "src" / "hepinfer" / "api" / "verbs"
LINE_LENGTH = 100  # the project's, as set for ruff

# Each verb's result, as "module.Class" in `hepinfer.results`, with what it holds.
RESULTS = {
    "fit": {"fit.Fit": "Each parameter's value and error, and whether the fit is ``valid``."},
    "limit": {
        "limit.Limit": "The ``limit``, its numerical ``error`` and the ``expected`` limits.",
        "limit.LimitGrid": "One for each signal, if ``patch`` is a patchset and none is named.",
    },
    "significance": {"significance.Significance": "``z``, ``p`` and the numerical ``error`` of p."},
    "interval": {"interval.Interval": "The allowed ``intervals``, from ``low`` to ``high``."},
    "search": {"search.Search": "The best ``mass``, with its ``local`` and ``global_`` tails."},
    "evidence": {"evidence.Evidence": "``log_bayes_factor``, its ``error`` and a ``verdict``."},
    "sample": {"sample.Sample": "The draws, with a summary and diagnostics of each parameter."},
    "predict": {
        "prediction.Prediction": "For a regression: the predicted ``series`` at the ``inputs``.",
        "predictive.PredictedCounts": "For a model of counts: those of a new run.",
    },
    "scan": {"scan.Scan": "``twice_delta_nll`` on the grid of ``axes``."},
    "impacts": {"impacts.Impacts": "Each nuisance parameter's pull and impact."},
    "yields": {"yields.Yields": "Each channel's counts, ``prefit`` and ``postfit``."},
    "gof": {"gof.GoodnessOfFit": "The ``statistic`` and its ``p`` value."},
    "coverage": {"coverage.Coverage": "The ``coverage`` at each of the true ``values``."},
    "compare": {"comparison.Comparison": "The ``entries``, and why any method was ``skipped``."},
    "sweights": {"sweights.SWeights": "Each sample's ``weights``, one for each row of the input."},
    "bias": {"functions.Bias": "The ``pulls`` of each fit on toys from each function."},
    "spurious": {"functions.Spurious": "The ``curves`` of the fitted signal at the ``masses``."},
    "ftest": {"functions.FTest": "The ``degree`` that is needed, and all tested ``degrees``."},
}

# Calls whose result is known more exactly: the parameters that differ, and the result.
NARROWER_CALLS = {
    "limit": [
        ({"patch": "None = None"}, "Limit"),
        ({"patch_name": "str"}, "Limit"),
    ],
    "predict": [
        ({"method": 'Literal["counts"]'}, "PredictedCounts"),
        ({"method": 'Literal["plug-in", "conjugate", "posterior"]'}, "Prediction"),
    ],
}

HEADER = '''"""`hepinfer.{name}`. Written by ``tools/write_verbs.py``; do not edit it."""

from __future__ import annotations
'''
# The names that a module may need: from the standard library, and from hepinfer.
STANDARD_IMPORTS = {"collections.abc": ["Callable"], "typing": ["Any", "Literal", "overload"]}
OWN_IMPORTS = {
    "hepinfer.api.keywords": [
        *("ByName", "Ends", "FilePath", "OneOrMore", "Patch"),
        *("answer_call", "load_call"),
    ],
    "hepinfer.api.loading": ["Source"],
    "hepinfer.model.model": ["Model"],
}

SOURCE = (
    "An analysis file, a pyhf workspace, a HistFactory XML file, a Combine datacard or a file in "
    "a plugin's format; a mapping with the content of either of the first two; a model to "
    "override; or a list of these, which are combined. Leave it out for a counting experiment."
)
RAISES = {
    "InputError": "If the model or an option cannot be used, or the method does not apply.",
    "NoAnswerError": "If no trustworthy answer was reached.",
}


class Keyword(NamedTuple):
    """One option, as a signature and a docstring show it."""

    annotation: str
    help: str


def python_type(annotation: Any) -> str:
    """What a caller may give for a field of this type, before pydantic converts it."""
    origin = get_origin(annotation)
    parts = get_args(annotation)
    if origin is Annotated:
        return python_type(parts[0])
    if origin in (Union, types.UnionType):
        return union(python_type(part) for part in parts if part is not types.NoneType)
    if origin is Literal:
        return "Literal[" + ", ".join(f'"{choice}"' for choice in parts) + "]"
    if origin is tuple:
        return f"OneOrMore[{python_type(parts[0])}]" if parts[-1] is Ellipsis else "Ends"
    if origin is dict:
        return f"ByName[{python_type(parts[1])}]"
    if origin is Callable:
        return "Callable[..., Any]"
    if annotation is Path:
        return "FilePath"
    return annotation.__name__ if annotation in (bool, int, float, str) else "Any"


def union(annotations: Iterable[str]) -> str:
    """The type that allows all of these."""
    distinct = list(dict.fromkeys(annotations))
    if "Any" in distinct or "OneOrMore[Any]" in distinct:
        return "Any"
    return " | ".join(distinct)


def help_of(field: FieldInfo) -> str:
    """A field's help with its default, in Python's terms."""
    text = " ".join((field.description or "").split())
    text = re.sub(r"--([a-z-]+)", lambda flag: f"``{flag[1].replace('-', '_')}``", text)
    text = text.replace("`hepinfer ", "`hepinfer.").replace("MODEL", "the model")
    text = re.sub(r"^NAME=LOW:HIGH:", "``{NAME: (LOW, HIGH)}``:", text)
    text = re.sub(r"^NAME=(\S+):", r"``{NAME: \1}``:", text)
    if field.default_factory or field.default in (None, ()):
        return text
    return f"{text} Default: {field.default}."


def keywords_of(fields: Mapping[str, FieldInfo]) -> dict[str, Keyword]:
    """The keywords for the fields of one model."""
    # Two options take more than their fields' types say: JSON of any shape, and a data frame.
    wider = {"patch": "OneOrMore[Patch]", "at": "Any"}
    return {
        name: Keyword(wider.get(name) or python_type(field.annotation), help_of(field))
        for name, field in fields.items()
    }


def own_keywords(methods: Mapping[str, Backend]) -> dict[str, Keyword]:
    """The options that a question's methods add, each with the methods that take it."""
    declared: dict[str, dict[str, Keyword]] = {}
    for method, backend in methods.items():
        for name, keyword in keywords_of(backend.options.model_fields).items():
            if name not in Options.model_fields:
                declared.setdefault(name, {})[method] = keyword
    merged = {}
    for name, by_method in declared.items():
        takers: dict[str, list[str]] = {}
        for method, keyword in by_method.items():
            takers.setdefault(keyword.help, []).append(method)
        sentences = [
            text if len(names) == len(methods) else f"{text} [{', '.join(names)}]"
            for text, names in takers.items()
        ]
        annotation = union(keyword.annotation for keyword in by_method.values())
        merged[name] = Keyword(annotation, "\n".join(sentences))
    return merged


def is_built_in(kind: str, name: str) -> bool:
    """Whether a question's method, or a ``format``, comes with hepinfer."""
    provider = registry().providers[kind, name]
    return provider.module.startswith("hepinfer.") or provider.dist.name == "hepinfer"


def reading_keywords() -> dict[str, Keyword]:
    """The options of `hepinfer.load`: the general ones, and those of the built-in formats."""
    fields = dict(ModelOptions.model_fields)
    for name, each in formats().items():
        if is_built_in("format", name):
            for option, field in each.options.model_fields.items():
                fields.setdefault(option, field)
    return keywords_of(fields)


def built_in_methods(question: str) -> dict[str, Backend]:
    """The methods of a question that come with hepinfer."""
    return {
        name: backend for name, backend in backends(question).items() if is_built_in(question, name)
    }


def wrapped(text: str, depth: int, hanging: str = "") -> list[str]:
    """The lines of a docstring's text, indented by ``depth`` levels."""
    indent = "    " * depth
    lines = []
    for paragraph in text.splitlines():
        lines += textwrap.wrap(
            paragraph,
            LINE_LENGTH,
            initial_indent=indent,
            subsequent_indent=indent + hanging,
            break_on_hyphens=False,
        ) or [""]
    return lines


def section(title: str, entries: Mapping[str, str]) -> list[str]:
    """One section of a NumPy docstring."""
    lines = ["", f"    {title}", "    " + "-" * len(title)]
    for name, text in entries.items():
        lines.append(f"    {name}")
        lines += wrapped(text, 2, "  " if name == "method" else "")
    return lines


def signature(name: str, first: list[str], parameters: Mapping[str, str], result: str) -> list[str]:
    """The lines of a ``def``, as ruff formats them."""
    listed = [*first, "*", *(f"{key}: {rest}" for key, rest in parameters.items())]
    lines = []
    for parameter in [*listed, "**options: Any"]:
        line = f"    {parameter},"
        if len(line) > LINE_LENGTH:
            line = line.replace(" | ", "\n    | ")
        lines.append(line)
    return [f"def {name}(", *lines, f") -> {result}:"]


def optional(keywords: Mapping[str, Keyword]) -> dict[str, str]:
    """Each keyword's type and default. ``None`` leaves the default to the method."""
    return {
        name: "Any = None" if keyword.annotation == "Any" else f"{keyword.annotation} | None = None"
        for name, keyword in keywords.items()
    }


def helps(keywords: Mapping[str, Keyword]) -> dict[str, str]:
    """Each keyword's entry in a docstring."""
    return {name: keyword.help for name, keyword in keywords.items()}


def load_function() -> list[str]:
    """The source of `hepinfer.load`."""
    keywords = reading_keywords()
    keywords["workers"] = Keyword("int", "The number of threads that fill histograms from ntuples.")
    extra = {"**options": "The options of a plugin's format."}
    return [
        *signature("load", ["source: Source = None", "/"], optional(keywords), "Model"),
        '    """Build a model.',
        *section("Parameters", {"source": SOURCE, **helps(keywords), **extra}),
        *section("Returns", {"Model": "What every verb takes."}),
        *section("Raises", {"InputError": "If the source or an option cannot be used."}),
        '    """',
        "    return load_call(locals())",
    ]


def verb_functions(question: str) -> list[list[str]]:
    """The source of a verb's overloads, if it has any, and of the verb."""
    methods = built_in_methods(question)
    listing = [
        f"By default ``{QUESTIONS[question].default_method}``. Plugins may add to these:",
        "",
    ]
    listing += [f"- ``{name}``: {backend.summary}" for name, backend in methods.items()]
    keywords = {
        "method": Keyword("str", "\n".join(listing)),
        **own_keywords(methods),
        **keywords_of(Options.model_fields),
        **keywords_of(DataOptions.model_fields),
    }
    reading = reading_keywords()
    parameters = optional(keywords | reading)
    results = {path.split(".")[1]: text for path, text in RESULTS[question].items()}
    result = " | ".join(results)
    first = ["model: Source = None"]

    functions = []
    if question in NARROWER_CALLS:
        for changed, narrower in [*NARROWER_CALLS[question], ({}, result)]:
            *lines, last = signature(question, first, parameters | changed, narrower)
            functions.append(["@overload", *lines, f"{last} ..."])

    remark = "An option that is ``None`` has its default."
    if any(keyword.help.endswith("]") for keyword in keywords.values()):
        remark += " Brackets name the methods that take it, if not all do."
    documented = {
        "model": "A model, or anything that `hepinfer.load` reads; none for a counting experiment.",
        **helps(keywords),
    }
    others = dict.fromkeys(name_lines(reading), "As in `hepinfer.load`.")
    others["**options"] = "The options of a plugin's method or format; see `hepinfer.plugins`."
    verb = [
        *signature(question, first, parameters, result),
        f'    """{QUESTIONS[question].summary}',
        "",
        *wrapped(remark, 1),
        *section("Parameters", documented | others),
        *section("Returns", results),
        *section("Raises", RAISES),
        '    """',
        f'    return answer_call("{question}", locals())',
    ]
    return [*functions, verb]


def name_lines(names: Iterable[str]) -> list[str]:
    """The names, with as many on each line as fit."""
    return [line.strip(" ,") for line in wrapped(", ".join(names), 1)]


def import_lines(candidates: Mapping[str, list[str]], used: set[str]) -> str:
    """The imports of those ``candidates``, by module, that are ``used``."""
    lines = []
    for module, names in sorted(candidates.items()):
        if needed := [name for name in names if name in used]:
            lines.append(f"from {module} import {', '.join(needed)}\n")
    return "".join(lines)


def module_source(name: str, functions: list[list[str]]) -> str:
    """The text of the module for the function of this ``name``."""
    body = "\n\n\n".join("\n".join(lines) for lines in functions) + "\n"
    used = {node.id for node in ast.walk(ast.parse(body)) if isinstance(node, ast.Name)}
    own = dict(OWN_IMPORTS)
    for path in RESULTS.get(name, ()):
        module, result = path.split(".")
        own.setdefault(f"hepinfer.results.{module}", []).append(result)
    imports = [import_lines(group, used) for group in (STANDARD_IMPORTS, own)]
    return "\n".join([HEADER.format(name=name), *imports, "\n" + body])


def module_sources() -> dict[Path, str]:
    """The text of every module, by its path."""
    functions = {"load": [load_function()], **{name: verb_functions(name) for name in RESULTS}}
    return {TARGET / f"{name}.py": module_source(name, own) for name, own in functions.items()}


if __name__ == "__main__":
    for file, source in module_sources().items():
        file.write_text(source, encoding="utf-8")
