"""Chat with a language model on the GPU. With no message, it reads one from each line of input."""

import argparse
import json
import sys
import time
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from gguf_file import GGUFFile
from huggingface_hub import hf_hub_download, snapshot_download
from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment
from llama import PRECISIONS, Config, Llama, read_weights
from tokenizers import Tokenizer

import shaderloom as sl

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# For a model that has ChatML's tokens and no template of its own.
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "<|im_start|>assistant\n\n"
)
# These end a reply too, though a file may not say so.
ENDS = ("<|im_end|>", "<|endoftext|>", "<|eot_id|>", "<|eom_id|>", "<|end_of_text|>")


def find_model(name: str) -> Path:
    """A folder or a file, or else its download from the Hugging Face Hub."""
    if Path(name).exists():
        return Path(name)
    try:
        if not name.endswith(".gguf"):
            wanted = ["config.json", "tokenizer*.json", "chat_template.jinja", "*.safetensors"]
            return Path(snapshot_download(name, allow_patterns=wanted))
        owner, repository, file = name.split("/", 2)
        return Path(hf_hub_download(f"{owner}/{repository}", file))
    except (OSError, ValueError) as error:
        raise sl.Error(
            f"{name} is no folder or file, and could not be downloaded: {error}"
        ) from None


def read_model(path: Path) -> tuple[Config, dict[str, Any], str, dict[str, Any]]:
    """The sizes, the weights, the tokenizer as JSON, and its settings for chat."""
    if path.is_file():
        file = GGUFFile(path)
        return file.config, file.weights(), file.tokenizer_json(), file.chat_settings()
    names = ("config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja")
    texts = {name: (path / name).read_text("utf-8") for name in names if (path / name).is_file()}
    if missing := [name for name in names[:2] if name not in texts]:
        raise sl.Error(f"{path} has no {missing[0]}: give a Hugging Face model or a GGUF file")
    settings = json.loads(texts.get("tokenizer_config.json", "{}"))
    settings["chat_template"] = texts.get("chat_template.jinja", settings.get("chat_template"))
    return Config.read(path / "config.json"), read_weights(path), texts["tokenizer.json"], settings


class Language:
    """A model's tokenizer and its chat template, which is not trusted and so runs in a sandbox."""

    def __init__(self, tokenizer_json: str, settings: dict[str, Any]) -> None:
        try:
            built = Tokenizer.from_str(tokenizer_json)
            # transformers still holds `tokenizers` below version 1, which has no `compile`.
            self.tokenizer = built.compile() if hasattr(built, "compile") else built
        except Exception as error:  # it raises nothing narrower
            raise sl.Error(f"the model's tokenizer cannot be read: {error}") from None
        self._marks = {
            name: mark["content"] if isinstance(mark, dict) else mark
            for name in ("bos_token", "eos_token", "eot_token", "eom_token")
            if (mark := settings.get(name))
        }
        self._start = self._marks.get("bos_token", "") if settings.get("add_bos_token") else ""
        ends = [*ENDS, *(mark for name, mark in self._marks.items() if name != "bos_token")]
        self.ends = set(map(self.tokenizer.token_to_id, ends)) - {None}
        self._template = settings.get("chat_template")
        if isinstance(self._template, list):
            self._template = {each["name"]: each["template"] for each in self._template}.get(
                "default"
            )
        if not self._template and self.tokenizer.token_to_id("<|im_end|>") is None:
            raise sl.Error("the model has no chat template: use one that is tuned for chat")

    def prompt(self, messages: list[dict[str, str]]) -> list[int]:
        """A whole conversation, up to where the model's next reply begins."""

        def refuse(message: str) -> NoReturn:
            raise TemplateError(message)

        jinja = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        jinja.globals |= {"raise_exception": refuse, "strftime_now": time.strftime, **self._marks}
        try:
            template = jinja.from_string(self._template or CHATML)
            text = template.render(messages=messages, add_generation_prompt=True)
        except Exception as error:
            raise sl.Error(f"the model's chat template failed: {error}") from None
        text = self._start + text.removeprefix(self._start)
        return list(self.tokenizer.encode(text, add_special_tokens=False).ids)


def sampler(
    temperature: float, top_k: int, top_p: float, seed: int | None
) -> Callable[[np.ndarray], int]:
    """Draws from the `top_k` likeliest tokens, or the fewest with `top_p` of their odds."""
    rng = np.random.default_rng(seed)

    def choose(logits: np.ndarray) -> int:
        if not np.isfinite(logits).all():
            raise sl.Error("the model's logits are not finite: try --precision f32")
        best = np.argpartition(logits, -min(top_k or len(logits), len(logits)))[-top_k:]
        best = best[np.argsort(-logits[best])]
        totals = np.cumsum(np.exp((logits[best].astype(float) - logits[best[0]]) / temperature))
        kept = totals[np.searchsorted(totals, top_p * totals[-1])]
        return int(best[np.searchsorted(totals, rng.random() * kept)])

    return choose


class Chat:
    """A conversation. The cache keeps it, so each turn feeds only what has changed."""

    def __init__(self, model: Llama, language: Language, system: str | None) -> None:
        self._model, self._language = model, language
        self._messages = [] if system is None else [{"role": "system", "content": system}]
        self._cached: list[int] = []

    def answer(
        self, message: str, most_tokens: int, choose: Callable[[np.ndarray], int] | None = None
    ) -> str:
        """Print the reply as it comes, and return a line about its speed."""
        self._messages.append({"role": "user", "content": message})
        prompt = self._language.prompt(self._messages)
        same = [old == new for old, new in zip(self._cached, prompt[:-1], strict=False)]
        known = self._model.length = [*same, False].index(False)
        reply, shown, times = [], "", [time.perf_counter()]
        decode, settled = self._language.tokenizer.decode, 0
        for token in islice(self._model.generate(prompt[known:], choose), most_tokens):
            times.append(time.perf_counter())
            if token in self._language.ends:
                break
            reply.append(token)
            # A token may hold part of a character, or a space that shows only after another token.
            before, text = (decode(reply[max(settled - 1, 0) : end]) for end in (settled, None))
            if not text.endswith("\ufffd"):
                print(text[len(before) :], end="", flush=True)
                shown, settled = shown + text[len(before) :], len(reply)
        print()
        self._messages.append({"role": "assistant", "content": shown})
        self._cached = (prompt + reply)[: self._model.length]
        report = f"{len(prompt) - known} tokens read in {times[1] - times[0]:.2f} s"
        if steps := len(times) - 2:
            report += f", {steps + 1} written at {steps / (times[-1] - times[1]):.1f} tokens/s"
        return report


def typed_lines() -> Iterator[str]:
    while True:
        try:
            line = input("> " if sys.stdin.isatty() else "")
        except EOFError:
            return
        if line.strip():
            yield line


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("message", nargs="*", help="each is a turn of the conversation")
    parser.add_argument(
        "--model", default=MODEL, help="a folder, a GGUF file, or either on the Hub"
    )
    parser.add_argument("--precision", choices=PRECISIONS, help="default: f16 if the GPU has it")
    parser.add_argument("--backend", choices=("vulkan", "wgpu"))
    parser.add_argument("--capacity", type=int, default=2048, help="tokens in the whole chat")
    parser.add_argument("--max-tokens", type=int, default=256, help="tokens in one reply")
    parser.add_argument("--system", help="the system prompt, if not the model's own")
    parser.add_argument("--temperature", type=float, default=0, help="0 takes the likeliest token")
    parser.add_argument("--top-k", type=int, default=40, help="draw from so many; 0 is all")
    parser.add_argument("--top-p", type=float, default=0.95, help="and from this share of the odds")
    parser.add_argument("--seed", type=int, help="makes the draws repeat")
    options = parser.parse_args(arguments)
    if options.max_tokens < 1:
        parser.error("--max-tokens must be 1 or more")
    if not all(each >= 0 for each in (options.temperature, options.top_k, options.seed or 0)):
        parser.error("--temperature, --top-k and --seed must be 0 or more")
    if not 0 <= options.top_p <= 1:
        parser.error("--top-p must be from 0 to 1")
    sampling = options.temperature, options.top_k, options.top_p, options.seed
    choose = sampler(*sampling) if options.temperature else None

    config, weights, *text = read_model(find_model(options.model))
    language = Language(*text)
    with sl.Device(options.backend) as device:
        precision = options.precision or ("f16" if "f16" in device.info.features else "f32")
        packed = {each.format for each in weights.values() if not isinstance(each, np.ndarray)}
        model = Llama(device, config, weights, precision=precision, capacity=options.capacity)
        del weights
        chat = Chat(model, language, options.system)
        next(model.generate([0], choose))  # builds the pipelines, so that they are not timed
        for message in options.message or typed_lines():
            speed = chat.answer(message, options.max_tokens, choose)
            formats = ", ".join(sorted(packed)) or precision
            held = f"{device.stats.weight_bytes / 1e6:.1f} MB of {formats} weights"
            print(f"[{speed}; {held} on {device.info.name}]", file=sys.stderr)


if __name__ == "__main__":
    try:
        main()
    except sl.Error as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
