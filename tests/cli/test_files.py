"""No command loses what a file holds, and none dies of one."""

import json
import os
import resource
import unittest
from pathlib import Path
from subprocess import run

from support import ANYWARP, CommandTest
from test_results import check, results

CHECK = ("check", "--op", "quantize_weight", "--case", "ties_to_even", "--json", "r.json")


class Outputs(CommandTest):
    def test_a_report_replaces_no_input_and_no_file_of_another_kind(self):
        for name in ("a.json", "b.json"):
            self.write_json(name, results("cpu", "hardware", checks=[check("a")]))
        for option in (["--markdown"], ["--html"], ["--case", "a", "--svg"]):
            with self.subTest(option[-1]):
                self.assert_refused("would overwrite a.json, which is not", "report", *option, "a.json", "b.json")
                self.assert_refused(
                    "overwrite the input a.json", "report", "b.json", "--against", "a.json", *option, "./a.json"
                )
        self.assert_refused("name the same file", "report", "a.json", "--markdown", "page", "--html", "./page")

    def test_a_report_replaces_an_earlier_one(self):
        (self.folder / "edited.md").write_text("Edited")
        for platform in ("first", "second"):
            self.write_json("r.json", results(platform, "hardware"))
            self.anywarp("report", "r.json", "--markdown", "tables", "--html", "page")
        self.anywarp("report", "r.json", "--markdown", "edited.md")
        for name in ("tables", "page", "edited.md"):
            self.assertIn("second", (self.folder / name).read_text())

    def test_results_replace_only_results(self):
        for contents in ({"format": "anywarp-rules"}, results("cpu", "hardware", version=2), "notes"):
            self.write_json("r.json", contents)
            for command in (CHECK, [*CHECK, "--append"], ["info", "--json", "r.json"]):
                self.assert_refused("would overwrite r.json, which is not a result file", *command)

    def test_an_empty_file_counts_as_none(self):
        (self.folder / "r.json").touch()
        self.anywarp(*CHECK, "--append")
        self.assertTrue(self.read_json("r.json")["checks"])

    def test_a_forgotten_name_is_refused(self):
        for command in (["check", "--json", "--append"], ["info", "--json", ""], ["report", "a", "--against", ""]):
            self.assert_refused("needs a file's name", *command)

    def test_info_keeps_results(self):
        self.write_json("r.json", results("other", "compiled"))
        self.anywarp("info", "--json", "r.json")
        self.assertNotEqual(self.read_json("r.json")["platform"], "other")
        self.anywarp(*CHECK)
        checked = self.read_json("r.json")
        self.anywarp("info", "--json", "r.json")
        self.assertEqual(self.read_json("r.json"), checked)
        self.write_json("r.json", {**checked, "commit": "older"})
        self.assert_refused("would overwrite the results of", "info", "--json", "r.json")

    def test_appends_at_the_same_time_keep_every_record(self):
        # A large file keeps each run between its read and its write for long enough to meet the others.
        self.anywarp(*CHECK)
        self.write_json("r.json", {**self.read_json("r.json"), "checks": [check(str(n)) for n in range(2000)]})
        cases = {"quantize_weight": "ties_to_even", "quant_gemm": "narrowed_after_the_scale", "linear": "curve.none"}
        self.together(
            *[["check", "--op", op, "--case", case, "--json", "r.json", "--append"] for op, case in cases.items()]
        )
        kept = {record["case"] for record in self.read_json("r.json")["checks"]}
        self.assertLessEqual({*cases.values(), *map(str, range(2000))}, kept)
        self.assertEqual(os.listdir(self.folder), ["r.json"])

    def test_an_append_keeps_the_variants_of_a_build_with_other_operations(self):
        self.anywarp(*CHECK)
        other = {"op": "other", "variant": "generic.a", "on_platform": False}
        self.write_json("r.json", {**self.read_json("r.json"), "variants": [other]})
        self.anywarp(*CHECK, "--append")
        self.assertIn(other, self.read_json("r.json")["variants"])

    def test_what_a_killed_run_left_is_no_obstacle(self):
        def litter():
            for name in (f".anywarp-{os.getpid()}.partial", ".anywarp-r.json.lock"):
                (self.folder / name).touch()

        self.anywarp(*CHECK, preexec_fn=litter)
        self.assertTrue(self.read_json("r.json")["checks"])

    @unittest.skipIf(os.geteuid() == 0, "root may write any file")
    def test_a_write_protected_file_is_kept(self):
        self.anywarp(*CHECK)
        (self.folder / "r.json").chmod(0o444)
        self.assert_refused("Permission denied", *CHECK)


class Inputs(CommandTest):
    def test_every_recorded_file_opens(self):
        recorded = sorted((Path(__file__).parents[2] / "bench/results").glob("*.json"))
        self.assertIn("hardware", self.anywarp("report", *recorded).stdout)

    def test_a_wide_file_is_refused(self):
        (self.folder / "r.json").write_text("[" + "0," * 2**22 + "0]")
        self.assert_refused("r.json has more than 4194304 values", "report", "r.json")

    def test_a_file_too_large_for_the_memory_is_refused(self):
        def cap():
            resource.setrlimit(resource.RLIMIT_DATA, (2**26, 2**26))

        self.write_json("r.json", results("cpu", "hardware"))
        if run([ANYWARP, "report", "r.json"], cwd=self.folder, capture_output=True, preexec_fn=cap).returncode != 0:
            self.skipTest("this build does not start in 64 MiB")
        (self.folder / "r.json").write_text(json.dumps([[{}] * 1000] * 1000))
        self.assert_refused("r.json cannot be read: out of memory", "report", "r.json", preexec_fn=cap)
