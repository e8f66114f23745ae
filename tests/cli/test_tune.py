import json
import os
import unittest
from functools import cache
from subprocess import run

from support import ANYWARP, CommandTest, assemble, parts

SWEEP = ["tune", "--op", "linear", "--shape", "m=48,n=96,k=256", "--repeats", "3", "--warmup", "0"]


@cache
def is_emulated():
    return "(emulated)" in run([ANYWARP, "info"], capture_output=True, text=True).stdout


@unittest.skipIf(is_emulated(), "the emulator gives no times")
class Sweeps(CommandTest):
    def sweep(self, *more, **options):
        return self.anywarp(*SWEEP, "--json", "sweep.json", *more, **options).stdout

    def edit(self, change):
        file = self.read_json("sweep.json")
        change(file["sweep"]["cases"][0], file["sweep"]["results"])
        (self.folder / "sweep.json").write_text(json.dumps(file))

    def results(self):
        return self.read_json("sweep.json")["sweep"]["results"]

    def test_the_baseline_comes_first_and_the_lines_are_speed_ups(self):
        printed = self.sweep()
        (case,) = self.read_json("sweep.json")["sweep"]["cases"]
        self.assertEqual(case["shape"]["m"], 48)
        self.assertEqual(self.results()[0]["variant"], case["baseline"])
        self.assertIn(case["baseline"].removeprefix("tile.") + " 1.000000\n", printed)

    def test_a_second_run_measures_only_what_is_missing(self):
        self.sweep()

        def interrupt(_, results):
            results[0]["time_us"] = 12345
            results[1] = {**results[1], "status": "started"}
            results[2] = {**results[2], "status": "restarted"}

        self.edit(interrupt)
        self.assertIn(" N/A\n", self.sweep(status=1))
        self.assertEqual([result["status"] for result in self.results()[:3]], ["timed", "timed", "crashed"])
        self.assertEqual(self.results()[0]["time_us"], 12345)
        self.assert_refused("cannot resume", *SWEEP, "--json", "sweep.json", "--smem-limit", "48KiB")

    def rules_after(self, challenger, status=0):
        self.sweep()

        def rig(case, results):
            for result in results:
                result.update(status="timed", time_us=100, spread=0.02)
            results[1].update(challenger)

        self.edit(rig)
        self.sweep("--write", "rules.json", status=status)
        return self.read_json("rules.json")["rules"]

    def test_a_rule_needs_a_win_beyond_the_noise(self):
        (rule,) = self.rules_after({"time_us": 90})
        self.assertEqual(rule["variant"], self.results()[1]["variant"])
        self.assertEqual(rule["sizes"], {"m": [25, 48], "n": [96, 96], "k": [256, 256]})
        self.assertEqual(self.rules_after({"time_us": 97}), [])

    def test_a_wrong_variant_never_wins(self):
        self.assertEqual(self.rules_after({"time_us": 1, "status": "failed"}, status=1), [])

    def test_bad_options(self):
        self.assert_refused("has no tile parameters", "tune", "--op", "rope")
        self.assert_refused("are for paged_attention", "tune", "--op", "linear", "--head-dim", "64")
        self.assert_refused("7 heads over 8", "tune", "--op", "paged_attention", "--num-heads", "7")


class Rules(CommandTest):
    def setUp(self):
        super().setUp()
        self.anywarp("check", "--op", "linear", "--case", "curve.none", "--json", "build.json")
        build = self.read_json("build.json")
        variants = [own["variant"] for own in build["variants"] if own["op"] == "linear" and own["on_platform"]]
        self.variant = variants[-1]
        self.rule = {"op": "linear", "device": build["device"], "variant": self.variant, "sizes": {"m": [1, 2]}}
        self.file = {"format": "anywarp-rules", "version": 1, "platform": build["platform"], "rules": [self.rule]}

    def run_with(self, text, m=1, status=0):
        (self.folder / "rules.json").write_bytes(text.encode())
        tensors = {"x": ("F16", [m, 8], [1] * 8 * m), "w": ("F16", [1, 8], [1] * 8)}
        (self.folder / "in").write_bytes(assemble(*parts(tensors)))
        environment = {**os.environ, "ANYWARP_RULES": "rules.json", "ANYWARP_LOG": "1"}
        return self.anywarp("run", "linear", "in", "out", status=status, env=environment).stderr

    def test_plan_follows_a_rule_within_its_sizes(self):
        self.assertIn(f"uses {self.variant}, by a rule of rules.json", self.run_with(json.dumps(self.file)))
        self.assertNotIn("by a rule", self.run_with(json.dumps(self.file), m=3))

    def test_a_rule_for_a_retired_variant_gives_way_with_a_notice(self):
        log = self.run_with(json.dumps({**self.file, "rules": [{**self.rule, "variant": "native.gone"}]}))
        self.assertEqual(log.count("has a rule for native.gone, which this build lacks; using the default"), 1)
        self.assertNotIn("by a rule", log)

    def test_a_hand_edited_file_reads_the_same(self):
        text = "\ufeff" + json.dumps(self.file, indent=2, sort_keys=True).replace("\n", "\r\n")
        self.assertIn("by a rule", self.run_with(text))

    def test_unusable_rules_name_the_cause(self):
        def with_rule(**change):
            return json.dumps({**self.file, "rules": [{**self.rule, **change}]})

        for words, text in {
            "rules.json is not valid JSON": json.dumps(self.file)[:-9],
            "its version is 2": json.dumps({**self.file, "version": 2}),
            "it is for sparc": json.dumps({**self.file, "platform": "sparc"}),
            "are for Another Card, and this device is": with_rule(device="Another Card"),
            "tile.bm_3, which is not in this build": with_rule(variant="tile.bm_3"),
            "it must be [least, most]": with_rule(sizes={"m": [2, 1]}),
            "it must be one of m, n, k": with_rule(sizes={"rows": [1, 2]}),
            "a rule file may have 1048576": " " * 2**21,
        }.items():
            with self.subTest(words):
                self.assertIn(words, self.run_with(text, status=2))
