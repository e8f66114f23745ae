"""i64 indices and half parameters give the bits that i32 and f32 do."""

import itertools
import unittest
from unittest import mock

import anywarp
import torch
from anywarp.compat import vllm
from calls import DEVICE, indices, normal

INDICES, PARAMETERS = (torch.int32, torch.int64), (torch.float32, torch.bfloat16)


class Types(unittest.TestCase):
    def assert_alike(self, function, *choices):
        first, *others = (function(*types) for types in itertools.product(*choices))
        self.assertTrue(first.isfinite().all() and first.any())
        for other in others:
            self.assertTrue(torch.equal(other, first))

    def test_paged_attention(self):
        q, cache, slopes, sinks = normal(5, 4, 64), normal(3, 16, 2, 64), normal(4).abs(), normal(4)
        sequences = indices([[2, 0], [1, -1]]), *indices([[0, 3], [20, 9], [17, 7]])

        def attend(slope_type, sink_type, *types):
            given = [own.to(dtype) for own, dtype in zip(sequences, types)]
            more = {"alibi_slopes": slopes.to(slope_type), "sinks": sinks.to(sink_type)}
            return anywarp.paged_attention(q, cache, cache, *given, layout="nhd", **more)

        self.assert_alike(attend, PARAMETERS, PARAMETERS, *4 * [INDICES])

    def test_encoder_attention(self):
        qkv = normal(2, 9, 3, 2, 64)
        self.assert_alike(lambda index: anywarp.encoder_attention(qkv, indices([9, 4]).to(index)), INDICES)

    def test_kv_append(self):
        k = normal(3, 2, 16)

        def append(index):
            caches = k.new_zeros(2, 2, 4, 2, 16)
            anywarp.kv_append(k, -k, indices([6, -1, 1]).to(index), *caches, layout="nhd")
            return caches

        self.assert_alike(append, INDICES)

    def test_rope(self):
        # With 8 bits in each factor the products are exact, however they are fused.
        qk, table = normal(3, 3, 32), normal(2, 5, 16)

        def rotate(index, parameter):
            own = qk.clone()
            anywarp.rope(own[:, :2], own[:, 2:], *table.to(parameter), indices([4, 0, 2]).to(index))
            return own

        self.assert_alike(rotate, INDICES, PARAMETERS)

    def test_norms_and_biases(self):
        x, w, bias = normal(3, 32), normal(32, 32), normal(32)
        self.assert_alike(
            lambda first, second: anywarp.add_norm(x, w[0].to(first), bias.to(second)), PARAMETERS, PARAMETERS
        )
        self.assert_alike(lambda parameter: anywarp.linear(x, w, bias.to(parameter)), PARAMETERS)

    def test_an_i64_does_not_wrap(self):
        q, k, table = normal(1, 1, 8), normal(1, 1, 8), normal(2, 4)
        arguments = q, k, table, table, torch.tensor([2**32 + 1], device=DEVICE)
        with anywarp.validating(), self.assertRaisesRegex(anywarp.Error, r"positions\[0\] is 4294967297"):
            anywarp.rope(*arguments)
        if DEVICE != "cpu":
            anywarp.rope(*arguments)
            self.assertTrue(q.isnan().all())

    def test_halves_of_another_type_are_refused(self):
        q, k, cache, other = normal(1, 1, 8), normal(1, 1, 8), normal(1, 4, 1, 8), normal(1, 4, dtype=torch.float16)
        paged = q, cache, cache, indices([[0]]), *indices([[0], [1], [0]])
        for words, call in {
            "cos has type f16; it must be one of bf16, f32": lambda: anywarp.rope(q, k, other, other),
            "sin has type bf16; it must be f32": lambda: anywarp.rope(q, k, other.float(), other.bfloat16()),
            "sinks has type f16": lambda: anywarp.paged_attention(*paged, layout="nhd", sinks=other[0, :1]),
        }.items():
            with self.subTest(words), self.assertRaisesRegex(anywarp.Error, words):
                call()

    def test_vllms_indices_are_not_copied(self):
        q, sequences = normal(1, 1, 8), [indices(own).long() for own in ([[0]], [0, 1], [1], [0])]
        with mock.patch.object(vllm, "paged_attention") as attend:
            vllm.context_attention_fwd(q, q, q, q, "auto", q, q, *sequences, 1)
        self.assertEqual([own.data_ptr() for own in attend.call_args.args[3:]], [own.data_ptr() for own in sequences])
