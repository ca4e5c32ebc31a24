"""Small tokenizers of every kind, trained by the libraries that people train theirs with."""

import io
from functools import cache

import tokenizers
from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers

EOT = "<|endoftext|>"
MOST_IDS = 640  # No kind has more, even with the hundred that T5Tokenizer adds.
TEXTS = [
    "The ferry left Skerrow before the rain, and it's 12 miles.",
    "今天的雨很大。 船不开\uff0c 我们 回家。",
    "今日は雨です。 フェリーが 出ません。",
    "Él bebió un café crème à Zürich, naïve garçon.",
    "Rain 🌧 and boats ⛵🚤 go home 👩‍👩‍👧 now",
]
# These have what the tokenizers never saw, what a normalizer changes, and odd white space.
HARD_TEXTS = [
    "雪 鬱蒼たる森 🦑🦑 ǅ end",
    "The \ufb01ne RAIN cafe\u0301 \uff21\uff22 ｶ ½ İ ㍿ x",
    "  two  spaces\tand\n\nlines\u3000wide \u00a0 ",
    "Skerrow  Skerrow, inSkerrowed isn't . so",
]


def _train(tokenizer, size, special, **options):
    tokenizer.train_from_iterator(TEXTS * 2, size, special_tokens=special, show_progress=False, **options)
    return Tokenizer.from_str(tokenizer.to_str())


def byte_level(**options):
    return _train(tokenizers.ByteLevelBPETokenizer(**options), 330, [EOT, "<s>", "</s>"])


def no_special_token():
    return _train(tokenizers.ByteLevelBPETokenizer(), 330, [])


def prefix_space():
    return byte_level(add_prefix_space=True)


def normalizing():
    tokenizer = byte_level()
    tokenizer.normalizer = normalizers.Sequence([normalizers.NFKC(), normalizers.Lowercase()])
    return tokenizer


def added_tokens():
    tokenizer = byte_level()
    tokenizer.add_tokens(["Skerrow", "フェリー"])
    return tokenizer


def stripping_tokens():
    tokenizer = byte_level()
    tokenizer.add_tokens([AddedToken("Skerrow", lstrip=True, rstrip=True), AddedToken("船", lstrip=True)])
    return tokenizer


def word_piece():
    return _train(tokenizers.BertWordPieceTokenizer(), 200, ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"])


def unigram():
    return _train(
        tokenizers.SentencePieceUnigramTokenizer(), 130, ["<s>", "</s>", "<unk>"], unk_token="<unk>"
    )


def character_bpe():
    return _train(tokenizers.SentencePieceBPETokenizer(), 160, ["<unk>", "<s>", "</s>"])


def word_suffix_bpe():
    return _train(tokenizers.CharBPETokenizer(), 200, ["<unk>", "<s>", "</s>"])


def byte_fallback():
    """Llama's kind. Its letters are ASCII, so all other characters are spelt in bytes."""
    special, merges = ["<unk>", "<s>", "</s>"], [("▁", "t"), ("h", "e"), ("▁t", "he"), ("i", "n")]
    pieces = [*special, *(f"<0x{n:02X}>" for n in range(256)), "▁", *map(chr, range(33, 127))]
    vocab = {piece: token for token, piece in enumerate([*pieces, *map("".join, merges)])}
    tokenizer = Tokenizer(models.BPE(vocab, merges, unk_token="<unk>", byte_fallback=True))
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1)]
    tokenizer.decoder = decoders.Sequence(steps)
    tokenizer.add_special_tokens(special)
    return tokenizer


BYTE_LEVEL = [byte_level, no_special_token, prefix_space, normalizing, added_tokens, stripping_tokens]
OTHERS = [word_piece, unigram, character_bpe, word_suffix_bpe, byte_fallback]
LIBRARY = {build.__name__: cache(build) for build in BYTE_LEVEL + OTHERS}

SENTENCEPIECE = {
    "spm_unigram": {"model_type": "unigram", "vocab_size": 120},
    "spm_t5": {
        "model_type": "unigram",
        "vocab_size": 120,
        "pad_id": 0,
        "eos_id": 1,
        "unk_id": 2,
        "bos_id": 3,
    },
    "spm_bpe": {"model_type": "bpe", "vocab_size": 160},
    "spm_bytes": {"model_type": "bpe", "vocab_size": 420, "byte_fallback": True},
    "spm_characters": {"model_type": "char", "vocab_size": 120},
}


@cache
def sentencepiece_model(kind):
    """The bytes of a model file."""
    import sentencepiece

    options = SENTENCEPIECE[kind] | {"hard_vocab_limit": False, "minloglevel": 2, "num_threads": 1}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TEXTS * 2), model_writer=(file := io.BytesIO()), **options
    )
    return file.getvalue()
