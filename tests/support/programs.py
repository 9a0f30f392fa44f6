"""Small random programs that mix our ops with views, clones, in-place ops and a backward pass.

A program is the source of a function of three buffers, a weight, two positions and a scalar. All values are small
integers, so every way of computing them gives the same bits.
"""

import random
from types import ModuleType
from typing import NamedTuple

import torch

import triton_ops
from tests.support import DEVICE
from triton_ops.runtime import launcher

WIDTH = 4
LAYOUTS = {
    "dense": lambda rows: (WIDTH, 1),
    "transposed": lambda rows: (1, rows),
    "gaps between rows": lambda rows: (WIDTH + 3, 1),
    "gaps between elements": lambda rows: (2 * WIDTH, 2),
}
VIEWS = (
    *["{x}"] * 4,
    *("{x}[i]", "{x}[i : i + 1]", "{x}[..., i]", "{x}[1:]", "{x}[:-1]", "{x}[:2]", "{x}[1]", "{x}[..., 1::2]"),
    *("{x}[p.item()]", "{x}.narrow(0, p.item(), 1)", "{x}.t()", "{x}.detach()", "{x}[None]", "{x}.diagonal()"),
    *("{x}.split([1, 3], -1)[1]", "{x}.unbind(-1)[2]", "T.reshape({x}, [-1])", "T.reshape({x}, [-1, 2, 2])"),
    *("T.contiguous({x})", "T.flatten({x})", "T.strided_slice({x}, [0], [1], [3], [1])"),
)
VALUES = (
    *("{x}", "{x}.clone()", "{x}.clone()", "{x} + 1", "{x} * v", "{x} - {y}", "torch.zeros_like({x})"),
    *("T.flip({x}, 0)", "T.roll({x}, i, -1)", "T.pad({x}, margins({x}), v)", "T.concat([{x}[1:], {y}[:1]])"),
    *("T.cast({x}, torch.float32)", "T.cast({x}, torch.float64)", "T.tile({x}, [1])", "T.sum({x}, 0)"),
    *("T.amax({x}, 0, True)", "T.expand({x}[:1], {x}.shape)", "T.cumsum({x}, 0, reverse=True)"),
    *("T.index_select({x}, index(p, a))", "T.index_add({x}, index(p, a), {y}[:2], alpha=v)"),
)
OUR_WRITES = (
    *["T.copy_({out}, {x})"] * 5,
    *("T.flip({x}, 0, out={out})", "T.roll({x}, i, 0, out={out})", "T.roll({x}, 3, out={out})"),
    *("T.pad({x}, margins({x}), v, out={out})", "T.pad({x}, margins({x}), mode='replicate', out={out})"),
    *("T.concat([{x}[1:], {y}[:1]], out={out})", "T.stack([{x}[1], {y}[0]], out={out}[:2])"),
    *("T.tile({x}[..., :2], [2], out={out})", "T.index_copy_({out}, index(p, a), {x}[:2])"),
    "T.index_add((out := {out}), index(p, a), {x}[:2], alpha=v, out=out)",
    "T.index_add({y}, index(p, a), {x}[:2], out={out})",
)
THEIR_WRITES = (
    *("{out}.add_(1)", "{out}.mul_(v)", "{out}.fill_(i)", "{out}.copy_(T.flip({x}, 0))", "{out}.copy_({x} + 1)"),
    *("{out}.add_(({x}).max())", "{out}.masked_fill_({x} > 0, 1)", "{out}.index_fill_(0, index(p, a), 2)"),
)


def margins(x):
    return [1, -1] + [0, 0] * (x.dim() - 1)


def index(p, x):
    return (p + torch.arange(2, device=x.device)) % 3


class Call(NamedTuple):
    rows: int
    offsets: tuple[int, ...]
    i: int
    p: int
    v: float


class Program(NamedTuple):
    lines: tuple[str, ...]
    layouts: tuple[str, ...]
    shared: bool  # the buffers lie one after another in one storage
    dynamic: bool | None
    calls: tuple[Call, ...]
    trains: bool = True
    ops: ModuleType = triton_ops

    @property
    def source(self):
        return "def program(a, b, c, w, i, p, v):\n" + "".join(f"    {line}\n" for line in self.lines)

    def __str__(self):
        return self.source + "\n".join(f"{name} = {value}" for name, value in list(self._asdict().items())[1:])

    def function(self):
        names = {"torch": torch, "T": self.ops, "margins": margins, "index": index}
        exec(self.source, names)
        return names["program"]

    def arguments(self, call):
        """The storages, and the arguments that lie in them."""
        room = 2 * WIDTH * call.rows + 32
        values = (torch.arange(3 * room, device=DEVICE) * 7 % 23 - 11).float()
        storages = [values] if self.shared else [part.clone() for part in values.split(room)]
        buffers = []
        for number, (layout, offset) in enumerate(zip(self.layouts, call.offsets, strict=True)):
            storage, start = (values, number * room) if self.shared else (storages[number], 0)
            buffers.append(storage.as_strided((call.rows, WIDTH), LAYOUTS[layout](call.rows), start + offset))
        w = torch.tensor([2.0], device=DEVICE, requires_grad=self.trains)
        return storages, (*buffers, w, call.i, torch.tensor(call.p), call.v)

    def outcome(self, function, call):
        """All that a caller can see of one call."""
        storages, arguments = self.arguments(call)
        loss, *results = function(*arguments)
        seen = {"results": [x.detach().clone() for x in (loss, *results)], "storages": [x.clone() for x in storages]}
        if loss.requires_grad:
            loss.backward()
            seen["gradient"] = arguments[3].grad
            seen["after the backward pass"] = [x.clone() for x in (*storages, *results)]
        for storage in storages:
            storage.add_(100)
        seen["results once the inputs have changed"] = [x.clone() for x in results]
        return seen


def _runs_eagerly(program):
    function = program.function()
    try:
        for call in program.calls:
            program.outcome(function, call)
    except (RuntimeError, IndexError):
        return False
    return True


def _statement(draw, names, kind):
    def viewed(view=None):
        return (view or draw.choice(VIEWS)).format(x=draw.choice(names))

    view = draw.choice(VIEWS)
    if draw.random() < 0.3:
        view = draw.choice(VIEWS).format(x=view)
    # Like views have like shapes, so most candidates are valid.
    x, y = (viewed(view if draw.random() < 0.7 else None) for _ in range(2))
    if kind == "loss":
        return f"loss = loss + (w * {draw.choice([x, x, f'{x}.clone()', f'T.flip({x}, 0)'])} * 2).sum()"
    if kind == "name":
        return f"t{len(names)} = {draw.choice([*VALUES, *['{x}'] * 6]).format(x=x, y=y)}"
    if draw.random() < 0.4:
        x = f"({draw.choice(VALUES).format(x=x, y=y)})"
    return draw.choice(OUR_WRITES if kind == "ours" else THEIR_WRITES).format(out=viewed(view), x=x, y=y)


def random_program(seed):
    """Eager PyTorch accepts each of its calls."""
    draw = random.Random(seed)
    rows = draw.choice([(4, 4, 4), (4, 4, 4), (5, 6, 7)])
    positions, scalars = draw.sample(range(4), 3), draw.sample([2.0, 3.0, -1.0, 5.0], 3)
    calls = [
        Call(n, tuple(draw.choice([0, 1, 4, 16, 29]) for _ in range(3)), i, draw.randrange(4), v)
        for n, i, v in zip(rows, positions, scalars, strict=True)
    ]
    layouts = tuple(draw.choice(["dense", *LAYOUTS]) for _ in range(3))
    program = Program((), layouts, draw.random() < 0.2, draw.choice([None, None, True]), tuple(calls))
    kinds = ["ours", *draw.choices(["ours", "name", "theirs", "loss"], [4, 4, 3, 2], k=draw.randint(1, 5))]
    draw.shuffle(kinds)
    names, lines = ["a", "b", "c"], ["loss = torch.zeros((), device=a.device)"]
    for kind in kinds:
        for _ in range(20):
            line = _statement(draw, names, kind)
            if _runs_eagerly(program._replace(lines=(*lines, line, "return (loss,)"))):
                lines.append(line)
                names += [f"t{len(names)}"] * 2 * (kind == "name")
                break
    launches = []
    with launcher.observe(lambda launch, tensors: launches.append(launch)):
        _runs_eagerly(program._replace(lines=(*lines, "return (loss,)"), calls=program.calls[:1]))
    if not launches:
        lines.append("loss = loss + T.flip(a, 0)[0].sum()")
    results = draw.sample(sorted(set(names)), draw.randint(0, 2))
    return program._replace(lines=(*lines, f"return [{', '.join(['loss', *results])}]"))
