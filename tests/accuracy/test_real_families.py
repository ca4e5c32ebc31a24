"""Pythia and SmolLM2 on their real weights. With -s, these print the figures in docs/precision.md."""

import hashlib

import pytest

import gpt2asm
from gpt2asm._formats import open_checkpoint, read_tokens
from gpt2asm._formats.tokenizer import open_tokenizer
from gpt2asm._prepare.packing import _check_narrow_sums
from support import families

from .test_accuracy import HELD_OUT, assert_close

pytestmark = [pytest.mark.real, pytest.mark.slow]

TEXT = "In 1999,  the cafe\u0301 sold\n\n12 pies."
# The ids of that text from each model's tokenizer.json, and hashes of its logits in fp32 and in int8.
PYTHIA_IDS = [688, 7544, 13, 50276, 783, 36241, 4211, 187, 187, 805, 268, 447, 15]
KNOWN = {
    "EleutherAI/pythia-70m": (PYTHIA_IDS, "cb9627baa6f1b210", "bf5476863f2e4d29"),
    "EleutherAI/pythia-160m": (PYTHIA_IDS, "7e16a0f14519663a", "3892f8105701e9a0"),
    "HuggingFaceTB/SmolLM2-135M": (
        [788, 216, 33, 41, 41, 41, 28, 216, 260, 1020, 4565, 151, 219, 3459, 1116, 33, 34, 42801, 30],
        "6481568248b75e66",
        "fc9f7ab86eab5d7b",
    ),
}


@pytest.fixture(scope="module", params=families.REAL)
def name(request):
    return families.downloaded(request.param)


@pytest.fixture(scope="module")
def fp32(name):
    with gpt2asm.load(name) as model:
        yield model


def test_ids_and_bits(name, fp32, every_backend):
    ids, *hashes = KNOWN[name]
    assert fp32.encode(TEXT) == ids
    assert (fp32.config.bos_token, fp32.config.eot_token) == (0, 0)
    for precision, wanted in zip(("fp32", "int8"), hashes, strict=True):
        with gpt2asm.load(name, precision=precision, backend=every_backend) as model:
            assert hashlib.sha256(model.logits(ids).tobytes()).hexdigest()[:16] == wanted


def check_int8(request, name, fp32, texts):
    windows = [fp32.encode(text)[:1024] for text in texts]
    assert set(map(len, windows)) == {1024}
    references = list(map(fp32.logits, windows))
    for attention in "fp32", "int8":
        with gpt2asm.load(name, precision="int8", attention=attention) as model:
            assert_close(request, model, windows, references, kl=0.006, disagreement=0.06)


def test_int8_on_prose_and_code(request, name, fp32):
    check_int8(request, name, fp32, [texts[0] for texts in HELD_OUT.values()])


def test_int8_on_shakespeare(request, name, fp32, llmc_data):
    ids = read_tokens(llmc_data / "tiny_shakespeare_val.bin")[:3000].tolist()
    text = open_tokenizer("gpt2").decode(ids).replace("<|endoftext|>", "")
    check_int8(request, name, fp32, [text, text[len(text) // 2 :]])


def test_drafted_text_is_undrafted_text(name, fp32):
    with gpt2asm.load(name, draft="int8") as drafted:
        for options in {"temperature": 0, "seed": 1}, {"top_k": 50, "seed": 1}:
            wanted = fp32.generate("The harbour", max_tokens=24, **options)
            assert drafted.generate("The harbour", max_tokens=24, **options) == wanted


def test_the_bound_on_narrow_sums_admits_them(name):
    _check_narrow_sums(open_checkpoint(name).read())
