import pytest

import hepinfer

AWKWARD = ["<script>", "a_b$c", "_$x^$", r"\input{x}&%#", "1-2", "衰变"]


@pytest.fixture(scope="session")
def awkward():
    """Names that mean something to HTML, mathtext, LaTeX or HEPData, or that no font here has."""
    return AWKWARD


@pytest.fixture(scope="session")
def written(tmp_path_factory):
    """The run and output directory of a model with awkward names everywhere."""
    samples = {
        name: {"source": [20.0, 10.0, 5.0], "systematics": {f"{name} rate": "10%"}}
        for name in AWKWARD
    }
    samples["<img src=x>"] = {"source": [2.0, 9.0, 3.0], "factor": "mu"}
    channel = {
        "data": [118, 71, 30],
        "samples": samples,
        "bins": [0, 1, 2, 4],
        "label": "$\\nonsense{$ </svg>",
        "mc_statistics": False,
    }
    model = {"channels": {"../<b>sr": channel}, "poi": "mu"}
    output = tmp_path_factory.mktemp("report")
    questions = ["fit", "yields", "impacts", ("limit", {"method": "asymptotic"})]
    run = hepinfer.run(model, output, questions=questions)
    run.check()
    return run, output
