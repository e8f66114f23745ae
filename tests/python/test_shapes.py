"""The outputs that are made, and inputs with leading dimensions."""

import itertools
import math
import unittest
from functools import partial

import anywarp
import numpy
import torch
from anywarp import _outputs
from calls import arguments_of, every_call, indices, normal


def by_rows():
    """Functions of x [..., 256] that treat each row alone."""
    w, weight = normal(48, 256), normal(256)
    int8, fp8 = anywarp.quantize_weight(w), anywarp.quantize_fp8(w, block_rows=128)
    stacked = [own[None] for own in fp8]
    return {
        "linear": lambda x, **out: anywarp.linear(x, w, **out),
        "gated_linear": lambda x, **out: anywarp.gated_linear(x, w, **out),
        "quant_gemm": lambda x, **out: anywarp.quant_gemm(x, *int8, gated=True, **out),
        "add_norm": lambda x, **out: anywarp.add_norm(x.clone(), weight, residual=x, **out),
        "fp8_gemm": lambda x, **out: anywarp.fp8_gemm(*anywarp.quantize_fp8(x), *fp8, **out),
        "fp8_gemm_contiguous": lambda x, **out: anywarp.fp8_gemm_contiguous(
            *anywarp.quantize_fp8(x), *stacked, (x[..., 0] > 0).long() - 1, **out
        ),
        "quant_gemm_topk": lambda x: anywarp.quant_gemm_topk(x, *int8, top_k=3)[1],
    }


class Shapes(unittest.TestCase):
    def test_made_outputs_are_the_librarys_defaults(self):
        calls = [call for call, _ in every_call()]
        for types in itertools.product((torch.float16, torch.float32), repeat=4):
            x, residual, weight, bias = (normal(2, 8, dtype=own) for own in types)
            calls.append(
                partial(anywarp.add_norm, x, weight[0], bias[0], residual=residual.to(min(types[:2], key=str)))
            )
        calls += [partial(anywarp.quantize_fp8, normal(2, 130, 129), block_rows=rows) for rows in (1, 128)]
        for operation, tensors, attributes in arguments_of(calls):
            inputs, made = tensors[: operation.first_output], tensors[operation.first_output :]
            named = dict(zip(operation.names, inputs)), dict(zip(operation.attribute_names, attributes))
            defaults = _outputs.from_library(operation.name, *named)
            self.assertEqual(len(made), len(defaults))
            for own, default in zip(made, defaults):
                if own is not None:
                    self.assertEqual((own.dtype, own.shape), (default.dtype, default.shape), operation.name)

    def test_leading_dimensions_are_kept(self):
        shapes = (2, 3), (), (1, 1), (2, 1, 3, 2), (3, 0), (0, 3)
        for (name, function), leading in itertools.product(by_rows().items(), shapes):
            with self.subTest(name, leading=leading):
                x = normal(*leading, 512)[..., 256:]
                expected = function(x.view(math.prod(leading), 256))
                expected = expected.view(*leading, expected.shape[-1])
                for _ in range(2):  # The second by its cached plan.
                    torch.testing.assert_close(function(x), expected, rtol=0, atol=0)
                if name != "quant_gemm_topk":
                    wide = expected.new_zeros(*leading, 2, expected.shape[-1])
                    function(x, out=wide[..., 1, :])
                    self.assertTrue(torch.equal(wide, torch.stack([torch.zeros_like(expected), expected], -2)))

    def test_any_view_that_pytorch_flattens_is_taken(self):
        w, whole = normal(4, 8), normal(2, 4, 3, 8)
        parts = [slice(None), slice(1), slice(2), slice(None, None, 2)]
        for order, *part in itertools.product(itertools.permutations(range(3)), parts, parts, parts):
            x = whole[tuple(part)].permute(*order, 3)
            try:
                flat = x.view(-1, 8)
            except RuntimeError:
                self.assertRaisesRegex(
                    anywarp.Error, "x has shape .* must flatten without a copy", anywarp.linear, x, w
                )
            else:
                self.assertTrue(torch.equal(anywarp.linear(x, w).view(-1, 4), anywarp.linear(flat, w)))

    def test_numpy_keeps_them_too(self):
        x = numpy.arange(12, dtype="f2").reshape(2, 3, 2)[::-1, ::-1]
        self.assertEqual(anywarp.linear(x, numpy.eye(2, dtype="f2")).tolist(), x.tolist())

    def test_fp8_blocks_stay_within_a_matrix(self):
        x = normal(2, 3, 130, 128)
        scale = anywarp.quantize_fp8(x, block_rows=128)[1]
        self.assertTrue(torch.equal(scale[1, 2], anywarp.quantize_fp8(x[1, 2], block_rows=128)[1]))

    def test_tensors_with_rows_must_agree(self):
        x, w = normal(2, 3, 128), normal(4, 128)
        (a, a_scale), b = anywarp.quantize_fp8(x), anywarp.quantize_fp8(w[None], block_rows=128)
        for words, call in {
            r"out has shape \[3, 2, 4\]; it must have the leading": lambda: anywarp.linear(x, w, out=normal(3, 2, 4)),
            r"out has shape \[6, 4\]": lambda: anywarp.linear(x, w, out=normal(6, 4)),
            r"out has shape \[1, 4\]": lambda: anywarp.linear(x[0, 0], w, out=normal(1, 4)),
            "out has .* must flatten": lambda: anywarp.linear(x, w, out=normal(2, 4, 4)[:, :3]),
            "residual has shape": lambda: anywarp.add_norm(x, w[0], residual=normal(3, 128)),
            "m_indices has shape": lambda: anywarp.fp8_gemm_contiguous(a, a_scale, *b, indices([0] * 6)),
            "the input m_indices is missing": lambda: anywarp.fp8_gemm_contiguous(a, a_scale, *b),
            r"w has shape \[2, 3, 128\]": lambda: anywarp.quantize_weight(x),
            "w has type (torch.)?float64": lambda: anywarp.quantize_weight(w.double()),
        }.items():
            with self.subTest(words), self.assertRaisesRegex(anywarp.Error, words):
                call()
