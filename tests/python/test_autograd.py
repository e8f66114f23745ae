"""Eager calls under autograd and its relatives, on any PyTorch."""

import unittest

import anywarp
import torch
from calls import DEVICE, assert_near, every_call, indices, normal
from torch.autograd import forward_ad


def angles():
    return torch.zeros(1, 4, device=DEVICE), torch.ones(1, 4, device=DEVICE)


class Autograd(unittest.TestCase):
    def test_backward_raises_and_inference_works(self):
        x, w = normal(4, 64), normal(64, 64) / 8
        expected = anywarp.linear(x, w)
        for learnt in (x, w):
            learnt.requires_grad_()
            for out in (None, None, torch.empty_like(expected), normal(8, 64)[4:]):
                result = anywarp.linear(x, w, out=out)
                self.assertTrue(torch.equal(result, expected))
                with self.assertRaisesRegex(anywarp.Error, "linear has no gradient"):
                    (result.sum() + learnt.sum()).backward()
            for mode in (torch.no_grad, torch.inference_mode):
                with mode():
                    self.assertFalse(anywarp.linear(x, w).requires_grad)
            learnt.requires_grad_(False)

    def test_a_layer_of_parameters_runs_with_gradients_on(self):
        def layer(x, w):
            q, k, v = anywarp.linear(x, w).view(4, 3, 8).split(1, 1)
            caches = x.new_zeros(2, 1, 4, 1, 8)
            anywarp.rope(q, k, *angles())
            anywarp.kv_append(k, v, indices([0, 1, 2, 3]), *caches, layout="nhd")
            return anywarp.paged_attention(q, *caches, indices([[0]]), *indices([[0], [4], [0]]), layout="nhd")

        x, w = normal(4, 16), normal(24, 16)
        result = layer(x, torch.nn.Parameter(w))
        self.assertTrue(torch.equal(result, layer(x, w)))
        with self.assertRaisesRegex(anywarp.Error, "paged_attention has no gradient"):
            result.sum().backward()

    def test_a_learnt_leaf_is_not_written(self):
        q, k = normal(1, 1, 8), normal(1, 1, 8).requires_grad_()
        before = torch.cat([q, k]).detach()
        with self.assertRaisesRegex(anywarp.Error, "would write a leaf"):
            anywarp.rope(q, k, *angles())
        self.assertTrue(torch.equal(torch.cat([q, k]), before))

    def test_writing_a_saved_tensor_is_noticed(self):
        q, learnt = normal(1, 2, 8), normal(1, 2, 8).requires_grad_()
        loss = (q * learnt).sum()
        anywarp.rope(q[:, :1], q[:, 1:], *angles())
        with self.assertRaisesRegex(RuntimeError, "modified by an inplace operation"):
            loss.backward()

    def test_versions_count_the_writes_alone(self):
        x, residual, out, weight = normal(2, 8), normal(2, 8), normal(2, 8), normal(8)
        for given, expected in 2 * [(None, [0, 0, 1, 0]), (residual, [1, 0, 1, 0])]:
            before = [own._version for own in (x, residual, out, weight)]
            anywarp.add_norm(x, weight, residual=given, out=out)
            self.assertEqual([own._version - was for own, was in zip((x, residual, out, weight), before)], expected)

    def test_every_operation_under_other_modes(self):
        for mode in (torch.inference_mode, lambda: torch.device(DEVICE), forward_ad.dual_level):
            with mode():
                for call, expected in every_call():
                    assert_near(call(), expected)

    def test_what_has_other_values_than_its_memory_is_refused(self):
        x, w = normal(4, 8), normal(8, 8)
        anywarp.linear(x, w)

        def dual():
            with forward_ad.dual_level():
                anywarp.linear(forward_ad.make_dual(x, x.clone()), w)

        for words, call in [
            ("x is a negated view", lambda: anywarp.linear(torch._neg_view(x), w)),
            ("out is a negated view", lambda: anywarp.linear(x, w, out=torch._neg_view(x.clone()))),
            ("dual tensor", dual),
            ("torch.func", lambda: torch.vmap(lambda own: anywarp.linear(own, w))(x[None])),
            ("torch.func", lambda: torch.func.grad(lambda own: anywarp.linear(own, w).sum())(x)),
            ("torch.func", lambda: torch.func.functionalize(lambda own: anywarp.linear(own[1:], w))(x)),
        ]:
            with self.subTest(words), self.assertRaisesRegex(anywarp.Error, words):
                call()
            with self.subTest(words), torch.device(DEVICE), self.assertRaisesRegex(anywarp.Error, words):
                call()
