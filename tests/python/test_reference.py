import inspect
import re
import unittest
from pathlib import Path

import anywarp
import torch
from calls import DEVICE

PAGES = Path(__file__).parents[2] / "docs/operations"
OPERATIONS = {name: getattr(anywarp, name) for name in anywarp._functions.__all__}


class Reference(unittest.TestCase):
    def test_each_docstring_is_its_page_and_names_every_argument(self):
        self.assertEqual({page.stem for page in PAGES.iterdir()}, set(OPERATIONS))
        for name, function in OPERATIONS.items():
            with self.subTest(name):
                text = inspect.getdoc(function)
                self.assertIn(text, (PAGES / f"{name}.md").read_text("utf-8"))
                for argument in inspect.signature(function).parameters:
                    self.assertRegex(text, f"`{argument}[`=]")

    def test_each_example_runs_as_pasted(self):
        for name, function in OPERATIONS.items():
            with self.subTest(name), torch.device(DEVICE):
                (example,) = re.findall(r"```python\n(.*?)```", inspect.getdoc(function), re.S)
                self.assertIn(f"anywarp.{name}(", example)
                exec(example, {})
