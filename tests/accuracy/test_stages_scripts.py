"""The survey of a real compilation, the switches that it suggests, and the scripts that are made from it."""

import json
import math
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from torchrig._recipes.changes import NoDecomposition, NoLowering, SkipFunction
from torchrig._recipes.writer import MadeFor, recipe_text
from torchrig._target.stages.stand_ins import StandIns
from torchrig.accuracy._stages import excerpts
from torchrig.accuracy._stages.ladder import Fault
from torchrig.accuracy._stages.runs import DYNAMO
from torchrig.accuracy._stages.scripts import script_text
from torchrig.accuracy._stages.survey import Survey, read_survey

ROOT = Path(__file__).parents[2]
WRONG = ROOT / "tests" / "programs" / "wrong"
LABELS = json.loads((WRONG / "labels.json").read_text())["programs"]
PROGRAM = """
import sys
import torch
from torchrig._target.stages import probes
probes.survey(sys.argv[1], [])
SCALE, TABLE, PATIENT = 0.5, torch.tensor([31337.25, 4.0, 5.0, 6.0]), "Jane Roe"

def soften(values):
    '''Of Jane Roe.'''
    return torch.nn.functional.softplus(values, beta=3)

def score(values, ids):
    return soften(values[ids].exp() * SCALE) + TABLE

def with_list(values, name, top):
    return (values - top) * torch.tensor([float(ord(letter) * 1000) for letter in name])

values, ids = torch.full((9, 4), 0.271828), torch.tensor([1, 7, 5])
torch.compile(score, backend="aot_eager_decomp_partition")(values, ids)
torch.compile(with_list, backend="eager")(torch.ones(8), PATIENT, TABLE.max().item())

torch._dynamo.reset()
torch._inductor.decomposition.decompositions[torch.ops.aten.softplus.default] = lambda x, *rest: x * 0
torch._inductor.decomposition.fast_random_decomps.cache_clear()
before = torch.compile(soften, backend="aot_eager_decomp_partition")(values)
torch._dynamo.reset()
exec(sys.stdin.read(), {"__name__": "__main__"})
after = torch.compile(soften, backend="aot_eager_decomp_partition")(values)
print(torch.equal(before, soften(values)), torch.equal(after, soften(values)))
"""


@pytest.fixture(scope="module")
def surveyed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("survey")
    (folder / "program.py").write_text(PROGRAM)
    recipe = recipe_text([NoDecomposition("aten.softplus"), NoLowering("aten.exp")], MadeFor(str(torch.__version__)))
    words = [sys.executable, folder / "program.py", folder]
    done = subprocess.run(words, input=recipe, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return read_survey(folder), done.stdout


def loaded(excerpt, survey=None):
    text = script_text(excerpt, survey or Survey(), Fault("dynamo", "It was seen.", DYNAMO), "2.13.0", None)
    namespace = {"__name__": "script"}
    exec(text, namespace)
    return text, namespace


@pytest.mark.slow
def test_a_survey_names_the_pieces_and_their_lines(surveyed):
    survey, _ = surveyed
    (site,) = survey.sites_of([NoDecomposition("aten.softplus")])
    assert "softplus" in PROGRAM.splitlines()[site.line - 1]
    assert survey.suspects("function") == [SkipFunction("soften", "program.py")]


@pytest.mark.slow
def test_a_recipe_takes_a_wrong_decomposition_away(surveyed):
    assert surveyed[1].split() == ["False", "True"]


@pytest.mark.slow
def test_scripts_run_and_hold_none_of_the_programs_data(surveyed):
    survey, _ = surveyed
    (line,) = excerpts.of_lines(survey.graphs[0], survey.sites_of([NoDecomposition("aten.softplus")]))
    graphs = [excerpt for graph in survey.graphs[:2] for excerpt in excerpts.of_graph(graph)]
    assert (len(graphs), "with_list" in survey.sources) == (2, False)
    for excerpt in (line, *graphs, excerpts.of_source(survey.sources["score"], 2)):
        text, script = loaded(excerpt)
        assert script["results"](lambda function: function)["call 2, output 0"].shape in ((3, 4), (8,))
        assert not [secret for secret in ("31337", "2718", "Jane", "74000") if secret in text]
    assert ".exp()" not in loaded(line)[0]


def test_a_script_tells_a_fault_from_rounding():
    difference, exact = loaded(excerpts.LATE_HOOK)[1]["difference"], torch.linspace(-1, 1, 101)
    assert not difference(exact + 1e-6, exact)
    assert not difference((exact * 1.01).bfloat16(), exact.bfloat16())
    assert difference(exact * 1.01, exact)
    assert difference(exact.masked_fill(exact > 0.99, math.nan), exact)
    assert difference(torch.tensor([100_001]), torch.tensor([100_000]))
    assert difference(exact.double(), exact)
    assert difference(None, exact)


def test_stand_ins_keep_what_faults_depend_on():
    memory = torch.rand(12)
    tensors = {
        "head": memory[:8],
        "tail": memory[4:],
        "pixels": torch.randint(20, 250, (50, 3), dtype=torch.uint8).t(),
        "masked": torch.tensor([1.5, -math.inf, 2.5, math.nan] * 9, requires_grad=True),
        "flags": torch.tensor([True, False] * 20),
        "labels": torch.tensor([3, -100, 900, 0] * 9),
        "clock": torch.zeros(()),
        "wide": torch.rand(3, 1).expand(3, 5),
    }
    stand_ins, made = StandIns(), loaded(excerpts.LATE_HOOK)[1]
    stand_ins.add_all(list(tensors.values()))
    for name, tensor in tensors.items():
        stand_ins.name_of(tensor, name)
    exec("\n".join(stand_ins.statements), made)
    for name, tensor in tensors.items():
        for attribute in (torch.Tensor.size, torch.Tensor.stride, lambda found: (found.dtype, found.requires_grad)):
            assert attribute(made[name]) == attribute(tensor)
    assert made["tail"].data_ptr() == made["head"][4:].data_ptr()
    assert {label for label in made["labels"].tolist() if not 0 <= label <= 900} == {-100}
    assert 20 <= made["pixels"].min() <= made["pixels"].max() < 250
    assert (made["masked"].isnan().any(), made["masked"].isneginf().any(), made["clock"]) == (True, True, 0)


def check_benchmark(name, tmp_path, python=sys.executable):
    words = [sys.executable, ROOT / "benchmarks" / "accuracy_faults.py", "--python", python, "--save", tmp_path]
    done = subprocess.run([*words, WRONG / name], capture_output=True, text=True, timeout=1800)
    assert done.returncode == 0, done.stderr
    # A planted fault is not torch's, so torch alone does not show it.
    has_script = "device" in LABELS[name] or "torch's own" in " ".join((WRONG / name).read_text().split())
    missed = set(done.stdout.splitlines()[0].rpartition("missed: ")[2].split(", "))
    assert missed <= {"nothing", *LABELS[name].get("known_misses", [] if has_script else ["script"])}, done.stderr


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize("name", [name for name, label in LABELS.items() if "device" not in label])
def test_each_fault_is_found_and_cured(name, tmp_path):
    check_benchmark(name, tmp_path)


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.second_torch
@pytest.mark.parametrize("name", ["graph_pass_sqrt_of_square.py", "codegen_gradient.py"])
def test_faults_are_found_in_another_torch(name, tmp_path):
    check_benchmark(name, tmp_path, os.environ["TORCHRIG_TEST_SECOND_PYTHON"])


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_fault_on_one_of_two_ranks_is_found_and_cured(cli, tmp_path):
    program = WRONG.parent / "accuracy" / "ranks_fault.py"
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node", "2"]
    found = cli("accuracy", "--json", "--", *launcher, program, cwd=tmp_path).json
    assert (found["verdict"], found["stage"]) == ("wrong", "codegen")
    assert found["cure"] == ["generate no code for aten.cos"]
    assert program.read_text().splitlines()[found["line"] - 1].endswith("The fault is here.")


@pytest.mark.slow
@pytest.mark.gpu
def test_an_output_that_a_cuda_graph_overwrites_is_found_and_cured(tmp_path):
    check_benchmark("cuda_graphs_kept_output.py", tmp_path)
