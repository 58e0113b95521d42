"""Whisper-tiny as it is published, whose decoder is one If between a first step and the others."""

import json
from pathlib import Path

import numpy as np
import pytest
from onnx_fixtures import oracle

import shaderloom as sl

pytestmark = pytest.mark.models

WHISPER = "Xenova/whisper-tiny"
VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
PHONEMES = "ðə wˈɛðɚ ɪz nˈaɪs tədˈeɪ."  # noqa: RUF001
RATE, WINDOW, HOP, FRAMES = 16000, 400, 160, 3000


def download(repository, name):
    from huggingface_hub import hf_hub_download

    return hf_hub_download(repository, name)


@pytest.fixture(scope="module")
def speech():
    """Piper's, as ONNX Runtime computes it with no noise."""
    config = json.loads(Path(download(VOICE[0], f"{VOICE[1]}.json")).read_text("utf-8"))
    ids = [config["phoneme_id_map"][each][0] for each in "_".join(f"^{PHONEMES}$")]
    feeds = {"input": [ids], "input_lengths": [len(ids)], "scales": np.float32([0, 1, 0])}
    (samples,) = oracle(download(*VOICE))({n: np.array(x) for n, x in feeds.items()}).values()
    count = samples.size * RATE // config["audio"]["sample_rate"]
    return np.fft.irfft(np.fft.rfft(samples.ravel()), count)


def log_mel(samples):
    config = json.loads(
        Path(download("openai/whisper-tiny", "preprocessor_config.json")).read_text()
    )
    padded = np.pad(samples, (WINDOW // 2, FRAMES * HOP - len(samples)))
    frames = np.lib.stride_tricks.sliding_window_view(padded, WINDOW)[::HOP]
    power = np.abs(np.fft.rfft(frames * np.hanning(WINDOW + 1)[:-1])) ** 2
    mel = np.log10(np.maximum(np.array(config["mel_filters"]) @ power.T, 1e-10))
    features = np.maximum(mel, mel.max() - 8) / 4 + 1
    return np.pad(features, [(0, 0), (0, FRAMES - len(power))], "edge")[None].astype(np.float32)


def test_whisper_transcribes_speech(device, speech):
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(download(WHISPER, "tokenizer.json"))
    tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
    with sl.load_onnx(download(WHISPER, "onnx/encoder_model.onnx"), device) as encoder:
        audio = encoder.run({"input_features": log_mel(speech)}, on_device=True)[
            "last_hidden_state"
        ]
    prompt = ("startoftranscript", "en", "transcribe", "notimestamps")
    new, said = [tokenizer.token_to_id(f"<|{each}|>") for each in prompt], []
    path = download(WHISPER, "onnx/decoder_model_merged.onnx")
    with sl.load_onnx(path, device) as decoder:
        empty = np.zeros((1, 6, 0, 64), np.float32)
        past = {name: empty for name in decoder.inputs if name.startswith("past")}
        while new != [tokenizer.token_to_id("<|endoftext|>")] and len(said) < 12:
            feeds = {"input_ids": np.array([new]), "encoder_hidden_states": audio, **past}
            feeds["use_cache_branch"] = np.array([bool(said)])
            results = decoder.run(feeds)
            logits = results["logits"].numpy()
            if len(said) < 2:  # once on each branch
                expected = oracle(path)({name: np.asarray(x) for name, x in feeds.items()})
                np.testing.assert_allclose(logits, expected["logits"], 0, 1e-3)
            for name in past:
                if "decoder" in name or not said:
                    past[name] = results[name.replace("past_key_values", "present")]
            said += (new := [int(logits[0, -1].argmax())])
    assert tokenizer.decode(said).strip().lower() == "the weather is nice today."
