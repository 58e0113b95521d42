"""examples/chat.py on GGUF files, tiny ones and SmolLM2, against NumPy and against llama.cpp."""

import importlib
import json
import subprocess
from pathlib import Path
from types import SimpleNamespace

import gguf_files
import numpy as np
import pytest
from llama_reference import following

import shaderloom as sl

EXAMPLES = Path(__file__).parents[3] / "examples"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"

# The characters that stand for bytes in a byte-level vocabulary.
SHOWN = [*range(33, 127), *range(161, 173), *range(174, 256)]
BYTES = [*map(chr, SHOWN), *map(chr, range(256, 512 - len(SHOWN)))]
MERGES = ["1 2", "12 3", "123 4", "h e", "Ġ he", "' S", "Ċ Ċ", "- a"]
CONTROLS = ["<|bos|>", "<|turn|>", "<|end|>"]
TOKENS = [*BYTES, *(merge.replace(" ", "") for merge in MERGES), "whole", *CONTROLS, "<think>"]
TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}"
    "{% if message.role == 'system' %}{{ raise_exception('no system role') }}{% endif %}"
    "<|turn|>{{ message.role }}:{{ message.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|turn|>assistant:{% endif %}"
)
TINY = {
    "hidden_size": 256,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "rope_theta": 100.0,
    "rms_norm_eps": 1e-2,
}
LLAMA3 = {
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
#: For each architecture: its config, the ends of its further weights' names, and its tokenizer.
MODELS = {
    "llama": (TINY | {"rope_scaling": LLAMA3}, ("lm_head.weight",), "llama-bpe"),
    "qwen2": (TINY, ("_proj.bias",), "qwen2"),
    "qwen3": (TINY | {"head_dim": 64}, ("q_norm.weight", "k_norm.weight"), "qwen2"),
}
#: For each kind of file, the format of most matrices, and those of some others.
MIXES = {
    "F16": ("F16", {"ffn_up": "BF16"}),
    "Q8_0": ("Q8_0", {}),
    "Q4_0": ("Q4_0", {"blk.0.ffn_down": "Q4_1", "blk.1.attn_k": "F16"}),
    "Q4_K_M": ("Q4_K", {"blk.1.attn_v": "Q6_K", "token_embd": "Q6_K"}),
    "Q5_1": ("Q5_1", {}),
}
PROMPT = [5, 200, 17, 3, 99, 100, 101, 0, 210, 42]


@pytest.fixture(scope="module")
def example():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(EXAMPLES)
        names = ("llama", "gguf_file", "chat")
        return SimpleNamespace(**{name: importlib.import_module(name) for name in names})


@pytest.fixture
def write_tiny(example, tmp_path, rng):
    def write(architecture="llama", mix="F16", metadata=None, extra=None):
        config, further, pre = MODELS.get(architecture, MODELS["llama"])
        sizes = example.llama.Config(len(TOKENS), 256, 256, 2, 8, 2, config.get("head_dim", 32))
        weights = example.llama.random_weights(sizes)
        for name, shape in example.llama.weight_shapes(sizes, optional=True).items():
            if name.endswith(further):
                weights[name] = rng.standard_normal(shape) * (0.1 if len(shape) == 2 else 1)
        text = gguf_files.vocabulary(pre, TOKENS, MERGES, CONTROLS, ["<think>"]) | {
            "tokenizer.ggml.bos_token_id": TOKENS.index("<|bos|>"),
            "tokenizer.ggml.eos_token_id": TOKENS.index("<|end|>"),
            "tokenizer.chat_template": TEMPLATE,
        }
        usual, others = MIXES[mix]
        path = tmp_path / "tiny.gguf"
        return path, gguf_files.write(
            path,
            architecture,
            config,
            weights | (extra or {}),
            text | (metadata or {}),
            lambda name: next((kind for part, kind in others.items() if part in name), usual),
        )

    return write


def load(example, device, path, **options):
    config, weights, *text = example.chat.read_model(path)
    model = example.llama.Llama(device, config, weights, **{"capacity": 64} | options)
    return model, example.chat.Language(*text)


def error(logits, expected):
    return np.sqrt(np.mean((logits - expected) ** 2)) / expected.std()


@pytest.mark.parametrize(
    ("architecture", "mix", "precision", "allowed"),
    [
        ("llama", "F16", "f32", 1e-4),
        ("qwen2", "F16", "f32", 1e-4),
        ("qwen3", "F16", "f32", 1e-4),
        pytest.param("llama", "Q4_K_M", "f16", 2e-2, marks=pytest.mark.slow),
        pytest.param("qwen2", "Q4_0", "f32", 1e-4, marks=pytest.mark.slow),
        pytest.param("qwen3", "Q8_0", "f16", 2e-2, marks=pytest.mark.slow),
    ],
)
def test_logits_equal_the_reference(
    example, device, write_tiny, architecture, mix, precision, allowed
):
    path, weights = write_tiny(architecture, mix)
    model, _ = load(example, device, path, precision=precision)
    logits = [model.logits(tokens) for tokens in (PROMPT, [7], [8])]
    expected = following(MODELS[architecture][0], weights, PROMPT, [7, 8, 0])
    assert error(np.array(logits), expected) < allowed
    if mix == "Q4_K_M":  # v in a format of its own adds a product, and no copy
        assert len(model.decode.plan()) <= 5 + 6 + 4


@pytest.mark.parametrize(
    ("architecture", "pieces"),
    [
        ("llama", "<|bos|> whole Ġhe 123 4 <think> 'S -a Ã © ĊĊ <|end|>"),
        ("qwen2", "w h o l e Ġhe 1 2 3 4 <think> 'S -a Ã © ĊĊ <|end|>"),
    ],
)
def test_text_is_cut_as_the_file_says(example, write_tiny, architecture, pieces):
    template = {"tokenizer.chat_template": "{{ messages[0].content + eos_token }}"}
    language = example.chat.Language(
        *example.chat.read_model(write_tiny(architecture, metadata=template)[0])[2:]
    )
    text = "whole he1234<think>'S-aé\n\n"
    tokens = language.prompt([{"role": "user", "content": text}])
    assert [TOKENS[token] for token in tokens] == pieces.split()
    assert language.tokenizer.decode(tokens) == text
    assert language.ends == {TOKENS.index("<|end|>")}


class Scripted:
    """Stands for a model that always gives one reply, and keeps what it was fed."""

    def __init__(self, reply):
        self.reply, self.length, self.held, self.fed = reply, 0, [], []

    def generate(self, tokens, choose):
        self.fed.append(tokens)
        self.held = self.held[: self.length]
        for token in self.reply:
            self.held += tokens
            self.length, tokens = len(self.held), [token]
            yield token


def test_a_chat_follows_the_template_and_feeds_only_what_is_new(example, write_tiny, capsys):
    language = example.chat.Language(*example.chat.read_model(write_tiny()[0])[2:])
    model = Scripted([TOKENS.index(piece) for piece in ("Ã", "©", "Ġhe", "<|end|>", "x")])
    chat = example.chat.Chat(model, language, None)
    for message in ("a", "b"):
        chat.answer(message, 9)
    assert capsys.readouterr().out == "é he\né he\n"
    second = "<|end|><|turn|>user:b<|end|><|turn|>assistant:"
    held, fed = (language.tokenizer.decode(each, False) for each in (model.held, model.fed[1]))
    assert fed == second
    assert held == f"<|bos|><|turn|>user:a<|end|><|turn|>assistant:é he{second}é he"


def test_sampling_keeps_to_the_odds(example):
    logits = np.log(np.float32([0.05, 0.5, 0.15, 0.3]))
    for options, odds in [
        ((1, 0, 1), [0.05, 0.5, 0.15, 0.3]),
        ((1, 2, 1), [0, 0.5, 0, 0.3]),
        ((1, 9, 0.9), [0, 0.5, 0.15, 0.3]),
        ((1, 9, 0), [0, 1, 0, 0]),
        ((0.5, 9, 1), np.exp(2 * logits)),
    ]:
        choose = example.chat.sampler(*options, 0)
        counts = np.bincount([choose(logits) for _ in range(1500)], minlength=4)
        np.testing.assert_allclose(counts / 1500, odds / np.sum(odds), atol=0.04)
        assert ((counts == 0) == np.equal(odds, 0)).all()


@pytest.mark.slow
def test_a_seed_repeats_a_chat(example, write_tiny, capsys):
    options = ["--model", str(write_tiny()[0]), "--max-tokens", "9", "--temperature", "9"]
    replies = []
    for seed in "112":
        example.chat.main([*options, "--capacity", "64", "--seed", seed, "hello"])
        replies.append(capsys.readouterr().out)
    assert replies[0] == replies[1] != replies[2]


@pytest.mark.parametrize(
    ("file", "cause"),
    [
        ({"architecture": "gemma2"}, "'gemma2', and what runs here is llama, qwen2, qwen3"),
        ({"mix": "Q5_1"}, "Q5_1 does not run here"),
        ({"metadata": {"llama.rope.scaling.type": "yarn"}}, "'yarn'"),
        ({"metadata": {"llama.expert_count": 8}}, "expert_count"),
        ({"metadata": {"llama.block_count": None}}, "block_count"),
        ({"metadata": {"llama.feed_forward_length": 128}}, "its sizes say"),
        ({"metadata": {"split.count": 2}}, "one part"),
        ({"metadata": {"tokenizer.ggml.model": "llama"}}, "what runs here is gpt2"),
        ({"metadata": {"tokenizer.ggml.pre": "tekken"}}, "'tekken'"),
        ({"metadata": {"tokenizer.ggml.merges": ["no such"]}}, "tokenizer cannot be read"),
        ({"metadata": {"tokenizer.chat_template": None}}, "no chat template"),
        ({"metadata": {"tokenizer.chat_template": "{{ ''.__class__.__mro__ }}"}}, "unsafe"),
        ({"extra": {"blk.0.ffn_up.bias": np.ones(256)}}, "it has blk.0.ffn_up.bias"),
        ({}, "no system role"),
    ],
)
def test_a_file_that_would_run_wrongly_is_refused(example, write_tiny, file, cause):
    with pytest.raises(sl.Error, match=cause):
        language = example.chat.Language(*example.chat.read_model(write_tiny(**file)[0])[2:])
        language.prompt([{"role": "system", "content": ""}])


@pytest.mark.parametrize("kept", [0, 3, 30, 900, -100])
def test_a_file_that_is_cut_short_is_refused(example, write_tiny, kept):
    path, _ = write_tiny()
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(sl.Error, match="not a whole GGUF file"):
        example.chat.read_model(path)


def llama_cpp(path, text):
    """Its tokens for a text, and its logits after them."""
    folder = path.with_suffix("")
    options = ["--save-logits", "--logits-output-dir", folder, "-dev", "none", "-t", "1"]
    command = ["llama-debug", "-m", path, "-p", text, "--no-escape", "-c", "256", *options]
    subprocess.run(command, check=True, capture_output=True)
    tokens, logits = (folder / f"llamacpp-{path.stem}{end}.bin" for end in ("-tokens", ""))
    return np.fromfile(tokens, np.int32).tolist(), np.fromfile(logits, np.float32)


TEXT = "Isaac Newton's 1687 book,  the “Principia”, explains why:\n\n1) an apple falls to the"


def read_as_llama_cpp_does(example, device, path, tokens, **options):
    """The logits after TEXT, of which the last token goes through the graph for decoding."""
    model, language = load(example, device, path, capacity=128, **options)
    own = list(language.tokenizer.encode(TEXT, add_special_tokens=False).ids)
    assert own in (tokens, tokens[1:])
    model.logits(tokens[:-1])
    return model.logits(tokens[-1:])


@pytest.mark.models
@pytest.mark.needs("llama-debug")
@pytest.mark.parametrize("architecture", MODELS)
def test_llama_cpp_reads_a_tiny_file_alike(example, device, write_tiny, architecture):
    path, _ = write_tiny(architecture)
    tokens, expected = llama_cpp(path, TEXT)
    logits = read_as_llama_cpp_does(example, device, path, tokens, precision="f32")
    assert error(logits, expected) < 5e-2  # it rounds the activations of one matrix to bf16


@pytest.fixture(scope="module")
def smollm2(example, tmp_path_factory):
    """The model as an f16 file, and llama.cpp's logits for it."""
    folder = example.chat.find_model(SMOL)
    _, weights, text, settings = example.chat.read_model(folder)
    tokenizer, config = json.loads(text), json.loads((folder / "config.json").read_text())
    tokens = sorted(tokenizer["model"]["vocab"], key=tokenizer["model"]["vocab"].get)
    controls = [each["content"] for each in tokenizer["added_tokens"]]
    metadata = gguf_files.vocabulary("smollm", tokens, tokenizer["model"]["merges"], controls)
    metadata["tokenizer.chat_template"] = settings["chat_template"]
    metadata["tokenizer.ggml.eos_token_id"] = tokens.index(settings["eos_token"])
    path = tmp_path_factory.mktemp("smollm2") / "F16.gguf"
    gguf_files.write(path, "llama", config, weights, metadata)
    return path, llama_cpp(path, TEXT)[1]


def quantized(path, mix):
    if not (result := path.with_stem(mix)).exists():
        subprocess.run(["llama-quantize", path, result, mix], check=True, capture_output=True)
    return result


@pytest.mark.models
@pytest.mark.needs("llama-debug", "llama-quantize")
@pytest.mark.parametrize("mix", ["Q4_K_M", "Q4_0", "Q8_0", "F16"])
def test_smollm2_gives_the_logits_of_llama_cpp(example, device, smollm2, mix):
    path = quantized(smollm2[0], mix)
    tokens, expected = llama_cpp(path, TEXT)
    logits = read_as_llama_cpp_does(example, device, path, tokens, precision="f16")
    allowed = 1e-2 if mix == "F16" else error(expected, smollm2[1])
    print(f"{mix}: {error(logits, expected):.4f} from llama.cpp, of {allowed:.4f} allowed")
    assert error(logits, expected) < allowed


@pytest.mark.models
@pytest.mark.needs("llama-debug", "llama-quantize")
def test_the_chat_example_answers_from_a_quantized_file(example, smollm2, capsys):
    options = ["--model", str(quantized(smollm2[0], "Q4_K_M")), "--system", "Be brief."]
    example.chat.main([*options, "--max-tokens", "10", "What is the capital of France?"])
    said = capsys.readouterr()
    assert "Paris" in said.out
    assert float(said.err.split("; ")[-1].split()[0]) < 110  # megabytes, so nothing was widened
