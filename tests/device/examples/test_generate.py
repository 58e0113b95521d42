"""examples/generate builds, and answers as Python does with the real SmolLM2."""

import runpy
import shutil
import subprocess
import sys
from itertools import islice
from pathlib import Path
from random import Random

import pytest
from cpp_host import need_vulkan_headers, skip_if_refused
from export_harness import run, tool

import shaderloom as sl

pytestmark = [pytest.mark.models, pytest.mark.needs("c++"), pytest.mark.xdist_group("generate")]

EXAMPLE = Path(__file__).parents[3] / "examples" / "generate"
ENCODER = """
#include <fstream>
#include <iostream>
#include "tokenizer.hpp"
int main(int, char** argv) {
  Tokenizer tokenizer;
  std::ifstream file(argv[1]);
  if (!tokenizer.read(file)) return 1;
  for (std::string text; std::getline(std::cin, text, '\\0'); std::cout << "\\n") {
    Tokens tokens;
    tokenizer.encode(text, tokens);
    for (int token : tokens) std::cout << token << " ";
  }
}
"""


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    need_vulkan_headers()
    folder, cmake = tmp_path_factory.mktemp("generate"), tool("cmake")
    program = shutil.which("shaderloom", path=Path(sys.executable).parent) or tool("shaderloom")
    run(cmake, "-S", EXAMPLE, "-B", folder, f"-DSHADERLOOM={program}")
    run(cmake, "--build", folder)
    return folder


@pytest.fixture(scope="module")
def smol():
    """examples/llama.py, and the model's config, weights and language."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "path", [*sys.path])
        script = runpy.run_path(str(EXAMPLE / "export.py"))
    chat = script["chat"]
    config, weights, *text = chat.read_model(chat.find_model(chat.MODEL))
    return script["llama"], config, weights, chat.Language(*text)


def test_it_writes_the_tokens_that_python_does(build, smol):
    llama, config, weights, language = smol
    message, count = "What is the capital of France?", 7
    done = subprocess.run([build / "generate", message, str(count)], capture_output=True, text=True)
    skip_if_refused(done.stderr)
    assert done.returncode == 0 and "tokens/s" in done.stderr, done.stderr
    prompt = language.prompt([{"role": "user", "content": message}])
    with sl.Device("vulkan", adapter=0) as device:
        tokens = list(islice(llama.Llama(device, config, weights).generate(prompt), count))
    assert done.stdout == language.tokenizer.decode(tokens) + "\n" and "Paris" in done.stdout
    assert f"[{len(prompt)} tokens read" in done.stderr
    # Prefill and decode share the weights.
    stored = (build / "smollm_export/smollm.safetensors").stat().st_size
    assert stored < 1.01 * 2 * sum(weight.size for weight in weights.values())


def test_its_tokenizer_agrees_with_the_models_own(build, smol, tmp_path):
    (tmp_path / "encode.cpp").write_text(ENCODER)
    run("c++", "-std=c++17", "-I", EXAMPLE, "encode.cpp", "-o", "encode", cwd=tmp_path)
    pieces = [
        "the",
        "Hello",
        "naïve",
        "日本語",
        "🙂",
        "'s",
        "'LL",
        "'",
        "12",
        "½",
        "...",
        "-",
        "e\u0301",
    ]
    pieces += [" ", " ", "  ", "\n", "\t", "\u00a0", "\u3000", "aaaaa"]
    random = Random(0)
    texts = ["".join(random.choices(pieces, k=random.randrange(12))) for _ in range(2000)]
    vocabulary = build / "smollm_export/smollm.vocabulary"
    given = "".join(f"{text}\0" for text in texts)
    lines = run(tmp_path / "encode", vocabulary, text=given, encoding="utf-8").splitlines()
    for text, line in zip(texts, lines, strict=True):
        expected = smol[-1].tokenizer.encode(text, add_special_tokens=False).ids
        assert list(map(int, line.split())) == list(expected), repr(text)
