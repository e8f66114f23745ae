import subprocess
import sys
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anywarp
import numpy
import torch
from calls import DEVICE, assert_near, every_call, indices, normal, padded_calls


class Functions(unittest.TestCase):
    def test_every_operation(self):
        for call, expected in every_call():
            first = call()
            assert_near(first, expected)
            again = call()  # By its cached plan, into outputs of its own.
            self.assertNotEqual(again.data_ptr(), first.data_ptr())
            self.assertEqual((again.dtype, again.stride()), (first.dtype, first.stride()))
            self.assertTrue(torch.equal(again, first))

    def test_skipped_rows_of_a_made_output_are_zero(self):
        for call, skipped in padded_calls():
            for _ in range(8):  # Each takes the memory of an earlier one.
                out = call()
                self.assertEqual(out[skipped].count_nonzero(), 0)
                self.assertTrue(out[: skipped.start].any())
                out.fill_(7)
                del out

    def test_numpy_outputs_are_zeroed_and_given_ones_are_not(self):
        q, cache = numpy.ones((4, 1, 8), numpy.float16), numpy.ones((1, 4, 1, 8), numpy.float16)
        arguments = q, cache, cache, *(numpy.array(own, numpy.int32) for own in ([[0]], [0], [2], [0]))
        for _ in range(3):
            out = anywarp.paged_attention(*arguments, layout="nhd")
            self.assertEqual(out[:, 0, 0].tolist(), [1, 1, 0, 0])
            out.fill(7)
            anywarp.paged_attention(*arguments, layout="nhd", out=out)
            self.assertEqual(out[:, 0, 0].tolist(), [1, 1, 7, 7])
            del out

    def test_a_cached_plan_takes_each_calls_own_arrays(self):
        def is_right(seed):
            x, w = normal(8, 64).fill_(seed % 7), normal(8, 64).fill_(seed % 5)
            return bool((anywarp.linear(x, w) == 64 * (seed % 7) * (seed % 5)).all())

        with ThreadPoolExecutor(4) as threads:
            self.assertTrue(all(threads.map(is_right, range(2000))))

    def test_a_subclass_makes_its_own_outputs(self):
        class Marked(torch.Tensor):
            pass

        x = normal(4, 8)
        for given in (x, x, x.as_subclass(Marked), x.as_subclass(Marked), x):
            self.assertIs(type(anywarp.linear(given, x)), type(given))
            self.assertIs(type(anywarp.add_norm(x.float(), given[0])), type(given))

    def test_numpy_views_are_used_in_place(self):
        x = numpy.arange(12, dtype=numpy.float16).reshape(3, 4)
        wide = numpy.full((3, 6), 7, numpy.float32)
        anywarp.linear(x[::-1], x[:2], out=wide[:, 1:3])
        self.assertEqual(wide[0].tolist(), [7, 62, 214, 7, 7, 7])
        self.assertEqual(anywarp.linear(x, x).dtype, numpy.float16)
        self.assertEqual(anywarp.add_norm(wide, wide[0].astype(numpy.float16)).dtype, numpy.float16)

    def test_outputs_are_ordinary_contiguous_tensors(self):
        for x in (normal(6, 32)[::2, :16], torch.nn.Parameter(normal(3, 16), requires_grad=False), normal(0, 16)):
            twice = [(anywarp.add_norm(x, normal(16)), anywarp.linear(x, normal(16, 16))) for _ in range(2)]
            for out in sum(twice, ()):
                self.assertIs(type(out), torch.Tensor)
                self.assertEqual((out.shape, out.stride()), (x.shape, (16, 1)))
                self.assertEqual((out.dtype, out.device), (x.dtype, x.device))
                self.assertEqual(out.resize_(100).numel(), 100)

    def test_a_product_has_a_row_a_token_and_a_column_a_row_of_weights(self):
        for w in (normal(24, 16), torch.nn.Parameter(normal(24, 16), requires_grad=False)):
            for tokens in (0, 1, 5):
                self.assertEqual(anywarp.linear(normal(tokens, 16), w).shape, (tokens, 24))

    def test_bad_input_raises_the_librarys_message(self):
        x = normal(4, 8)
        frozen = numpy.zeros((4, 4), numpy.float16)
        frozen.flags.writeable = False
        for words, call in {
            "w has type f32; it must be bf16": lambda: anywarp.linear(x, x.float()),
            "x has type torch.float64": lambda: anywarp.linear(x.double(), x),
            "its type is int16": lambda: anywarp.linear(frozen, numpy.zeros((4, 4), numpy.int16)),
            "its last stride must be 1": lambda: anywarp.linear(x.T, x.T),
            "w is a list": lambda: anywarp.linear(x, [[1.0]]),
            "the input w is missing": lambda: anywarp.linear(x, None),
            "like a str": lambda: anywarp.linear("x", x),
            "on meta": lambda: anywarp.linear(x, x.to("meta")),
            "sparse_coo": lambda: anywarp.linear(x, x.to_sparse()),
            "has 7 dimensions": lambda: anywarp.linear(x, x.view(4, 8, 1, 1, 1, 1, 1)),
            "out is read-only": lambda: anywarp.linear(frozen.copy(), frozen.copy(), out=frozen),
            "unknown activation": lambda: anywarp.linear(x, x, activation="swish"),
            'unknown activation "None"': lambda: anywarp.gated_linear(x, x, activation=None),
            'eps is "None"': lambda: anywarp.add_norm(x, x[0], eps=None),
            "cannot be read in place": lambda: anywarp.linear(frozen, frozen.astype(frozen.dtype.newbyteorder())),
            "one of false, true": lambda: anywarp.linear(x, x, constant_weights=2),
            "unknown variant": lambda: anywarp.linear(x, x, variant="quick"),
            "have no float8_e4m3fn": lambda: anywarp.quantize_fp8(frozen),
        }.items():
            with self.subTest(words), self.assertRaisesRegex(anywarp.Error, words):
                call()

    def test_attributes_change_from_call_to_call(self):
        x = numpy.array([[-2.0]], numpy.float16)
        results = [anywarp.linear(x, -x, activation=own).item() for own in ("none", "relu", "relu", "none")]
        self.assertEqual(results, [-4, 0, 0, -4])

    def test_many_sets_of_attributes_take_turns(self):
        x, weight = numpy.ones((1, 8), numpy.float16), numpy.ones(8, numpy.float16)
        for root in [*range(2, 22), *range(21, 1, -1)]:
            self.assertAlmostEqual(anywarp.add_norm(x, weight, kind="rms", eps=root**2 - 1.0)[0, 0], 1 / root, 3)

    def test_attributes_that_only_look_alike_are_told_apart(self):
        x, weight = normal(2, 8).fill_(1), normal(8).fill_(1)
        for eps in (3, 3.0, numpy.float32(3), 15, numpy.float32(15)):
            self.assertEqual(anywarp.add_norm(x, weight, kind="rms", eps=eps)[0, 0], (1 + eps) ** -0.5)
        anywarp.linear(x, x, constant_weights=True)
        for words, wrong in {
            'constant_weights "1"': {"constant_weights": 1},
            'constant_weights "1.0"': {"constant_weights": 1.0},
            f'constant_weights "{2**70}"': {"constant_weights": 2**70},
            "unknown activation": {"constant_weights": True, "activation": "none\0"},
            "unknown variant": {"constant_weights": True, "variant": "x" * 5000},
        }.items():
            with self.subTest(words), self.assertRaisesRegex(anywarp.Error, words):
                anywarp.linear(x, x, **wrong)

    def test_a_cached_plan_lets_no_bad_call_through(self):
        x, w, out = normal(8, 8), normal(8, 8), normal(8, 8)
        for words, arguments in {
            "overlaps x": (x, w, x),
            "last stride": (x, w.T, out),
            "must not overlap": (x, w, out[:1].expand(8, 8)),
            "has type i32": (x, normal(8, 8, dtype=torch.int32), out),
            "has shape": (x, w, out[:4]),
        }.items():
            anywarp.linear(x, w, out=out)
            with self.subTest(words), self.assertRaisesRegex(anywarp.Error, words):
                anywarp.linear(*arguments[:2], out=arguments[2])

    def test_a_cached_plan_does_not_write_a_read_only_array(self):
        x, out = numpy.ones((2, 8), numpy.float16), numpy.zeros((2, 2), numpy.float16)
        anywarp.linear(x, x, out=out)
        out.flags.writeable = False
        with self.assertRaisesRegex(anywarp.Error, "out is read-only"):
            anywarp.linear(x, x, out=out)

    def test_validating_reads_the_indices(self):
        table = normal(2, 4, dtype=torch.float32)
        arguments = normal(1, 1, 8), normal(1, 1, 8), table, table, indices([5])
        if DEVICE == "cpu":
            self.assertRaisesRegex(anywarp.Error, r"positions\[0\] is 5", anywarp.rope, *arguments)
        else:
            anywarp.rope(*arguments)
            self.assertTrue(arguments[0].isnan().all())
        with anywarp.validating(), self.assertRaisesRegex(anywarp.Error, r"positions\[0\] is 5"):
            anywarp.rope(*arguments)

    def test_the_cache_of_plans_is_bounded(self):
        x = normal(1500, 8)
        for rows in range(1500):
            anywarp.gated_linear(x[:rows], x[:2])
        binding = anywarp._functions._gated_linear.binding
        cached = binding.cached_plans
        anywarp.gated_linear(x[:1499], x[:2])
        self.assertEqual(binding.cached_plans, cached)
        self.assertLessEqual(cached, 512)

    def test_it_needs_no_framework_and_exits_quietly(self):
        program = "import sys, anywarp; assert not {'torch', 'numpy'} & set(sys.modules); import numpy as n;"
        program += "x = n.ones((2, 8), n.float16); print(anywarp.linear(x, x)[0, 0])"
        result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
        self.assertEqual((result.returncode, result.stdout, result.stderr), (0, "8.0\n", ""))

    def test_the_command(self):
        command = Path(sys.executable).with_name("anywarp")
        self.assertEqual(subprocess.check_output([command, "--version"], text=True).strip(), anywarp.__version__)
