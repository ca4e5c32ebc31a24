"""Files that transformers and torch.save really write give the logits and the ids that they give."""

import numpy as np
import pytest
import torch
import transformers

import gpt2asm
from gpt2asm._formats.tokenizer.byte_bpe import LETTERS
from support import kinds, reference, tiny
from support.kinds import BOUND, IDS, SETTINGS


def theirs(model):
    with torch.no_grad():
        return model.eval()(torch.tensor([IDS])).logits[0].numpy()


def ours(source):
    with gpt2asm.load(source, threads=1) as model:
        return model.logits(IDS)


def build(folder, weights):
    return transformers.GPT2LMHeadModel.from_pretrained(tiny.write_huggingface(folder, weights))


def assert_close(found, expected):
    miss = np.abs(found - expected).max()
    print(f"largest difference {miss:.1e}")
    assert miss < BOUND


@pytest.mark.parametrize("name", SETTINGS)
def test_each_setting(tmp_path, name):
    weights = kinds.weights_with(**{name: SETTINGS[name]})
    model = build(tmp_path / "built", weights)
    model.save_pretrained(tmp_path / "saved")
    assert_close(ours(tmp_path / "saved"), theirs(model))
    miss = np.abs(reference.logits(kinds.ignoring(name, weights), IDS) - theirs(model)).max()
    print(f"without {name}: {miss:.1e}")
    assert miss > 10 * BOUND


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("form", ["shards", "zip", "legacy", "base model"])
def test_each_way_of_storing(tmp_path, form, dtype):
    model, folder = build(tmp_path / "built", kinds.weights_with()).to(dtype), tmp_path / "saved"
    if form == "shards":
        model.save_pretrained(folder, max_shard_size="30KB")
        assert (folder / "model.safetensors.index.json").exists()
    elif form == "base model":
        model.transformer.save_pretrained(folder)
    else:
        model.config.save_pretrained(folder)
        state = model.state_dict()
        state["transformer.h.0.attn.bias"] = torch.ones(64, 64, dtype=torch.bool).tril()[None, None]
        state["transformer.h.0.attn.masked_bias"] = torch.tensor(-1e4)
        state["transformer.wpe.weight"] = state["transformer.wpe.weight"].T.repeat(2, 1)[32:].T  # a view
        torch.save(state, folder / "pytorch_model.bin", _use_new_zipfile_serialization=form == "zip")
    assert_close(ours(folder), theirs(model.float()))


@pytest.mark.parametrize("protocol", [2, 5])
@pytest.mark.parametrize(("bias", "prefix"), [(True, ""), (False, "_orig_mod.")])
def test_nanogpt(tmp_path, bias, prefix, protocol):
    weights = kinds.weights_with(activation_function="gelu")
    weights = weights if bias else kinds.without_biases(weights)
    model = build(tmp_path / "built", weights)
    expected = theirs(model)
    optimizer = torch.optim.AdamW(model.parameters())
    model(torch.tensor([IDS])).logits.sum().backward()

    def save(checkpoint, path):
        state = {name: torch.tensor(array) for name, array in checkpoint["model"].items()}
        optimizer.step()
        real = {"model": state, "optimizer": optimizer.state_dict(), "best_val_loss": torch.tensor(3.0)}
        torch.save(checkpoint | real | {"rng": np.random.get_state()}, path, pickle_protocol=protocol)

    path = tiny.write_nanogpt(tmp_path / "ckpt.pt", weights, bias=bias, prefix=prefix, save=save)
    assert_close(ours(path), expected)


@pytest.mark.parametrize("add_prefix_space", [False, True])
def test_added_tokens_and_another_end_of_text(tmp_path, add_prefix_space):
    vocab = {word: token for token, word in enumerate([*LETTERS, "he", "<|endoftext|>"])}
    tokenizer = transformers.GPT2Tokenizer(vocab, [("h", "e")], add_prefix_space=add_prefix_space)
    tokenizer.add_special_tokens({"eos_token": "</s>", "pad_token": "<pad>"})
    tokenizer.add_tokens(["<name>", "café"])
    tokenizer.save_pretrained(tiny.write_huggingface(tmp_path, kinds.weights_with(), eos_token_id=50256))
    text = "the <name>'s café, he said"
    with gpt2asm.load(tmp_path, threads=1) as model:
        assert model.encode(text) == tokenizer.encode(text)
        assert model.config.eot_token == tokenizer.eos_token_id


@pytest.mark.parametrize("real", [False, True], ids=["tiny", "gpt2"])
def test_hidden_states(tmp_path, real):
    source = "openai-community/gpt2" if real else tiny.write_huggingface(tmp_path, kinds.weights_with())
    with torch.no_grad(), gpt2asm.load(source) as model:
        outputs = transformers.GPT2Model.from_pretrained(source)(
            torch.tensor([IDS]), output_hidden_states=True
        )
        wanted = torch.cat(outputs.hidden_states).numpy()
        misses = abs(model.hidden_states(IDS) - wanted).max((1, 2)) / abs(wanted).max((1, 2))
    print(f"largest difference {misses.max():.1e} of a layer's largest value")
    assert misses.max() < 1e-4


@pytest.mark.parametrize("name", ["lm_head.weight", "lm_head.decoder.weight"])
def test_a_stored_head_that_differs_from_tied_embeddings(tmp_path, name):
    weights = kinds.weights_with()
    tensors = {f"transformer.{key}": tensor for key, tensor in tiny.named_tensors(weights).items()}
    tiny.write_huggingface(tmp_path, weights, tensors=tensors | {name: -weights.wte})
    assert_close(ours(tmp_path), theirs(transformers.GPT2LMHeadModel.from_pretrained(tmp_path)))
