"""Which changes are tried for which program."""

import pytest

from torchrig._recipes import changes
from torchrig.optimize._candidates import RULES, candidates_for
from torchrig.optimize._traits import Traits

NET = ("Net",)
CPU = {"step_ms": 10, "parts_ms": {"forward": 10}, "compiles": True, "eager_ms": 20, "models": NET}
GPU = {**CPU, "on_gpu": True, "has_triton": True, "busy_ms": 10}
UNCOMPILED = {"compiles": False, "eager_ms": None, "uncompiled": NET}
TRAINING = {"parts_ms": {"forward": 7, "optimizer": 3}}
LOADING = {"has_loader": True, "cores": 8}

# A program that does not need the change, what makes it need it, the change, and whether it is in the first bundle.
CASES = [
    (CPU, UNCOMPILED, changes.Compile(NET), True),
    (CPU, UNCOMPILED, changes.CompileBlocks(NET), False),
    (CPU, {"eager_ms": 6}, changes.DontCompile(), True),
    (GPU, {"eager_ms": 6}, changes.DontCompile(), False),
    (GPU, {"busy_ms": 2}, changes.CudaGraphs(), True),
    ({**GPU, "busy_ms": 2}, {"has_triton": False}, changes.CudaGraphs(triton=False), True),
    (
        GPU,
        {"names": frozenset({"cudaGraphLaunch"}), "findings_ms": {"cuda-graph-rerecorded": 4}},
        changes.NoCudaGraphs(),
        True,
    ),
    ({**GPU, "busy_ms": 2}, {"parts_ms": {"forward": 4, "backward": 6}}, changes.BackwardInThread(), True),
    (CPU, {"findings_ms": {"recompile": None}}, changes.Shapes(dynamic=True), True),
    (CPU, {"has_recompiled": True}, changes.Shapes(dynamic=False), False),
    (CPU, {"findings_ms": {"recompile-limit": 3}}, changes.RecompileLimit(64), False),
    (CPU, {"has_breaks": True, "findings_ms": {"graph-break": 3}}, changes.MendBreaks(), True),
    ({**CPU, **TRAINING}, {"optimizers": ("AdamW",)}, changes.FusedOptimizer(), True),
    ({**CPU, **TRAINING, "optimizers": ("AdamW",)}, {"optimizers": ("RMSprop",)}, changes.CompiledOptimizer(), False),
    (CPU, {"names": frozenset({"aten::convolution"})}, changes.ChannelsLast(NET), False),
    (GPU, {"names": frozenset({"aten::cudnn_convolution"})}, changes.CudnnBenchmark(), True),
    (GPU, {"work_ms": {"pytorch_flash::flash_fwd_kernel": 2}}, changes.Attention("cudnn"), False),
    (GPU, {"generates": True}, changes.StaticGenerate(), True),
    (
        {**CPU, **LOADING},
        {"parts_ms": {"input": 5, "forward": 5}, "findings_ms": {"input-wait": 5}},
        changes.LoaderWorkers(4),
        True,
    ),
    ({**GPU, **LOADING}, {"parts_ms": {"copies": 1, "forward": 9}}, changes.PinMemory(), False),
    ({**CPU, "cores": 8}, {"threads": 8}, changes.Threads(4), False),
    ({**CPU, "cores": 2}, {"threads": 64}, changes.Threads(2), True),
    ({**CPU, "page_faults": 20}, {"page_faults": 3000}, changes.KeepFreedMemory(), True),
    (GPU, {"work_ms": {"triton_poi_fused_gelu_3": 1}}, changes.CheapGelu(), False),
    (CPU, GPU, changes.Setting("coordinate_descent_tuning", True), False),
    (GPU, {"work_ms": {"sm80_xmma_gemm_f32f32_f32f32_f32_tn_n": 5}}, changes.Tf32(), True),
    (CPU, {"work_ms": {"aten::addmm": 5}}, changes.Bfloat16(NET), False),
]


def found(traits):
    return {candidate.change: candidate for candidate in candidates_for(Traits(**traits))}


@pytest.mark.parametrize(("without", "need", "change", "is_likely"), CASES, ids=[str(case[2]) for case in CASES])
def test_a_change_is_tried_for_the_program_that_needs_it(without, need, change, is_likely):
    assert change not in found(without)
    assert found({**without, **need})[change].is_likely == is_likely


@pytest.mark.parametrize("rule", RULES)
def test_every_rule_has_a_case(rule):
    assert any(own.change == case[2] for case in CASES for own in rule(Traits(**{**case[0], **case[1]})))


def test_only_a_change_that_lowers_precision_needs_a_flag():
    for without, need, change, _ in CASES:
        assert bool(found({**without, **need})[change].flag) == (change.numerics == "lossy")


def test_cudnns_attention_is_no_convolution():
    name = "cudnn_generated_fort_native_sdpa_sm90_flash_fprop_wgmma_f16"
    tried = found({**GPU, "work_ms": {name: 2}, "names": frozenset({name})})
    assert changes.Attention("flash") in tried
    assert changes.CudnnBenchmark() not in tried


def test_a_model_in_half_precision_is_not_offered_less():
    kernels = {"nvjet_hsh_128x64": 5, "sm90_xmma_gemm_bf16bf16_bf16f32_f32_tn_n": 5}
    kernels["void implicit_convolve_sgemm<__nv_bfloat16, __nv_bfloat16, 1024>"] = 5
    assert not [own for own in found({**GPU, "work_ms": kernels}).values() if own.flag]
