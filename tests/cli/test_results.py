import json
import os
import re
import unittest

from support import CommandTest, is_emulated

TILE = {"op": "quant_gemm", "variant": "tile.a", "on_platform": True}
ON_HOST = {"op": "quant_gemm", "variant": "generic.a", "on_platform": False}


def check(case, status="passed", variant="tile.a", **more):
    return {"op": "quant_gemm", "case": case, "variant": variant, "status": status, **more}


def timing(variant, time_us, selected):
    return {"op": "quant_gemm", "case": "head", "variant": variant, "time_us": time_us, "selected": selected}


def results(platform, evidence, **more):
    head = {"format": "anywarp-results", "version": 1, "platform": platform, "evidence": evidence}
    rest = {"device": "card", "compiler": "cc", "commit": "0", "ceilings": {}}
    return {**head, **rest, "variants": [TILE, ON_HOST], "checks": [], "timings": [], **more}


class Suites(CommandTest):
    def test_check_writes_what_report_reads(self):
        self.anywarp("check", "--op", "quantize_weight", "--case", "ties_to_even", "--json", "r.json")
        self.anywarp("check", "--op", "quant_gemm", "--case", "fused_layers", "--json", "r.json", "--append")
        written = self.read_json("r.json")
        self.assertEqual({c["case"] for c in written["checks"]}, {"ties_to_even", "fused_layers_keep_their_scales"})
        self.assertRegex(
            self.anywarp("report", "r.json").stdout, rf"quant_gemm +{written['platform']} .*{written['evidence']} 1/1"
        )

    def test_append_refuses_another_builds_file(self):
        (self.folder / "r.json").write_text(json.dumps(results("volta", "proxy")))
        self.assert_refused("cannot append to r.json", "check", "--json", "r.json", "--append")

    @unittest.skipUnless(is_emulated(), "a card has the SMs that it has")
    def test_the_emulator_takes_its_number_of_sms(self):
        arguments = ("check", "--op", "quant_gemm", "--case", "fused_layers")
        few = {**os.environ, "ANYWARP_EMULATED_SMS": "3"}
        self.assertRegex(self.anywarp("info", env=few).stdout, r"multiprocessors +3\b")
        self.anywarp(*arguments, env=few)
        for count in ("0", "1025", "3x", "99999999999"):
            bad = {**os.environ, "ANYWARP_EMULATED_SMS": count}
            self.assert_refused(f'a number from 1 to 1024, not "{count}"', *arguments, env=bad)

    def test_bench_checks_and_then_times(self):
        arguments = ("bench", "--shape", "m=2,n=512,k=256", "--json", "r.json")
        if is_emulated():
            self.assert_refused("the emulator gives no times", *arguments)
            return
        self.assertIn("quantisation floor", self.anywarp(*arguments).stdout)
        written = self.read_json("r.json")
        (selected,) = [t for t in written["timings"] if t["selected"]]
        self.assertEqual(selected["case"], "int8.m2.n512.k256")
        self.assertIn((selected["variant"], "passed"), [(c["variant"], c["status"]) for c in written["checks"]])
        self.assert_refused("out of memory", "bench", "--shape", "m=1,n=2000000000,k=2000000000")

    def test_a_shape_may_give_optional_sizes(self):
        self.assert_refused("bits is 3; it must be 4 or 8", "bench", "--shape", "m=1,n=64,k=256,bits=3")
        self.assert_refused('"k=0" must be a name and a size', "bench", "--shape", "m=1,n=64,k=0")
        self.assert_refused('"ctx=" must be a name and a size', "bench", "--shape", "b=1,q=1,ctx=")
        self.assert_refused("takes m, n, k and optionally bits", "bench", "--shape", "m=1,n=64,k=256,window=8")
        if is_emulated():
            return
        for shape, case in {
            "m=1,n=64,k=256,bits=4": "int4.m1.n64.k256",
            "m=1,n=64,k=256,bits=4,float=1,group_size=16": "nvfp4.m1.n64.k256",
            "b=1,q=4": "paged.b1.ctx0.q4.split",
            "b=1,q=1,ctx=32,window=8,split=0": "paged.b1.ctx32.q1.w8.nhd",
        }.items():
            with self.subTest(shape):
                self.anywarp("bench", "--shape", shape, "--json", "r.json")
                self.assertEqual({t["case"] for t in self.read_json("r.json")["timings"]}, {case})

    def test_bench_with_constant_weights(self):
        self.assert_refused("none of these cases", "bench", "--op", "rope", "--constant-weights")
        if "(emulated)" not in self.anywarp("info").stdout:
            self.anywarp("bench", "--shape", "m=2,n=512,k=256", "--constant-weights", "--json", "r.json")
            self.assertEqual({t["case"] for t in self.read_json("r.json")["timings"]}, {"int8.m2.n512.k256.constant"})

    def test_bad_usage(self):
        self.assert_refused("near", "check", "--suite", "near")
        self.assert_refused("Usage")
        self.assert_refused("chek", "chek")
        self.assert_refused("slow", "check", "--suite", "slow")
        self.assert_refused("unknown operation", "check", "--op", "gemm")
        self.assert_refused("unknown variant", "check", "--variant", "best")
        self.assert_refused("no case of this suite", "check", "--case", "nothing like it")
        self.assert_refused("cannot write missing/r.json", "check", "--json", "missing/r.json")
        self.assert_refused("quant_gemm takes m, n, k", "bench", "--shape", "m=1,q=2")
        self.assert_refused("must be a name and a size", "bench", "--shape", "m=1,n=-4,k=4")


class Report(CommandTest):
    def report(self, *files):
        for index, contents in enumerate(files):
            (self.folder / f"{index}.json").write_text(json.dumps(contents))
        return self.anywarp("report", *[f"{index}.json" for index in range(len(files))], "--markdown", "page.md").stdout

    def cells(self, text, platform):
        """Native, tile and generic."""
        return re.split(r"  +", re.search(rf"quant_gemm +{platform} +(.*)", text)[1])

    def test_a_cell_has_the_strongest_evidence(self):
        text = self.report(
            results("volta", "emulated", checks=[check("a")]),
            results("volta", "proxy", checks=[check("a", worst=0.25), check("b", worst=0.5), check("c", "skipped")]),
            results("volta", "compiled"),
            results("cdna2", "compiled"),
            results("bi-v100", "stand-in"),
        )
        self.assertEqual(self.cells(text, "volta")[1], "proxy 2/2, 0.50; compiled")
        self.assertEqual(self.cells(text, "cdna2")[1], "compiled")
        self.assertRegex(self.cells(text, "bi-v100")[1], r"not run \(\d+\)")
        self.assertRegex(self.cells(text, "volta")[0], r"unsupported \(\d+\)")
        self.assertRegex(text, r"No result file is of .*\bcdna3\b")

    def test_a_failure_shows_through_any_pass(self):
        failed = check("a", "failed", "tile.b", worst=None, detail="a write outside it")
        text = self.report(
            results("volta", "hardware", checks=[check("a")]),
            results("volta", "emulated", checks=[check("a"), failed, check("b")]),
        )
        self.assertRegex(self.cells(text, "volta")[1], r"failed: emulated 1/2, inf")
        self.assertIn("a: a write outside it", text)

    def test_a_pass_on_the_host_is_no_evidence_for_the_card(self):
        text = self.report(results("volta", "hardware", checks=[check("a", variant="generic.a")]))
        self.assertRegex(self.cells(text, "volta")[2], r"not run")

    def test_only_hardware_gives_a_time(self):
        timings = [timing("tile.a", 10, True), timing("peer.slow", 90, False), timing("peer.fast", 25, False)]
        self.assertRegex(
            self.report(results("hopper", "hardware", timings=timings)), r"head +10.0 +10.0 +fast +25.0 +2.50"
        )
        self.assertNotIn("head", self.report(results("volta", "proxy", timings=timings)))

    def test_times_alone_and_sustained_have_columns_only_when_measured(self):
        ours, peer = timing("tile.a", 10, True), timing("peer.a", 25, False)
        self.assertNotIn("no PDL", self.report(results("hopper", "hardware", timings=[ours, peer])))
        timings = [{**ours, "alone_us": 12, "sustained_us": 11}, {**peer, "sustained_us": 27}]
        text = self.report(results("hopper", "hardware", timings=timings))
        self.assertRegex(text, r"no PDL +sustained +peer sustained\n +head .* 2.50 +12.0 +11.0 +27.0")

    def test_speed_ups_are_summed_up_by_operation(self):
        timings = [timing("tile.a", 10, True), timing("peer.a", 80, False)]
        timings += [{**own, "case": "slow"} for own in (timing("tile.a", 10, True), timing("peer.a", 5, False))]
        self.assertRegex(
            self.report(results("hopper", "hardware", timings=timings)), r"quant_gemm +2 +2.00 +0.50 +slow"
        )

    def test_text_from_a_file_stays_text(self):
        text = self.report(results("volta", "proxy", checks=[check("a", "failed", detail="<b>|\x1b[2J[x](y)")]))
        self.assertNotIn("\x1b", text)
        self.assertIn(r"\<b\>\|?\[2J\[x\](y)", (self.folder / "page.md").read_text())

    def test_bad_files(self):
        for words, contents in [
            ("not valid JSON", json.dumps(results("cpu", "hardware"))[:-9]),
            ('its format is not "anywarp-results"', "[]"),
            ("its version is 99", json.dumps(results("cpu", "hardware", version=99))),
            ('evidence is "rumour"', json.dumps(results("cpu", "rumour"))),
            ("checks must be a list", json.dumps(results("cpu", "hardware", checks=None))),
            (
                "'status' not found",
                json.dumps(results("cpu", "hardware", checks=[{"op": "", "case": "", "variant": ""}])),
            ),
            ("(/device) type must be string", json.dumps(results("cpu", "hardware", device=5))),
            ("must be above 0", json.dumps(results("cpu", "hardware", timings=[timing("tile.a", 0, True)]))),
        ]:
            with self.subTest(words):
                (self.folder / "r.json").write_text(contents)
                self.assert_refused(words, "report", "r.json", "--markdown", "page.md")
        self.assert_refused("would overwrite", "report", "r.json", "--markdown", "r.json")
