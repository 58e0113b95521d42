"""The process in which one of Mesa's drivers compiles. It reads and writes pickles."""

import os
import pickle
import sys

from shaderloom.runtime.errors import Error


def main() -> None:
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb", buffering=0)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # a driver may print
    try:
        from shaderloom.runtime.backends.vulkan.statistics import Compiler

        compiler = Compiler()
    except Error as error:
        answers.write(pickle.dumps(str(error)))
        return
    answers.write(pickle.dumps(compiler.info))
    while True:
        try:
            answer: object = compiler.statistics(pickle.load(sys.stdin.buffer))
        except EOFError:
            return
        except Error as error:
            answer = str(error)
        answers.write(pickle.dumps(answer))


if __name__ == "__main__":
    main()
    os._exit(0)  # with no hardware, a driver's own clean-up may wait for ever
