"""Hub names: what is downloaded and when, against a stand-in for the hub's client."""

import hashlib
import subprocess
import sys
from pathlib import Path

import huggingface_hub
import pytest
from huggingface_hub import constants, errors

from gpt2asm._base.errors import FileError, FormatError
from gpt2asm._formats import hub, open_checkpoint
from support import kinds, tiny, trainers
from support.systems import WINDOWS, link

pytestmark = pytest.mark.portable

COMMIT = "c" * 40


@pytest.fixture
def downloads(tmp_path, monkeypatch):
    """Serve the folder `remote` as owner/model, and list the files asked for."""
    remote = tiny.write_huggingface(tmp_path / "remote", tiny.random_weights())
    cache = tmp_path / "cache" / "models--owner--model"
    asked = []

    def download(model, filename, *, revision):
        asked.append(filename)
        if model != "owner/model":
            raise ConnectionError("no route\nand a second line")
        for folder in ("refs", "blobs", f"snapshots/{COMMIT}", f".no_exist/{COMMIT}"):
            (cache / folder).mkdir(parents=True, exist_ok=True)
        (cache / "refs" / "main").write_text(COMMIT)
        if not (remote / filename).exists():
            (cache / ".no_exist" / COMMIT / filename).touch()
            raise errors.EntryNotFoundError(filename)
        data = (remote / filename).read_bytes()
        blob = cache / "blobs" / hashlib.sha256(data).hexdigest()
        blob.write_bytes(data)
        link(path := cache / "snapshots" / COMMIT / filename, blob)
        return str(path)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache.parent))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    return asked


def is_known_by(name, identity):
    """A cache that has no symbolic links does not say what a file's hash is, so its size and times serve."""
    data = Path("remote", name).read_bytes()
    return (f"{len(data)}-" if WINDOWS else hashlib.sha256(data).hexdigest()) in identity


def test_only_what_is_needed_is_downloaded_once(downloads):
    checkpoint = open_checkpoint("owner/model")
    assert downloads == ["config.json", "model.safetensors", "generation_config.json"]
    assert is_known_by("model.safetensors", checkpoint.identity)
    assert checkpoint.tokenizer.path is None
    downloads.clear()
    assert open_checkpoint("owner/model").tokenizer.path is None
    assert downloads == []


def test_shards_are_downloaded_and_other_weights_are_not(downloads):
    kinds.shard(Path("remote"), "model.safetensors")
    Path("remote/pytorch_model.bin").touch()
    before = open_checkpoint("owner/model").identity
    shards = ["0-model.safetensors", "1-model.safetensors"]
    assert downloads[:-1] == ["config.json", "model.safetensors", "model.safetensors.index.json", *shards]
    assert all(is_known_by(name, before) for name in shards)


def test_a_model_with_only_pytorch_weights(downloads):
    kinds.as_pytorch(Path("remote"))
    assert open_checkpoint("owner/model").files[-1].name == downloads[-2] == "pytorch_model.bin"


def test_a_refused_model_costs_no_weights(downloads):
    tiny.write_huggingface("remote", tiny.random_weights(), model_type="mamba")
    with pytest.raises(FormatError, match="model_type"):
        open_checkpoint("owner/model")
    assert downloads == ["config.json"]


@pytest.mark.parametrize(
    "source",
    ["gpt2_124M.bin", "modle", "./a/b", "a/b/c", "a/model.bin", "remote/typo", "~/a/b", Path("owner/model")],
)
def test_a_mistyped_path_is_a_missing_file(downloads, source):
    with pytest.raises(FileError, match=r"no such file or folder$"):
        open_checkpoint(source)
    assert downloads == []


def test_a_failed_download_is_one_line(downloads):
    with pytest.raises(FileError, match=r"^owner/other: .*cannot download its config\.json: no route$"):
        open_checkpoint("owner/other")


@pytest.mark.real
def test_a_file_that_the_hub_lacks_is_not_a_failed_download():
    assert hub.find("openai-community/gpt2", "added_tokens.json") is None


@pytest.mark.real
def test_a_cached_model_opens_without_the_hubs_client():
    script = (
        "import sys; from gpt2asm import _formats; from gpt2asm._formats import tokenizer;"
        "tokenizer.open_tokenizer(_formats.open_checkpoint('gpt2').tokenizer.path).encode('Hello');"
        "print('huggingface_hub.file_download' in sys.modules)"
    )
    assert open_checkpoint("gpt2").tokenizer.path.name == "tokenizer.json"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"


@pytest.mark.parametrize("with_config", [False, True])
def test_an_adapter_on_the_hub(downloads, tmp_path, with_config):
    base = tiny.write_huggingface(tmp_path / "base", tiny.random_weights())
    kinds.take_tensors(trainers.write_lora(tmp_path / "remote", base, trainers.factors("lm_head", 32, 300)))
    if not with_config:
        Path("remote/config.json").unlink()
    assert list(open_checkpoint("owner/model").updates) == ["lm_head.weight"]
    downloads.clear()
    open_checkpoint("owner/model")
    assert downloads == []


def test_an_adapters_base_on_the_hub(downloads, tmp_path):
    folder = trainers.write_lora(tmp_path / "lora", "owner/model", trainers.factors("lm_head", 32, 300))
    assert open_checkpoint(folder).identity.endswith(open_checkpoint("owner/model").identity)
    assert downloads.count("model.safetensors") == 1
