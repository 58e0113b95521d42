"""Chat with SmolLM2 on the GPU. With no message, it reads one from each line of the input."""

import argparse
import sys
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from huggingface_hub import snapshot_download
from llama import PRECISIONS, Config, Llama, read_weights
from tokenizers import CompiledTokenizer, Tokenizer

import shaderloom as sl

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SYSTEM = "You are a helpful AI assistant named SmolLM, trained by Hugging Face"
START, END = "<|im_start|>", "<|im_end|>"


def find_model(name: str) -> Path:
    """A folder, or else the download of a repository on the Hugging Face Hub."""
    folder = Path(name)
    if not folder.is_dir():
        wanted = ["config.json", "tokenizer.json", "*.safetensors"]
        try:
            folder = Path(snapshot_download(name, allow_patterns=wanted))
        except (OSError, ValueError) as error:
            raise sl.Error(f"{name} is no folder, and could not be downloaded: {error}") from None
    for file in ("config.json", "tokenizer.json"):
        if not (folder / file).is_file():
            raise sl.Error(f"{folder} has no {file}: give a model in the Hugging Face format")
    return folder


class Chat:
    """A conversation in ChatML. The cache keeps it, so each turn feeds only what is new."""

    def __init__(self, model: Llama, tokenizer: CompiledTokenizer, system: str) -> None:
        self._model, self._tokenizer = model, tokenizer
        self._end = tokenizer.token_to_id(END)
        if self._end is None:
            raise sl.Error(f"the tokenizer has no {END}: use a model that is tuned for ChatML")
        self._unread = self._encode(f"{START}system\n{system}{END}\n")

    def answer(self, message: str, most_tokens: int) -> str:
        """Print the reply as it comes, and return a line about its speed."""
        prompt = self._unread + self._encode(f"{START}user\n{message}{END}\n{START}assistant\n")
        stream = self._tokenizer.decode_stream(skip_special_tokens=True)
        times = [time.perf_counter()]
        for token in islice(self._model.generate(prompt), most_tokens):
            times.append(time.perf_counter())
            if token == self._end:
                break
            print(stream.step(token) or "", end="", flush=True)
        print()
        self._unread = [] if token == self._end else [token]
        self._unread += self._encode(f"{END}\n")
        report = f"{len(prompt)} tokens read in {times[1] - times[0]:.2f} s"
        if steps := len(times) - 2:
            report += f", {steps + 1} written at {steps / (times[-1] - times[1]):.1f} tokens/s"
        return report

    def _encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False).ids)


def typed_lines() -> Iterator[str]:
    while True:
        try:
            line = input("> " if sys.stdin.isatty() else "")
        except EOFError:
            return
        if line.strip():
            yield line


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("message", nargs="*", help="each is a turn of the conversation")
    parser.add_argument("--model", default=MODEL, help="a folder, or a name on Hugging Face")
    parser.add_argument("--precision", choices=PRECISIONS, help="default: f16 if the GPU has it")
    parser.add_argument("--backend", choices=("vulkan", "wgpu"))
    parser.add_argument("--capacity", type=int, default=2048, help="tokens in the whole chat")
    parser.add_argument("--max-tokens", type=int, default=256, help="tokens in one reply")
    parser.add_argument("--system", default=SYSTEM, help="the system prompt")
    options = parser.parse_args()
    if options.max_tokens < 1:
        parser.error("--max-tokens must be 1 or more")

    folder = find_model(options.model)
    with sl.Device(options.backend) as device:
        precision = options.precision or ("f16" if "f16" in device.info.features else "f32")
        model = Llama(
            device,
            Config.read(folder / "config.json"),
            read_weights(folder),
            precision=precision,
            capacity=options.capacity,
        )
        tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json")).compile()
        chat = Chat(model, tokenizer, options.system)
        model.step([0])  # builds the decode graph's pipelines, so that they are not timed
        model.length = 0
        for message in options.message or typed_lines():
            speed = chat.answer(message, options.max_tokens)
            held = f"{device.stats.weight_bytes / 1e6:.1f} MB of {precision} weights"
            print(f"[{speed}; {held} on {device.info.name}]", file=sys.stderr)


if __name__ == "__main__":
    try:
        main()
    except sl.Error as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
