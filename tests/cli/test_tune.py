import json
import os
import unittest
from itertools import product

from support import CommandTest, assemble, is_emulated, parts

SWEEP = ["tune", "--op", "linear", "--shape", "m=48,n=96,k=256", "--repeats", "3", "--warmup", "0"]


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

    def given_rule(self, variant=None, **fields):
        """By default for the variant that `rules_after` rigs."""
        self.sweep()
        sweep = self.read_json("sweep.json")
        rule = {"op": "linear", "device": sweep["device"], "variant": variant or self.results()[1]["variant"], **fields}
        head = {"format": "anywarp-rules", "version": 1, "platform": sweep["platform"], "_note": {"by": "me"}}
        self.write_json("rules.json", {**head, "rules": [rule]})
        return rule

    def test_a_wider_rule_keeps_all_that_was_not_tuned(self):
        for old, time_us, tuned in [(None, 100, 0), ("generic.gone", 90, 1)]:
            wide = self.given_rule(old, sizes={"m": [1, 4096], "k": [256, 512]}, comment="why")
            rules = self.rules_after({"time_us": time_us})
            for m, n, k in product([0, 1, 24, 25, 48, 49, 4096, 4097], [95, 96, 97, 2**40], [255, 256, 257, 513]):
                sizes = {"m": m, "n": n, "k": k}
                found = [
                    (rule["variant"], rule.get("comment"))
                    for rule in rules
                    if all(least <= sizes[name] <= most for name, (least, most) in rule["sizes"].items())
                ]
                if 25 <= m <= 48 and (n, k) == (96, 256):
                    self.assertEqual(found, [(self.results()[1]["variant"], None)] * tuned)
                else:
                    self.assertEqual(found, [(wide["variant"], "why")] * (1 <= m <= 4096 and 256 <= k <= 512), sizes)
            self.assertEqual(self.rules_after({"time_us": time_us}), rules)
            self.assertEqual(self.read_json("rules.json")["_note"], {"by": "me"})

    def test_a_rule_is_not_withdrawn_unmeasured(self):
        rule = self.given_rule("tile.bm_3", sizes={"m": [25, 48]}, speed_up=2)
        self.assertEqual(self.rules_after({}), [rule])
        rule = self.given_rule(sizes={})
        default = self.read_json("sweep.json")["sweep"]["cases"][0]["default"]
        (self.folder / "sweep.json").unlink()
        self.sweep("--variant", default, "--write", "rules.json")
        self.assertEqual({result["variant"] for result in self.results()}, {default, rule["variant"]})

    def test_runs_at_the_same_time_keep_every_case_and_rule(self):
        commands = [
            ["tune", "--op", "linear", "--shape", f"m=48,n={n},k=64", *SWEEP[-4:], "--json", "sweep.json"]
            for n in (32, 64, 96, 128)
        ]
        self.together(*commands)
        file = self.read_json("sweep.json")
        defaults = {case["case"]: case["default"] for case in file["sweep"]["cases"]}
        self.assertEqual(len(defaults), 4)
        for result in self.results():
            self.assertIn(result["status"], ("timed", "declined"))
        for result in file["sweep"]["results"]:
            result.update(status="timed", time_us=100 if result["variant"] == defaults[result["case"]] else 1, spread=0)
        self.write_json("sweep.json", file)
        self.together(*[[*command, "--write", "rules.json"] for command in commands])
        self.assertEqual(
            sorted(rule["sizes"]["n"][0] for rule in self.read_json("rules.json")["rules"]), [32, 64, 96, 128]
        )

    def test_neither_file_replaces_the_other(self):
        self.assert_refused("name the same file", *SWEEP, "--json", "u.json", "--write", "./u.json")
        self.sweep("--write", "rules.json")
        (self.folder / "link").symlink_to("sweep.json")
        self.assert_refused("name the same file", *SWEEP, "--json", "sweep.json", "--write", "link")
        self.assert_refused("not a rule file", *SWEEP, "--write", "sweep.json")
        self.assert_refused("not a result file", *SWEEP, "--json", "rules.json")

    def test_checks_and_a_sweep_share_a_file_only_by_appending(self):
        self.sweep()
        measured = self.results()
        check = ("check", "--op", "linear", "--case", "curve.none", "--json", "sweep.json")
        self.assert_refused("would overwrite the tuner's sweep", *check)
        self.anywarp(*check, "--append")
        checks = self.read_json("sweep.json")["checks"]
        self.sweep()
        self.assertTrue(checks)
        self.assertEqual((self.results(), self.read_json("sweep.json")["checks"]), (measured, checks))

    def test_bad_options(self):
        self.given_rule(sizes={"rows": [1, 2]})
        tiled = next(result["variant"] for result in self.results() if ".bm_" in result["variant"])
        self.assert_refused("no variant of linear", *SWEEP, "--variant", tiled, "--block", "7")
        self.assert_refused('has the size "rows"', *SWEEP, "--write", "rules.json")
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
        self.rule.update(device=self.rule["device"].swapcase().replace(" ", "\xa0") + " ", sizes={"m": [1.0, 2.0]})
        text = "\ufeff" + json.dumps(self.file, indent=2, sort_keys=True).replace("\n", "\r\n")
        self.assertIn("by a rule", self.run_with(text))

    def test_a_rule_for_an_operation_that_has_no_tiles_is_refused(self):
        self.write_json("rules.json", {**self.file, "rules": [{**self.rule, "op": "quantize_weight"}]})
        (self.folder / "in").write_bytes(assemble(*parts({"w": ("F32", [1, 1], [1])})))
        environment = {**os.environ, "ANYWARP_RULES": "rules.json"}
        self.assert_refused("no tile parameters", "run", "quantize_weight", "in", "out", env=environment)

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
            'rule 1 has the op "lienar"; it must be one of quant_gemm': with_rule(op="lienar"),
            'rule 1 has the range "n"': with_rule(n=[1, 1]),
            "m of rule 1 is 9223372036854775808": with_rule(sizes={"m": [2**63, 2**63]}),
            "m of rule 1 is 1.5": with_rule(sizes={"m": [1.5, 2]}),
            'has the size "M"': json.dumps({**self.file, "rules": [self.rule, {**self.rule, "sizes": {"M": [1, 2]}}]}),
            "a rule file may have 1048576": " " * 2**21,
        }.items():
            with self.subTest(words):
                self.assertIn(words, self.run_with(text, status=2))
