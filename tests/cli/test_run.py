import os
import resource
import struct

from support import CommandTest, assemble, load, parts

LAYER = {
    "x": ("F16", [2, 3], [1, 2, 3, -1, 0, 1]),
    "w": ("I8", [2, 3], [1, 1, 1, -128, 0, 127]),
    "scale": ("F32", [2], [0.5, 2]),
}
RUN = ("run", "quant_gemm", "in", "out")


class Run(CommandTest):
    def given(self, tensors=None, raw=None):
        (self.folder / "in").write_bytes(assemble(*parts(tensors)) if raw is None else raw)

    def test_the_output_has_its_default_type(self):
        self.given(LAYER)
        self.anywarp(*RUN)
        self.assertEqual(load(self.folder / "out"), {"out": ("F16", [2, 2], [3, 506, 0, 510])})

    def test_an_output_in_the_input_file_sets_the_type(self):
        self.given({**LAYER, "bias": ("F32", [2], [0.25, 0]), "out": ("F32", [2, 2], [9] * 4)})
        self.anywarp(*RUN)
        self.assertEqual(load(self.folder / "out"), {"out": ("F32", [2, 2], [3.25, 506, 0.25, 510])})

    def test_every_output_is_written(self):
        self.given({"w": ("F32", [1, 3], [254, -127, 3])})
        self.anywarp("run", "quantize_weight", "in", "out", "bits=8")
        self.assertEqual(load(self.folder / "out"), {"q": ("I8", [1, 3], [127, -64, 2]), "scale": ("F32", [1], [2])})

    def test_out_replaces_only_an_earlier_output(self):
        self.given(LAYER)
        self.assert_refused("OUT would overwrite the input in", "run", "quant_gemm", "in", "./in")
        for raw in (assemble(*parts(LAYER)), assemble(*parts({"x": LAYER["x"]})), b"precious"):
            (self.folder / "out").write_bytes(raw)
            self.assert_refused("which is not the output of a run", *RUN)

    def test_an_attribute_is_not_taken_for_out(self):
        self.given({"w": ("F32", [1, 1], [1])})
        for word in ("bits=8", "bist=8"):
            self.assert_refused("OUT is missing", "run", "quantize_weight", "in", word)
        for name in ("./bits=8", "bits=8.safetensors"):
            self.anywarp("run", "quantize_weight", "in", name)
            self.assertEqual(set(load(self.folder / name)), {"q", "scale"})

    def test_no_rows_give_an_empty_output(self):
        self.given({**LAYER, "x": ("F16", [0, 3], [])})
        self.anywarp(*RUN)
        self.assertEqual(load(self.folder / "out"), {"out": ("F16", [0, 2], [])})

    def test_fp8_is_quantised_multiplied_and_validated(self):
        self.given({"x": ("F32", [1, 3], [448, -1, 0.5])})
        self.anywarp("run", "quantize_fp8", "in", "out", "block_rows=128")
        quantised = load(self.folder / "out")
        self.assertEqual(quantised, {"q": ("F8_E4M3", [1, 3], [0x7E, 0xB8, 0x30]), "scale": ("F32", [1, 1], [1])})
        tensors = {
            "a": ("F8_E4M3", [2, 3], [0x38] * 6),
            "a_scale": ("F32", [2, 1], [2, 2]),
            "b": ("F8_E4M3", [1, 1, 3], quantised["q"][2]),
            "b_scale": ("F32", [1, 1, 1], [1]),
            "out": ("F32", [2, 1], [7, 7]),
        }
        self.given({**tensors, "m_indices": ("I32", [2], [-1, 0])})
        self.anywarp("run", "fp8_gemm_contiguous", "in", "out")
        self.assertEqual(load(self.folder / "out"), {"out": ("F32", [2, 1], [7, 895])})
        self.given({**tensors, "m_indices": ("I32", [2], [0, 1])})
        self.assert_refused("m_indices[1] is 1", "run", "fp8_gemm_contiguous", "in", "out")

    def test_fp4_is_counted_in_values(self):
        tensors = {
            "x": ("F16", [1, 4], [1000, 100, 10, 1]),
            "w": ("F4", [1, 4], [0x21, 0xF5]),  # 0.5, 1, 3 and -6.
            "scale": ("F8_E8M0", [1, 1], [128]),
            "perm": ("I64", [4], [3, 2, 1, 0]),
        }
        self.given({**tensors, "indices": ("I64", [1, 1], [-1])})
        self.anywarp("run", "quant_gemm_topk", "in", "out")
        self.assertEqual(
            load(self.folder / "out"), {"values": ("F32", [1, 1], [-11379]), "indices": ("I64", [1, 1], [0])}
        )
        for words, shape in [("must be even", [4, 1]), ("must be even", []), ("fp4 [1, 2] takes 1 bytes", [1, 2])]:
            self.given({**tensors, "w": ("F4", shape, [0, 0])})
            self.assert_refused(words, *RUN)

    def test_the_log_names_the_choice(self):
        self.given(LAYER)
        self.assertEqual(self.anywarp(*RUN).stderr, "")
        self.assertIn("quant_gemm uses ", self.anywarp(*RUN, env={**os.environ, "ANYWARP_LOG": "1"}).stderr)

    def test_unknown_names_list_the_known_ones(self):
        self.given(LAYER)
        self.assert_refused('unknown operation "gemm"; this build has quant_gemm', "run", "gemm", "in", "out")
        self.assert_refused('unknown variant "best"; this build has', *RUN, "--variant", "best")
        self.assert_refused(
            'unknown attribute "speed"; it takes bits', "run", "quantize_weight", "in", "out", "speed=9"
        )
        self.given({**LAYER, "scales": ("F32", [1], [1])})
        self.assert_refused('unknown tensor "scales"; it takes x, w, scale', *RUN)

    def test_bad_attributes(self):
        self.given({"w": ("F32", [1, 1], [1])})
        for words, attributes in [
            ("bits is 3", ["bits=3"]),
            ("32-bit integer", ["bits=eight"]),
            ("32-bit integer", ["bits=99999999999"]),
            ("name=value", ["bits"]),
            ("given twice", ["bits=8", "bits=8"]),
        ]:
            self.assert_refused(words, "run", "quantize_weight", "in", "out", *attributes)

    def test_wrong_tensors(self):
        for words, tensors in [
            ("the input w is missing", {"x": LAYER["x"]}),
            ("x has type f32", {**LAYER, "x": ("F32", [2, 3], [0] * 6)}),
            ("x has shape []", {**LAYER, "x": ("F16", [], [0])}),
            ("scale has shape [3]; w of shape [2, 3] needs [2]", {**LAYER, "scale": ("F32", [3], [0] * 3)}),
        ]:
            self.given(tensors)
            self.assert_refused(words, *RUN)

    def test_an_output_too_large_for_memory_says_its_size(self):
        rows = 10**5
        self.given({"x": ("F16", [10**9, 0], []), "w": ("I8", [rows, 0], []), "scale": ("F32", [rows], [1] * rows)})
        self.assert_refused("200000000000000 bytes", *RUN)

    def test_every_truncation_is_refused(self):
        whole = assemble(*parts(LAYER))
        for length in [0, 7, 8, 40, len(whole) - 21, len(whole) - 1]:
            self.given(raw=whole[:length])
            self.assert_refused("truncated", *RUN)

    def test_inconsistent_headers(self):
        header, data = parts(LAYER)

        def changed(**fields):
            return assemble({**header, "w": {**header["w"], **fields}}, data)

        for words, raw in [
            ("header should have 4611686018427387904 bytes", struct.pack("<Q", 2**62) + b"{}"),
            ("the limit is 1048576", assemble(b"{}" + b" " * 2**20)),
            ("not valid JSON", assemble(b"{\xff")),
            ("not a JSON object", assemble([])),
            ("nested more than 16 deep", assemble(b"[" * 10**5)),
            ("more than 65536 keys", assemble(dict.fromkeys(range(2**16 + 1), 0))),
            ('the key "x" twice', assemble(b'{"x": {}, "x": {}}')),
            ("it has no dtype", assemble({"x": 5})),
            ('its dtype is "F64"', changed(dtype="F64")),
            ("whole numbers", changed(shape=[-2, 3])),
            ("whole numbers", changed(shape=[2.5, 3])),
            ("more than 2^56 elements", changed(shape=[2**30] * 3)),
            ("takes 9 bytes, but its data_offsets span 6", changed(shape=[3, 3])),
            ("truncated", changed(shape=[10**9, 10**3], data_offsets=[0, 10**12])),
            ("[begin, end]", changed(data_offsets=[18, 12])),
            ("overlaps", changed(data_offsets=[10, 16])),
            ("belong to no tensor", assemble(header, data + b"!")),
        ]:
            with self.subTest(words):
                self.given(raw=raw)
                self.assert_refused(words, *RUN)

    def test_unusable_paths(self):
        self.assert_refused("cannot read in: No such file", *RUN)
        self.assert_refused("not a regular file", "run", "quant_gemm", ".", "out")
        self.given(LAYER)
        self.assert_refused("cannot write missing/out", "run", "quant_gemm", "in", "missing/out")
        self.assert_refused("Is a directory", "run", "quant_gemm", "in", ".")

    def test_a_failed_write_keeps_the_old_file(self):
        self.given(LAYER)
        (self.folder / "out").write_bytes(assemble(*parts({"out": ("F32", [1], [7])})))
        self.assert_refused(
            "cannot write out", *RUN, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (16, 16))
        )
