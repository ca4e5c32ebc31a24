"""PyTorch's files are read exactly, their code never runs, and damage gets a one-line error."""

import contextlib
import functools
import random

import numpy as np
import pytest

from gpt2asm._base.errors import FormatError
from gpt2asm._formats import open_checkpoint
from support import kinds, tiny, torch_files
from support.torch_files import Call, View

pytestmark = pytest.mark.portable

WEIGHTS = tiny.random_weights()
TENSORS = tiny.named_tensors(WEIGHTS)


@pytest.fixture(params=["zip", "legacy"])
def save(request, tmp_path):
    """Saves a value beside the config.json of WEIGHTS."""
    kinds.take_tensors(tiny.write_huggingface(tmp_path, WEIGHTS))
    return functools.partial(torch_files.save, path=tmp_path / "best.pt", legacy=request.param == "legacy")


def assert_holds(path, expected):
    found = tiny.named_tensors(open_checkpoint(path).read())
    for name, tensor in expected.items():
        np.testing.assert_array_equal(found[name], tensor, name)


def test_views_of_one_storage(save):
    storage = np.concatenate([tensor.T.ravel() for tensor in TENSORS.values()])
    views, offset = {}, 0
    for name, tensor in TENSORS.items():
        views[name] = View(storage, offset, tensor.shape, (1, len(tensor))[: tensor.ndim])
        offset += tensor.size
    views["wpe.weight"] = Call("torch._utils._rebuild_parameter", (views["wpe.weight"], True, {}))
    assert_holds(save(views), TENSORS)


def test_fp16_and_bf16(save):
    halves = {name: tensor.astype(np.float16) for name, tensor in TENSORS.items()}
    assert_holds(save(halves), halves)
    tops = {name: (tensor.view(np.uint32) >> 16).astype(np.uint16) for name, tensor in TENSORS.items()}
    assert_holds(save(tops), {name: (top.astype(np.uint32) << 16).view("f") for name, top in tops.items()})


def test_code_is_not_run(save, tmp_path):
    call = Call("os.mkdir", (str(tmp_path / "ran"),))
    with pytest.raises(FormatError, match="plain tensor as 'extra'"):
        open_checkpoint(save(TENSORS | {"extra": call}))
    path = tiny.write_nanogpt(tmp_path / "best.pt", WEIGHTS, save=lambda value, _: save(value | {"x": call}))
    assert_holds(path, TENSORS)
    assert not (tmp_path / "ran").exists()


def test_a_whole_pickled_model_is_refused(save):
    with pytest.raises(FormatError, match="expected a state dict"):
        open_checkpoint(save(Call("transformers.GPT2LMHeadModel", ())))


@pytest.mark.parametrize(
    ("offset", "strides"), [(1, (32, 1)), (0, (33, 1)), (-1, (32, 1)), (0, (32, -1)), (0, (1,))]
)
def test_a_view_must_lie_in_its_storage(save, offset, strides):
    with pytest.raises(FormatError, match=r"wte\.weight"):
        open_checkpoint(save(TENSORS | {"wte.weight": View(WEIGHTS.wte, offset, (300, 32), strides)}))


def test_a_small_file_cannot_describe_a_huge_model(save, tmp_path):
    tiny.write_huggingface(tmp_path, WEIGHTS, vocab_size=10**6)
    with pytest.raises(FormatError, match="overlap"):
        open_checkpoint(save(TENSORS | {"wte.weight": View(WEIGHTS.wte, 0, (10**6, 32), (0, 1))}))


@pytest.mark.parametrize("keep", [30, 1000, -1])
def test_truncated(save, keep):
    path = save(TENSORS)
    path.write_bytes(path.read_bytes()[:keep])
    with pytest.raises(FormatError, match=r"best\.pt: truncated"):
        open_checkpoint(path)


def test_damage_raises_only_format_errors(save):
    path, chance = save(TENSORS), random.Random(0)
    whole, refused = path.read_bytes(), 0
    for _ in range(100):
        data = bytearray(whole)
        data[chance.randrange(-1500, 3000)] = chance.randrange(256)
        path.write_bytes(data)
        refused += 1
        with contextlib.suppress(FormatError):
            open_checkpoint(path).read()
            refused -= 1
    assert refused > 20
