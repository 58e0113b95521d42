"""examples/llama.py and examples/chat.py, against a model written apart from them."""

import json
import runpy
import subprocess
import sys
from dataclasses import replace
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from llama_reference import following

import shaderloom as sl

EXAMPLES = Path(__file__).parents[3] / "examples"
llama = SimpleNamespace(**runpy.run_path(str(EXAMPLES / "llama.py")))

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = [5, 200, 17, 3, 99, 100, 101, 0, 210, 42]
TINY = {
    "model_type": "llama",
    "hidden_act": "silu",
    "vocab_size": 211,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "rope_theta": 100.0,
    "rms_norm_eps": 1e-2,
}


@pytest.fixture
def tiny(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(TINY))
    config = llama.Config.read(tmp_path / "config.json")
    return config, llama.random_weights(config)


def reply(model, prompt, count):
    return list(islice(model.generate(prompt), count))


def shortfall(logits, tokens):
    """How far the worst of these choices is from the best, as a share of the logits' spread."""
    return (logits.max(axis=1) - logits[np.arange(len(tokens)), tokens]).max() / logits.std()


def test_greedy_tokens_equal_the_reference(device, tiny):
    model = llama.Llama(device, *tiny, precision="f32", capacity=64)
    tokens = reply(model, PROMPT, 32)
    assert tokens == following(TINY, tiny[1], PROMPT, tokens).argmax(axis=1).tolist()
    assert len(set(tokens)) > 16

    model.length = 4  # going back, and prefilling behind a past, over stale entries
    assert reply(model, PROMPT[4:], 4) == tokens[:4]


LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}


@pytest.mark.parametrize("section", ["rope_scaling", "rope_parameters"])
def test_llama_3_rope_scaling_is_applied(device, tiny, tmp_path, section):
    (tmp_path / "config.json").write_text(json.dumps(TINY | {section: LLAMA3}))
    config, weights = llama.Config.read(tmp_path / "config.json"), tiny[1]
    tokens = reply(llama.Llama(device, config, weights, precision="f32", capacity=64), PROMPT, 8)
    scaled = following(TINY | {"rope_scaling": LLAMA3}, weights, PROMPT, tokens)
    assert tokens == scaled.argmax(axis=1).tolist()
    assert tokens != following(TINY, weights, PROMPT, tokens).argmax(axis=1).tolist()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"rope_parameters": {"rope_type": "yarn", "factor": 4}}, "yarn"),
        ({"rope_scaling": {"type": "linear", "factor": 4}}, "linear"),
        ({"rope_parameters": LLAMA3 | {"attention_factor": 2}}, "attention_factor"),
        ({"rope_parameters": {"partial_rotary_factor": 0.5}}, "partial_rotary_factor"),
        ({"rope_parameters": {"rope_theta": 5.0}}, "two values for `rope_theta`"),
        ({"sliding_window": 4}, "sliding_window"),
    ],
)
def test_a_setting_that_would_be_ignored_is_refused(tmp_path, settings, cause):
    (tmp_path / "config.json").write_text(json.dumps(TINY | settings))
    with pytest.raises(sl.Error, match=cause):
        llama.Config.read(tmp_path / "config.json")


@pytest.mark.parametrize(("precision", "allowed"), [("f16", 0.02), ("int4", 1.0)])
def test_smaller_precisions_stay_close(device, tiny, precision, allowed):
    config, weights = tiny
    # This puts one channel of the residual stream past f16's range, as in a real model.
    weights["model.layers.1.mlp.down_proj.weight"][7] *= 2e5 if precision == "f16" else 1
    weights["model.norm.weight"] *= 1e3
    weights["model.norm.weight"][7] = 0
    model = llama.Llama(device, config, weights, precision=precision, capacity=64)
    tokens = reply(model, PROMPT, 12)
    assert shortfall(following(TINY, weights, PROMPT, tokens), tokens) <= allowed


def test_both_graphs_share_one_copy_of_the_weights(open_device, device, tiny):
    with open_device(device.info.backend) as fresh:
        model = llama.Llama(fresh, *tiny, precision="f32", capacity=16)
        reply(model, PROMPT, 2)
        size = sum(weight.nbytes for weight in tiny[1].values())
        assert size <= fresh.stats.weight_bytes < 1.05 * size
        assert len(model.decode.plan()) <= 6 * 2 + 5

        before = fresh.stats
        reply(model, [1], 4)
        assert (fresh.stats.allocations, fresh.stats.pipelines) == (
            before.allocations,
            before.pipelines,
        )


@pytest.mark.parametrize("precision", ["f32", "int4"])
def test_cutting_up_matrices_changes_nothing(device, tiny, precision):
    limit = 100 * 64 * (4 if precision == "f32" else 1) + 16
    whole, cut = (
        llama.Llama(device, *tiny, precision=precision, capacity=64, binding_bytes=most)
        for most in (None, limit)
    )
    assert reply(cut, PROMPT, 8) == reply(whole, PROMPT, 8)
    assert len(cut.decode.plan()) > len(whole.decode.plan())


def test_a_table_past_128_mib(device, tiny):
    config = replace(tiny[0], vocabulary=530_000, layers=0)
    weights = llama.random_weights(config)
    weights["model.norm.weight"][:] = 1
    table = weights["model.embed_tokens.weight"]
    assert table.nbytes > 2**27
    model = llama.Llama(device, config, weights, precision="f32", capacity=4)
    for token in (3, 529_999):
        assert model.step([token]) == (table @ table[token]).argmax()


def test_bad_tokens_and_a_full_cache_are_errors(device, tiny):
    model = llama.Llama(device, *tiny, precision="f32", capacity=12)
    with pytest.raises(sl.Error, match="from 0 to 210"):
        model.step([211])
    assert len(list(model.generate(PROMPT))) == 3
    with pytest.raises(sl.Error, match="room for 0 more"):
        model.step([1])


def test_another_architecture_is_refused(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(TINY | {"rope_scaling": {"factor": 2}}))
    with pytest.raises(sl.Error, match="rope_scaling"):
        llama.Config.read(tmp_path / "config.json")


@pytest.mark.models
def test_smollm2_gives_the_greedy_tokens_of_the_reference(device):
    import ml_dtypes  # noqa: F401  (lets NumPy hold bf16)
    from huggingface_hub import snapshot_download
    from safetensors.numpy import load_file
    from tokenizers import Tokenizer

    wanted = ["config.json", "tokenizer.json", "*.safetensors"]
    folder = Path(snapshot_download(SMOL, allow_patterns=wanted))
    text = "<|im_start|>user\nExplain gravity.<|im_end|>\n<|im_start|>assistant\n"
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    prompt = (tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer).encode(text).ids
    config, weights = llama.Config.read(folder / "config.json"), llama.read_weights(folder)
    tokens = reply(llama.Llama(device, config, weights, precision="f32", capacity=64), prompt, 32)

    weights = {k: v.astype(np.float32) for k, v in load_file(folder / "model.safetensors").items()}
    logits = following(json.loads((folder / "config.json").read_text()), weights, prompt, tokens)
    assert tokens == logits.argmax(axis=1).tolist()


@pytest.mark.models
@pytest.mark.parametrize(("precision", "megabytes"), [("f16", "269"), ("int4", "98")])
def test_the_chat_example_answers(precision, megabytes):
    options = ["--precision", precision, "--max-tokens", "10", "--system", "Be brief."]
    command = [sys.executable, EXAMPLES / "chat.py", *options, "What is the capital of France?"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert "Paris" in done.stdout, done.stderr
    assert f"tokens/s; {megabytes}." in done.stderr
