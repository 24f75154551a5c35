import os
import subprocess
import sys
from pathlib import Path

import pytest
import ucxide
from support import PATIENCE, ROOT, snippets


def run(*arguments, **variables):
    command = [sys.executable, *arguments]
    return subprocess.check_output(
        command, env=os.environ | variables, text=True, timeout=4 * PATIENCE
    )


@pytest.mark.parametrize("is_expandable", [False, True], ids=["plain", "expandable"])
@pytest.mark.parametrize("name", ["default_stream", "side_stream", "empty_cache", "graph_capture"])
def test_two_processes_exchange_tensors(cuda, name, is_expandable):
    program = Path(__file__).with_name("torch_scenarios.py")
    run(program, name, PYTORCH_CUDA_ALLOC_CONF=f"expandable_segments:{is_expandable}")


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float8_e4m3fn", "bool", "complex64"])
def test_strided_tensors_of_any_type_move_in_logical_order(pair, torch, device, dtype):
    source = torch.arange(24, device=device).view(4, 6).float().to(getattr(torch, dtype))
    sink = torch.empty(6, 4, dtype=source.dtype, device=device)
    pair.move(source.T, sink)
    expected = source.cpu().T.contiguous()
    assert torch.equal(sink.cpu().view(torch.uint8), expected.view(torch.uint8))


def test_a_result_with_a_gradient_is_sent_and_a_large_transpose_too(pair, torch, device):
    weights = torch.nn.Parameter(torch.rand(1100, 1000, device=device))
    sink = torch.empty(1000, 1100, device=device)
    pair.move((weights * 2).T, sink)
    assert torch.equal(sink, (weights * 2).T)


def test_tensors_whose_memory_is_not_their_values_are_refused(pair, torch, device):
    numbers = torch.ones(4, dtype=torch.complex64, device=device)
    for view in (numbers.conj(), numbers.conj().imag):
        with pytest.raises(ucxide.InvalidInput, match="resolve_conj"):
            pair.out.send(1, view)
    with pytest.raises(ucxide.InvalidInput, match="overlap"):
        pair.back.start_recv(1, numbers[:1].expand(4))


def test_pages_follow_the_side_stream_that_wrote_them(pair, torch, cuda):
    ours, theirs = (torch.zeros(64, 1024, device=cuda) for _ in range(2))
    torch.cuda.synchronize()
    region = pair.far.register(theirs, ucxide.Access.Write)
    source = ucxide.Blocks().push_pages(pair.near.register(ours, ucxide.Access.Local), 4096, [9, 2])
    sink = ucxide.Blocks().push_pages(region.key, 4096, torch.tensor([0, 5]))
    # The first transfer sets things up, which is slow enough to hide a mistake.
    pair.out.put(source, sink)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(400_000_000)
        ours.fill_(1)
        pair.out.put(source, sink)
    assert theirs.all(dim=1).nonzero().flatten().tolist() == [0, 5]


def test_the_kv_cache_example_generates_the_same_tokens(device):
    assert "the same tokens" in run(ROOT / "examples/python/kv_cache.py", "--device", device)


def test_the_manuals_snippets_run(cuda):
    assert run("-c", "\n".join(snippets(on_gpu=True)) + "print('end')").endswith("end\n")
