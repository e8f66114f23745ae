"""bench/peers, with peers that need no GPU and no PyTorch; and how the command sums up its times."""

import contextlib
import importlib
import io
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from support import CommandTest

PEERS = Path(__file__).parents[2] / "bench/peers"


def timing(case, variant, time_us, op="fp8_gemm", **more):
    selected = not variant.startswith("peer.")
    return {"op": op, "case": case, "variant": variant, "time_us": time_us, "selected": selected, **more}


class PeersTest(CommandTest):
    def write(self, timings):
        head = {"format": "anywarp-results", "version": 1, "platform": "hopper", "evidence": "hardware"}
        rest = {"device": "card", "compiler": "cc", "commit": "0", "ceilings": {}, "variants": [], "checks": []}
        path = self.folder / "r.json"
        path.write_text(json.dumps({**head, **rest, "timings": timings}))
        return path


class FakeTensor:
    shape = ()

    def __init__(self, nbytes):
        self.nbytes = nbytes

    def data_ptr(self):
        return id(self)

    def stride(self):
        return ()

    def new_empty_strided(self, shape, strides):
        return FakeTensor(self.nbytes)

    def copy_(self, other):
        return self


class FakeBatch:
    """A setting's `run` gives its time, or raises."""

    def __init__(self, setting, rest_seconds):
        self.setting, self.us = setting, setting.run()

    def estimate_us(self, best_us):
        return self.us

    def times(self, sustained):
        return {"time_us": self.us}


class Driver(PeersTest):
    def setUp(self):
        super().setUp()
        self.torch, self.catalogue = mock.Mock(), mock.Mock()
        for patch in (
            mock.patch.dict(sys.modules, torch=self.torch, catalogue=self.catalogue),
            mock.patch.object(sys, "path", [str(PEERS), *sys.path]),
        ):
            patch.start()
            self.addCleanup(patch.stop)
        self.timer, self.survey, self.file = map(importlib.import_module, ("timer", "survey", "results_file"))

    def peer(self, name, yardstick=False, **outcomes):
        settings = [SimpleNamespace(name=own, run=mock.Mock(side_effect=[end])) for own, end in outcomes.items()]
        return self.survey.Peer(name, lambda: settings, yardstick)

    def survey_of(self, *peers, without=()):
        self.catalogue.peers_of.return_value = peers
        with mock.patch.object(self.timer, "Batch", FakeBatch), contextlib.redirect_stderr(io.StringIO()) as messages:
            case = self.survey.Case("linear", "odd", {"m": 3})
            timings = list(self.survey.timings(case, lambda name: name not in without))
        return [(own["variant"], own["time_us"], "yardstick" in own) for own in timings], messages.getvalue()

    def test_each_peer_is_recorded_at_its_fastest_setting(self):
        peers = self.peer("a", plain=3, pdl=2, split=4), self.peer("b", yardstick=True, plain=1), self.peer("cc", x=1)
        timings, _ = self.survey_of(*peers, without=["cc"])
        self.assertEqual(timings, [("peer.a.pdl", 2, False), ("peer.b.plain", 1, True)])

    def test_a_peer_that_refuses_a_case_is_left_out_with_its_reason(self):
        for refusal in (RuntimeError, AssertionError, ValueError, KeyError, ImportError):
            unmade = self.survey.Peer("unmade", mock.Mock(side_effect=refusal("N is odd")))
            timings, messages = self.survey_of(unmade, self.peer("fussy", tiled=refusal("M is odd"), plain=2))
            self.assertEqual(timings, [("peer.fussy.plain", 2, False)])
            self.assertRegex(messages, "leaving out unmade: .*N is odd.*\nleaving out fussy.tiled: .*M is odd")

    def test_a_lost_card_ends_the_run(self):
        self.torch.cuda.synchronize.side_effect = RuntimeError("illegal memory access")
        with self.assertRaisesRegex(RuntimeError, "illegal memory access"):
            self.survey_of(self.peer("faulty", plain=RuntimeError()), self.peer("slow", plain=9))

    def test_inputs_and_outputs_together_cover_four_times_the_cache(self):
        x = FakeTensor(10)
        self.assertEqual(len(self.timer.cold_copies([x], FakeTensor(30), 100)), 10)
        in_place = self.timer.cold_copies([x], x, 100)
        self.assertEqual(len({copy.data_ptr() for (copy,) in in_place}), 40)

    def test_no_output_is_freed_for_the_next_launch_to_reuse(self):
        events = []

        class Output:
            def __init__(self):
                events.append("made")

            def __del__(self):
                events.append("freed")

        self.timer.launch(SimpleNamespace(run=Output), [[]], rounds=5, live_outputs=3)
        self.assertEqual(events, ["made"] * 3 + ["made", "freed"] * 2 + ["freed"] * 3)

    def test_a_cases_earlier_peers_go_and_concurrent_writers_lose_nothing(self):
        cases = [f"case{index}" for index in range(24)]
        kept = [timing(case, "native.a", 1) for case in cases] + [timing("other", "peer.old", 2)]
        path = self.write(kept + [timing(case, "peer.old", 2) for case in cases])
        added = [timing(case, "peer.new", 3) for case in cases]
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda own: self.file.replace_peers(path, own["op"], own["case"], [own]), added))
        self.assertCountEqual(self.read_json("r.json")["timings"], kept + added)
        self.assertEqual(list(self.folder.iterdir()), [path])
        self.assertRegex(self.anywarp("report", "r.json").stdout, r"fp8_gemm +24 +3.00")


class SpeedUps(PeersTest):
    def report(self, *timings):
        return self.anywarp("report", self.write(timings).name).stdout

    def test_each_family_has_its_ratios_with_and_without_our_pdl(self):
        text = self.report(
            timing("a", "native.a", 10, alone_us=20, shape={"m": 64}),
            timing("a", "peer.deep_gemm.pdl", 40),
            timing("a", "peer.slower", 50),
            timing("b", "native.a", 10, alone_us=20, shape={"m": 128}),
            timing("b", "peer.cublaslt", 10),
            timing("c", "native.a", 10, shape={"m": 4096}),
            timing("c", "peer.deep_gemm", 9),
        )
        self.assertRegex(text, r"fp8_gemm, M to 128 +2 +2.00 +1.00 +b +cublaslt, deep_gemm +1.00 +0.50\n")
        self.assertRegex(text, r"fp8_gemm, M past 128 +1 +0.90 +0.90 +c +deep_gemm *\n")

    def test_a_yardstick_is_shown_and_counts_in_no_ratio(self):
        text = self.report(
            timing("a", "native.a", 10),
            timing("a", "peer.paged", 20),
            timing("a", "peer.unpaged", 5, yardstick=True),
            timing("b", "native.a", 10),
            timing("b", "peer.bf16", 90, yardstick=True),
        )
        self.assertRegex(text, r"\n +a .* paged +20.0 +2.00 +unpaged +5.00\n")
        self.assertRegex(text, r"fp8_gemm +1 +2.00 +2.00 +a +paged")

    def test_each_format_of_a_layer_is_set_beside_cublas_and_its_twin(self):
        def layer(form, op, bits, times):
            shape = {"m": 64, "bits": bits, "layer": 1}
            return [
                timing(f"{form}.m64.n8.k8", variant, us, op, shape=shape, selected=variant == "native.a")
                for variant, us in times.items()
            ]

        text = self.report(
            *layer("bf16", "linear", 16, {"native.a": 50, "peer.cublas": 40}),
            *layer("int4g32", "quant_gemm", 4, {"native.a": 10, "peer.humming": 12}),
            *layer("mxfp4", "quant_gemm", 4, {"native.a": 20, "tile.a": 80}),
        )
        for row in (
            "layers, bf16 +1 +0.80",
            "layers, int4 +1 +1.20",
            "ours over bf16 cuBLAS +mxfp4 +1 +2.00",
            "ours over our twin +mxfp4 +1 +0.50",
            "tile over bf16 cuBLAS +mxfp4 +1 +0.50",
            "tile over the fastest peer, M to 64 +mxfp4 +1 +0.15",
        ):
            self.assertRegex(text, row)
        self.assertNotIn("M from 2048", text)

    def test_the_serving_suite_and_its_neighbours_have_a_mean_each(self):
        text = self.report(
            *(timing("a", variant, us, shape={"layer": 1}) for variant, us in (("native.a", 10), ("peer.a", 12))),
            *(
                timing("b", variant, us, shape={"layer": 1, "near": 1})
                for variant, us in (("native.a", 10), ("peer.a", 9))
            ),
        )
        self.assertRegex(text, r"layers, fp8 +1 +1.20")
        self.assertRegex(text, r"layers, fp8, near +1 +0.90")

    def test_the_slow_forms_of_attention_are_families_of_their_own(self):
        for family, shape in {
            "decode": {"q": 1},
            "heads of 256, prefill": {"q": 9, "head_size": 256},
            "fp8 cache": {"q": 1, "fp8": 1},
            "served, heads of 256": {"spread": 1, "head_size": 256, "value_size": 256},
            "served, MLA": {"spread": 0, "head_size": 576, "value_size": 512},
        }.items():
            ours, peer = (timing("a", variant, 1, "paged_attention", shape=shape) for variant in ("tile.a", "peer.a"))
            self.assertRegex(self.report(ours, peer), rf"paged_attention, {family} +1 ")


class Shapes(CommandTest):
    def test_attention_takes_the_model_and_an_fp8_cache(self):
        self.assert_refused("must be from 1 to", "bench", "--shape", "b=1,q=1,kv_heads=0")
        self.assert_refused("needs a multiple of 16", "bench", "--shape", "b=1,q=1,head_size=8,fp8=1")
        if "(emulated)" in self.anywarp("info").stdout:
            return
        shape = "b=1,q=1,ctx=63,split=0,heads=4,kv_heads=2,head_size=256,fp8=1"
        self.anywarp("bench", "--shape", shape, "--json", "r.json")
        first = self.read_json("r.json")["timings"][0]
        self.assertEqual(first["case"], "paged.b1.ctx63.q1.nhd.h4.kv2.d256.p16.f16.fp8")
        self.assertEqual(first["bytes"], 2 * 4 * 256 * 2 + 2 * 64 * 2 * 256)  # q and out; k and v.
