"""What the package does to the process around it."""

import tempfile
import unittest
from pathlib import Path

import anywarp
from calls import output_of


class Process(unittest.TestCase):
    def test_a_child_can_call_whatever_another_thread_was_doing(self):
        printed = output_of("""
import os, signal, threading, warnings, anywarp, numpy
warnings.simplefilter("ignore", DeprecationWarning)  # Of forking beside threads.
large, small = numpy.ones((512, 512), "f2"), numpy.ones((1, 8), "f2")
started, done = threading.Event(), threading.Event()
def serve():
    while not done.is_set():
        anywarp.linear(large, large)
        started.set()
threading.Thread(target=serve).start()
started.wait()
for _ in range(4):
    if (child := os.fork()) == 0:
        signal.alarm(20)
        os._exit(int(anywarp.linear(small, small).item()))
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
done.set()
""")
        self.assertEqual(printed.split(), ["8"] * 4)

    def test_the_library_is_loaded_by_the_first_call(self):
        printed = output_of("""
import anywarp, numpy
is_loaded = lambda: "anywarp/_core" in open("/proc/self/maps").read()
print(anywarp.platform, is_loaded())
anywarp.linear(*numpy.ones((2, 1, 8), "f2"))
print(is_loaded())
""")
        self.assertEqual(printed.split(), [anywarp.platform, "False", "True"])

    def test_two_hip_runtimes_are_refused(self):
        with tempfile.TemporaryDirectory() as folder:
            paths = [str(Path(folder, f"libamdhip64.so.{major}")) for major in (5, 6)]
            for path in paths:
                Path(path).write_text("Only its name is read.")
            printed = output_of(f"""
import mmap, anywarp, numpy
mapped = [mmap.mmap(file.fileno(), 0) for file in [open(path, "r+b") for path in {paths}]]
try:
    anywarp.linear(*numpy.ones((2, 1, 8), "f2"))
except anywarp.Error as error:
    print(error)
""")
        self.assertRegex(printed, r"several HIP runtimes.*so\.5.*so\.6")
