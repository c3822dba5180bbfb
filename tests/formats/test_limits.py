"""Input past a stated limit is refused quickly and in little memory, and so is a cut ROOT file."""

import gzip
import json
import subprocess
import sys

import pytest

import hepinfer
from support import BUNDLED

CHANNEL = "channels: {c: {blind: true, bins: {count: %d, range: [0, 1]}, samples: {s: {%s}}}}"
CARD = "bin a\nobservation 1\nbin a a\nprocess s b\nprocess 0 1\nrate 1 1\n"
ENTITIES = "".join(f'<!ENTITY e{i + 1} "{f"&e{i};" * 10}">' for i in range(12))
# 4 GiB of spaces, as gzip members in a row.
PACKED = gzip.compress(b" " * 2**22) * 2**10

# The name of each file, its content, and what its refusal says.
PAST_A_LIMIT = {
    "bins.yaml": (CHANNEL % (10**9, "source: [1]"), "1000000"),
    "channels.yaml": (
        "definitions: &c {blind: true, bins: {count: 999999, range: [0, 1]}, samples: {s: [1]}}\n"
        + "channels:\n"
        + "".join(f"  c{i}: *c\n" for i in range(5000)),
        "1,000,000 bins",
    ),
    "parameters.yaml": (
        CHANNEL % (30_000, f"source: {[1] * 30_000}, bin_factor: f"),
        "20,000 parameters",
    ),
    "nesting.yaml": ("a: " + "[" * 40 + "]" * 40, "32 levels"),
    "brackets.yaml": ("a: " + "[" * 100_000, "line 1"),
    "repeating.yaml": (
        "a0: &a0 [1, 1]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(25)),
        "2,000,000 values",
    ),
    "deepening.yaml": (
        "a0: &a0 [1]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}]\n" for i in range(99)),
        "32 levels",
    ),
    "size.yaml": ("#" * 17 * 2**20, "16 MiB"),
    "brackets.txt": (CARD + f"k rateParam a b {'(' * 9999}@0{')' * 9999} r", "64 deep"),
    "length.txt": (CARD + f"k rateParam a b {'@0+' * 10**6}1 r", "100,000 characters"),
    "packed.txt.gz": (PACKED, "64 MiB"),
    "packed.json.gz": (PACKED, "256 MiB"),
    "packed.csv.gz": (PACKED, "1,048,576 characters"),
    "nesting.json": ("[" * 10**6, "nested too deeply"),
    "entities.xml": (
        f'<!DOCTYPE c [<!ENTITY e0 "x">{ENTITIES}]><Combination>&e12;</Combination>',
        "entities",
    ),
    "nesting.xml": (f"<Combination>{'<a>' * 10**5}{'</a>' * 10**5}</Combination>", "'a'"),
}
CAPPED = """
import json, os, resource, sys, time
import hepinfer.formats.analysis, hepinfer.formats.datacard, hepinfer.api.histogramming

pages = int(open("/proc/self/statm").read().split()[0])
resource.setrlimit(resource.RLIMIT_AS, (pages * os.sysconf("SC_PAGE_SIZE") + 2**30,) * 2)
for name in sys.argv[1:]:
    began = time.process_time()
    try:
        if ".csv" in name:
            hepinfer.histogram(name, variable="x", bins=(1, 0, 1), workers=1)
        hepinfer.load(name)
    except hepinfer.InputError as error:
        print(json.dumps([name, str(error), time.process_time() - began]))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory needs Linux")
def test_input_past_a_limit_is_refused_quickly_in_capped_memory(tmp_path):
    for name, (content, _) in PAST_A_LIMIT.items():
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    command = [sys.executable, "-c", CAPPED, *PAST_A_LIMIT]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    refusals = [json.loads(line) for line in run.stdout.splitlines()]
    assert [name for name, *_ in refusals] == list(PAST_A_LIMIT), run.stderr
    for name, message, seconds in refusals:
        assert name in message
        assert PAST_A_LIMIT[name][1] in message
        assert seconds < 5, name


CUTS = [0, 3, 10, 19, 64, 300, 5000]


# Only a local file's length is checked. A URL fails when a missing part is needed.
@pytest.mark.parametrize(
    ("kept", "as_url"), [(kept, False) for kept in (*CUTS, -1000, -1)] + [(k, True) for k in CUTS]
)
def test_a_truncated_root_file_is_named(tmp_path, kept, as_url):
    path = tmp_path / "cut.root"
    path.write_bytes((BUNDLED / "ntuples" / "signal.root").read_bytes()[:kept])
    with pytest.raises(hepinfer.InputError, match=r"cut\.root.*(truncated|not a ROOT|cannot be)"):
        hepinfer.histogram(
            path.as_uri() if as_url else path, tree="Events", variable="mass", bins=(1, 0, 1)
        )
