"""Export SmolLM2's prefill and decode graphs as one C++ model, with its vocabulary beside it."""

import argparse
import json
import sys
import unicodedata
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

import shaderloom as sl

sys.path.append(str(Path(__file__).parents[1]))
import chat
import llama

CAPACITY = 2048  # as in main.cpp


def kind_of(point: int) -> str:
    """A letter, a number, a space or other."""
    category = unicodedata.category(chr(point))[0]
    is_space = category == "Z" or chr(point) in "\t\n\v\f\r\x85"
    return category if category in "LN" else "S" if is_space else "O"


def vocabulary(language: chat.Language, tokenizer_json: str) -> Iterator[list[object]]:
    """The lists that tokenizer.hpp reads."""
    described = json.loads(tokenizer_json)
    splitters = (described["pre_tokenizer"] or {}).get("pretokenizers", ())
    if [each["type"] for each in splitters] != ["Digits", "ByteLevel"]:
        raise sl.Error("tokenizer.hpp splits text only as SmolLM2 does: use a model of that family")
    ids, merges = described["model"]["vocab"], described["model"]["merges"]

    # A byte is spelt as itself if it is visible, and else as the next character from 256 on.
    visible = [*range(33, 127), *range(161, 173), *range(174, 256)]
    hidden = (byte for byte in range(256) if byte not in visible)
    byte_of = {chr(b): b for b in visible} | {chr(256 + n): b for n, b in enumerate(hidden)}
    yield [bytes(map(byte_of.__getitem__, token)).hex() for token in sorted(ids, key=ids.get)]
    pairs = (merge.split(" ") if isinstance(merge, str) else merge for merge in merges)
    yield [f"{ids[left]} {ids[right]} {ids[left + right]}" for left, right in pairs]
    yield [f"{next(run)} {kind}" for kind, run in groupby(range(0x110000), kind_of)]

    # The chat template's tokens before and after a message, and those that end a reply.
    one, other = (language.prompt([{"role": "user", "content": text}]) for text in "ab")
    place = next(i for i, pair in enumerate(zip(one, other, strict=True)) if pair[0] != pair[1])
    yield from ([*one[:place]], [*one[place + 1 :]], [*sorted(language.ends)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("name")
    parser.add_argument("--model", default=chat.MODEL, help="a folder, or a model on the Hub")
    parser.add_argument("--precision", choices=llama.PRECISIONS, default="f16")
    options = parser.parse_args()

    config, weights, tokenizer_json, settings = chat.read_model(chat.find_model(options.model))
    lists = list(vocabulary(chat.Language(tokenizer_json, settings), tokenizer_json))
    with sl.Device("vulkan", adapter=0) as device:
        model = llama.Llama(device, config, weights, precision=options.precision, capacity=CAPACITY)
        methods = {"prefill": model.prefill, "decode": model.decode}
        shapes = {"prefill": [{"tokens": (1, count)} for count in (40, 512)]}
        print(sl.export(methods, options.out, to="cpp", name=options.name, shapes=shapes))
    lines = (" ".join(map(str, [len(items), *items])) + "\n" for items in lists)
    (options.out / f"{options.name}.vocabulary").write_text("".join(lines))


if __name__ == "__main__":
    main()
