"""bench/models on a narrow Qwen3.6, from its command line to the report."""

import json
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

BENCH = Path(__file__).parents[2] / "bench" / "models"


class BenchModels(unittest.TestCase):
    def python(self, *arguments):
        done = subprocess.run([sys.executable, "-B", *arguments], capture_output=True, text=True)
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        return done.stdout

    def test_it_agrees_with_transformers_and_its_times_reach_the_verdict(self):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "results.json")
            bench = "-m", "anywarp", "bench", "--op", "add_norm", "--shape", "m=4,d=256", "--json", path
            self.python(*bench)
            options = "--narrow --layers 4 --tokens 16 --weights fp8 --batches 1 2 --transformers"
            self.python(BENCH, "qwen3.6-35b", *options.split(), "--json", path)
            models = json.loads(path.read_text())["models"]
            self.python(*bench, "--append")
            self.assertEqual(json.loads(path.read_text())["models"], models)
            verdict = self.python("-m", "anywarp", "report", path, "--show", "verdict")
        self.assertRegex(verdict, r"4 layers +fp8 +16 +[\d.]+( +[\d.]+ \(\d+%\)){2}\n.*bf16, transformers")
        # A second sequence adds its cache and some experts, and shares all other weights.
        one, two = (own["bytes"] for own in models if "bytes" in own)
        self.assertTrue(one < two < 2 * one, (one, two))

    def test_a_model_that_cannot_fit_is_refused_before_it_is_made(self):
        # Such a model outgrows a real machine only at thousands of layers, which take long even to list.
        small_machine = (
            "import os, runpy, sys, torch; os.sysconf = lambda _: 2**15; torch.cuda.mem_get_info = lambda: (0, 2**30); "
            "sys.argv.pop(0); runpy.run_path(sys.argv[0], run_name='__main__')"
        )
        for model, words in (("llama", r"Llama-3-8B needs 24\.5 GiB"), ("llama-3-8b", r"in bf16 needs 16\.0 GiB")):
            done = subprocess.run([sys.executable, "-Bc", small_machine, BENCH, model], capture_output=True, text=True)
            self.assertEqual(done.returncode, 1)
            self.assertRegex(done.stderr, rf"out of memory .*{words} or more, and there are 1\.0; --layers")
