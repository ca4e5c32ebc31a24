"""Every kind of tokenizer file gives the right ids, or an error that names it."""

import json

import pytest

from gpt2asm._base.errors import FileError, FormatError, InputError
from gpt2asm._formats.tokenizer import open_tokenizer
from support import tiny

pytestmark = pytest.mark.portable

# Ids are not in the order of the merges, and "bc" is learnt before "ab".
VOCAB = {"<|endoftext|>": 0, "ab": 1, "a": 2, "b": 3, "c": 4, "Ġ": 5, "Ġa": 6, "bc": 7, "Ċ": 8}
MERGES = ["b c", "a b", "Ġ a"]
TEXT, IDS = "abc ab a\n", [2, 7, 5, 1, 6, 8]


def write_json(folder, model=None, **settings):
    content = {
        "added_tokens": [{"id": 0, "content": "<|endoftext|>", "special": True}],
        "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": False},
        "model": {"type": "BPE", "vocab": VOCAB, "merges": MERGES} | (model or {}),
    }
    path = folder / "tokenizer.json"
    path.write_text(json.dumps(content | settings, ensure_ascii=False), "utf-8")
    return path


def write_pair(folder, merges=MERGES, encoding="utf-8", newline="\n"):
    (folder / "vocab.json").write_text(json.dumps(VOCAB, ensure_ascii=False), encoding)
    (folder / "merges.txt").write_text("\n".join(["#version: 0.2", *merges, ""]), encoding, newline=newline)
    return folder


@pytest.fixture
def llmc(tmp_path):
    return open_tokenizer(tiny.write_tokenizer(tmp_path / "gpt2_tokenizer.bin", 300))


def test_llmc_file_encodes_by_rank(llmc):
    assert (llmc.size, llmc.eot_token) == (300, 299)
    assert llmc.encode("hello the é") == [257, 265, 258, 32, 267]
    assert llmc.encode("") == []


@pytest.mark.parametrize("text", ["a  b\r\n\t", "naïve 日本語 😀", "\0\ufeff", "<|endoftext|>"])
def test_text_round_trips(llmc, text):
    ids = llmc.encode(text)
    assert llmc.eot_token not in ids
    assert llmc.decode(ids) == text


def test_half_a_character(llmc):
    assert llmc.token_bytes(0xC3) == b"\xc3"
    assert llmc.decode([97, 0xC3]) == "a\ufffd"


@pytest.mark.parametrize("token", [-1, 300])
def test_id_out_of_range(llmc, token):
    with pytest.raises(InputError, match=f"id {token} is out of range"):
        llmc.decode([token])


def test_bad_text(llmc):
    with pytest.raises(InputError, match=r"lone surrogate.*character 2"):
        llmc.encode("ab\ud83d")
    with pytest.raises(InputError, match="got bytes"):
        llmc.encode(b"ab")
    with pytest.raises(InputError, match="white-space"):
        llmc.encode(" " * 2_000_000)
    assert len(llmc.encode(" " * 500_000 + "b")) == 500_001


@pytest.mark.parametrize(
    "write",
    [
        write_json,
        lambda folder: write_json(folder, {"merges": [merge.split() for merge in MERGES]}).parent,
        lambda folder: write_json(folder, truncation={"max_length": 2}),
        write_pair,
        lambda folder: write_pair(folder) / "merges.txt",
        lambda folder: write_pair(folder, encoding="utf-8-sig", newline="\r\n"),
    ],
    ids=["json", "merges-as-pairs", "truncation", "pair", "merges-named", "saved-on-windows"],
)
def test_own_vocabulary(tmp_path, write):
    tokenizer = open_tokenizer(write(tmp_path))
    assert (tokenizer.size, tokenizer.eot_token) == (9, 0)
    assert tokenizer.encode(TEXT) == IDS
    assert tokenizer.decode([0, *IDS]) == "<|endoftext|>" + TEXT
    with pytest.raises(InputError, match="no token for the byte 0x7a"):
        tokenizer.encode("az")


def test_suffix_in_capitals(tmp_path):
    assert open_tokenizer(write_json(tmp_path).rename(tmp_path / "mine.JSON")).encode(TEXT) == IDS


def test_second_version_of_the_json_format(tmp_path):
    rule = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
    splitter = {"type": "Split", "pattern": {"Regex": {"pattern": rule}}}
    path = write_json(tmp_path, {"byte_level": True}, pre_tokenizer=splitter)
    assert open_tokenizer(path).encode(TEXT) == IDS


def test_added_tokens_match_longest_first(tmp_path):
    added = [{"id": 9, "content": "é", "special": False}, {"id": 10, "content": "é é", "special": False}]
    tokenizer = open_tokenizer(write_json(tmp_path, added_tokens=added))
    assert tokenizer.encode("aé éabé") == [2, 10, 1, 9]
    assert tokenizer.decode([10]) == "é é"


def test_prefix_space(tmp_path):
    path = write_json(tmp_path, pre_tokenizer={"type": "ByteLevel", "add_prefix_space": True})
    assert open_tokenizer(path).encode("a") == open_tokenizer(path).encode(" a") == [6]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"normalizer": {"type": "Unheard"}}, "the tokenizers library refuses it"),
        ({"model": {"vocab": VOCAB | {"d": 10**12}}}, "ids count up"),
        ({"model": {"merges": ["c c"]}}, "'cc'"),
        ({"model": {"vocab": []}}, "byte-level BPE"),
    ],
)
def test_a_damaged_tokenizer_is_refused(tmp_path, settings, cause):
    with pytest.raises(FormatError, match=rf"tokenizer\.json: .*{cause}"):
        open_tokenizer(write_json(tmp_path, **settings))


@pytest.mark.parametrize("keep", [0, 3, 100, -1])
@pytest.mark.parametrize("write", [write_json, lambda folder: tiny.write_tokenizer(folder / "t.bin", 300)])
def test_truncated_file(tmp_path, write, keep):
    path = write(tmp_path)
    path.write_bytes(path.read_bytes()[:keep])
    with pytest.raises(FormatError, match=path.name):
        open_tokenizer(path)


def test_truncated_merges(tmp_path):
    with pytest.raises(FormatError, match=r"merges\.txt: truncated"):
        open_tokenizer(write_pair(tmp_path, MERGES[:-1]))


def test_folder_without_a_tokenizer(tmp_path):
    with pytest.raises(FileError, match=r"has no tokenizer\.json"):
        open_tokenizer(tmp_path)


@pytest.mark.real
def test_gpt2_gives_the_same_ids_from_every_file(tmp_path):
    hub = open_tokenizer("gpt2")
    assert (hub.size, hub.eot_token) == (50257, 50256)
    assert hub.encode("Hello world<|endoftext|>") == [15496, 995, 27, 91, 437, 1659, 5239, 91, 29]

    (tmp_path / "gpt2_tokenizer.bin").write_bytes(hub.to_llmc(hub.eot_token))
    model = json.loads(hub.path.read_bytes())["model"]
    (tmp_path / "vocab.json").write_text(json.dumps(model["vocab"]))
    (tmp_path / "merges.txt").write_text("\n".join(model["merges"]), "utf-8")
    text = hub.decode(range(hub.size))
    for name in ("gpt2_tokenizer.bin", "vocab.json"):
        assert open_tokenizer(tmp_path / name).encode(text) == hub.encode(text)


@pytest.mark.parametrize("text", [TEXT, "c", "abcabc bcab\n\n a", "ab" * 250])
def test_a_first_short_text_gets_the_same_ids_from_fewer_tokens(tmp_path, text):
    tokenizer = open_tokenizer(write_json(tmp_path))
    first = tokenizer.encode(text)
    assert "_encoding" not in vars(tokenizer)
    assert first == tokenizer.encode(text)
    assert "_encoding" in vars(tokenizer)
