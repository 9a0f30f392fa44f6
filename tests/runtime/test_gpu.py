"""The scenarios of test_devices.py on a real GPU. Values are small integers, so every sum is exact."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import triton_ops
from tests.runtime.calls import deterministic_algorithms, plan_of, transpose, write_table
from tests.support import assert_equal, clear_caches, kernels_run, small_integers
from triton_ops.runtime import launcher, tables, tuning
from triton_ops.tiling.launch import Config

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("tuning_folder")]

SIDE = 2048


def step(ops, x):
    """Large enough to be tuned, and with a reduction that needs a scratch buffer. `ops` is `triton_ops` or `torch`."""
    stacked = ops.stack([x, x.t()], -1)
    return ops.reshape(x.t(), [-1]), ops.sum(stacked, [0, 1]), ops.amax(stacked, 1)


def step_with_gradient(function, x):
    x = x.detach().requires_grad_()
    results = function(x)
    return *(result.detach() for result in results), torch.autograd.grad(results[0].sum() + results[2].sum(), x)[0]


def ours(x):
    return step(triton_ops, x)


def plain(x):
    return step(torch, x)


def current_gpu():
    return launcher.executor_for(torch.device("cuda", torch.cuda.current_device()))


def table_path():
    gpu = current_gpu()
    return tables.user_table_path(gpu.hardware.target, gpu.name)


@pytest.fixture(autouse=True)
def _nothing_measured_yet(monkeypatch):
    """Otherwise a shipped measurement for this GPU would leave nothing to tune."""
    shipped = tables.shipped_table
    monkeypatch.setattr(
        tables,
        "shipped_table",
        lambda target: {name: entry._replace(measured=False) for name, entry in shipped(target).items()},
    )


def test_tuning_saves_a_measured_winner_and_leaves_the_result_right():
    x = small_integers(SIDE, SIDE)
    with kernels_run(1):
        assert_equal(transpose(x), x.t())
    (entry,) = tables.read_table(table_path()).values()
    assert entry.measured and entry.device == torch.cuda.get_device_name() and entry.microseconds > 0


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_tensor_on_a_device_that_is_not_current():
    with torch.cuda.device(0):
        for device in ("cuda:1", "cuda:0", "cuda:1"):
            x = small_integers(SIDE, SIDE).to(device)
            with kernels_run():
                results = step_with_gradient(ours, x)
            assert torch.cuda.current_device() == 0
            torch.testing.assert_close(results, step_with_gradient(plain, x))


def test_a_side_stream_orders_the_kernels_after_its_earlier_work():
    values = small_integers(SIDE, SIDE)
    x, side = torch.zeros_like(values), torch.cuda.Stream()
    # Compiling and tuning take long enough to hide a launch on the wrong stream, so they come first.
    ours(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(side), kernels_run():
        torch.cuda._sleep(200_000_000)
        x.copy_(values)
        results = ours(x)
    side.synchronize()
    assert_equal(results, plain(values))


@pytest.mark.parametrize("warm", [False, True])
def test_a_captured_graph_replays_on_new_values(warm):
    # These sizes and this dtype keep other tests' kernels from serving, so a cold capture has to load its own.
    x, graph = small_integers(SIDE + 2, SIDE + 2, dtype=torch.float64), torch.cuda.CUDAGraph()
    if warm:
        ours(x)
    with kernels_run(), torch.cuda.graph(graph):
        results = ours(x)
    assert table_path().exists() == warm
    for _ in range(2):
        x.copy_(small_integers(*x.shape))
        graph.replay()
        assert_equal(results, plain(x))


def test_a_thread_loads_and_tunes_while_another_captures():
    x, y = small_integers(SIDE, SIDE, dtype=torch.int16), small_integers(8)
    graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()

    def work():
        with torch.cuda.stream(side):
            return transpose(x)

    # PyTorch itself may not ask the driver for memory during the capture, so the result's is reserved before.
    with torch.cuda.stream(side):
        torch.empty_like(x)
    doubled = y * 2
    torch.cuda.synchronize()
    with kernels_run(1), ThreadPoolExecutor(1) as pool, torch.cuda.stream(torch.cuda.Stream()):
        graph.capture_begin()
        doubled = y * 2
        result = pool.submit(work).result()
        graph.capture_end()
    graph.replay()
    torch.cuda.synchronize()
    assert table_path().exists()
    assert_equal((result, doubled), (x.t(), y * 2))


def test_reduce_overhead_replays_forward_and_backward_without_python_launches():
    torch.compiler.reset()
    compiled, launches = torch.compile(ours, mode="reduce-overhead", fullgraph=True), []
    for _ in range(4):
        x = small_integers(SIDE, SIDE)
        expected = step_with_gradient(plain, x)
        launches.append([])
        torch.compiler.cudagraph_mark_step_begin()
        with triton_ops.fuse_copies(False), launcher.observe(lambda launch, tensors: launches[-1].append(launch)):
            results = step_with_gradient(compiled, x)
        torch.testing.assert_close(results, expected)
        del results
    assert launches[0] and not launches[-1]
    torch.compiler.reset()


def test_a_candidate_that_runs_out_of_shared_memory_is_passed_over(monkeypatch):
    from triton.compiler import compiler

    from triton_ops.runtime.compiler import compile_launch

    gpu, x, too_large = current_gpu(), small_integers(SIDE, SIDE), Config(131072, 8)
    plan = plan_of(transpose, x)

    def shared_bytes(config):
        return compile_launch(plan.schedule(config, gpu.hardware).launches[0], gpu.hardware).metadata.shared

    default = tuning.shipped_config(plan, gpu.hardware)
    limit = shared_bytes(default)
    if shared_bytes(too_large) <= limit:
        pytest.skip("here the larger tile needs no more shared memory")
    monkeypatch.setattr(compiler, "max_shared_mem", lambda device: limit)
    monkeypatch.setattr(tables, "candidates", lambda family: (too_large,))
    assert_equal(transpose(x), x.t())
    assert tables.read_table(table_path())[plan.bucket].config == default

    write_table(table_path(), {plan.bucket: too_large})
    clear_caches()
    with pytest.warns(RuntimeWarning, match="shared memory"):
        assert_equal(transpose(x), x.t())


def test_eight_new_threads_call_at_once_on_their_own_streams():
    inputs, together = [small_integers(SIDE, SIDE) for _ in range(8)], threading.Barrier(8)
    streams = [torch.cuda.Stream() for _ in inputs]
    torch.cuda.synchronize()

    def work(x, stream):
        together.wait()
        with torch.cuda.stream(stream):
            return [ours(x) for _ in range(3)][-1]

    with kernels_run(), ThreadPoolExecutor(8) as pool:
        outcomes = list(pool.map(work, inputs, streams))
    torch.cuda.synchronize()
    for x, results in zip(inputs, outcomes, strict=True):
        assert_equal(results, plain(x))


def test_deterministic_mode_repeats_bit_for_bit_across_tuning():
    x = torch.randn(SIDE, SIDE, device="cuda")
    with deterministic_algorithms(), kernels_run():
        before = step_with_gradient(ours, x)
    assert not table_path().exists()
    step_with_gradient(ours, x)
    assert table_path().exists()
    with deterministic_algorithms():
        assert_equal(step_with_gradient(ours, x), before)
