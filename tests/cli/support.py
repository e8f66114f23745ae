"""Runs the built command on files in a temporary folder. Only the standard library, so the tests need no install."""

import json
import os
import struct
import subprocess
import tempfile
import unittest
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

ANYWARP = os.environ["ANYWARP"]
FORMATS = {"F16": "e", "F32": "f", "I8": "b", "U8": "B", "I32": "i", "I64": "q"}
FORMATS |= dict.fromkeys(["F8_E4M3", "F8_E8M0", "F4"], "B")  # As their bytes.


@cache
def is_emulated():
    return "(emulated)" in subprocess.run([ANYWARP, "info"], capture_output=True, text=True).stdout


def assemble(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def parts(tensors):
    header, data = {}, b""
    for name, (dtype, shape, values) in tensors.items():
        packed = struct.pack(f"<{len(values)}{FORMATS[dtype]}", *values)
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [len(data), len(data) + len(packed)]}
        data += packed
    return header, data


def load(path):
    raw = path.read_bytes()
    (length,) = struct.unpack_from("<Q", raw)
    tensors = {}
    for name, entry in json.loads(raw[8 : 8 + length]).items():
        begin, end = entry["data_offsets"]
        values = struct.iter_unpack("<" + FORMATS[entry["dtype"]], raw[8 + length + begin : 8 + length + end])
        tensors[name] = (entry["dtype"], entry["shape"], [value for (value,) in values])
    return tensors


class CommandTest(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def anywarp(self, *arguments, status=0, **options):
        result = subprocess.run([ANYWARP, *arguments], cwd=self.folder, capture_output=True, text=True, **options)
        self.assertEqual(result.returncode, status, result.stdout + result.stderr)
        return result

    def together(self, *commands):
        """Runs them all at once."""
        with ThreadPoolExecutor(len(commands)) as pool:
            list(pool.map(lambda arguments: self.anywarp(*arguments), commands))

    def assert_refused(self, words, *arguments, **options):
        """Status 2, a message with these words, and no file made or changed."""
        before = {path: path.read_bytes() for path in self.folder.iterdir()}
        self.assertIn(words, self.anywarp(*arguments, status=2, **options).stderr)
        self.assertEqual({path: path.read_bytes() for path in self.folder.iterdir()}, before)

    def write_json(self, name, contents):
        (self.folder / name).write_text(json.dumps(contents))
        return name

    def read_json(self, name):
        return json.loads((self.folder / name).read_text())
