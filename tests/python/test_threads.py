"""The CPU's threads: their number, and that nothing else depends on it."""

import os
import unittest
from unittest import mock

import anywarp
from calls import output_of

CALL = """
import os, signal, numpy
threads = lambda: len(os.listdir("/proc/self/task"))
large = numpy.ones((256, 512), "f2")
def call():
    import anywarp
    return int(anywarp.linear(large, large).min()) // 64
"""


def with_threads(count, program):
    with mock.patch.dict(os.environ, OMP_NUM_THREADS=str(count), OPENBLAS_NUM_THREADS="1"):
        return output_of(CALL + program).split()


@unittest.skipUnless(anywarp.platform == "cpu", "a GPU's calls use no threads")
class Threads(unittest.TestCase):
    def test_pytorch_uses_the_same(self):
        program = """
import torch
torch.set_num_threads(3)
torch.ones(1 << 20).exp()
before = threads()
print(call(), threads() - before)
"""
        self.assertEqual(with_threads(3, program), ["8", "0"])

    def test_the_variable_sets_their_number(self):
        for count in (1, 3):
            self.assertEqual(with_threads(count, "print(call(), threads())"), ["8", str(count)])

    def test_a_child_has_none_of_its_parents(self):
        fork = """
if (child := os.fork()) == 0:
    signal.alarm(20)
    os._exit(call())
print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""
        # In the second, the library is loaded only after the fork.
        for first in ("call()", "import torch; torch.set_num_threads(3); torch.ones(1 << 20).exp()"):
            with self.subTest(first):
                self.assertEqual(with_threads(3, first + fork), ["8"])

    def test_any_threads_may_call_at_once(self):
        program = """
from concurrent.futures import ThreadPoolExecutor
print(*set(ThreadPoolExecutor(4).map(lambda _: call(), range(32))))
"""
        self.assertEqual(with_threads(2, program), ["8"])
