"""What the bytes and types of a vLLM cache mean."""

import unittest
from unittest import mock

import anywarp
import torch
from anywarp.compat.vllm import context_attention_fwd
from calls import assert_near, causal, indices, normal

PREFIX, NEW, SIZE = 16, 3, 32
K_SCALE, V_SCALE = 0.5, 2.0


def built_for(hip):
    return mock.patch.object(torch.version, "hip", hip)


class CacheTypes(unittest.TestCase):
    def attend(self, name, dtype, held_as=None):
        """Holds the result to what the cached values mean in `dtype`."""
        torch.manual_seed(0)
        q, (k, v) = normal(NEW, 4, SIZE), normal(2, PREFIX + NEW, 2, SIZE)
        old_k, old_v = k[:PREFIX].to(dtype), v[:PREFIX].to(dtype)
        x = 16 // old_k.element_size()
        caches = old_k.view(1, PREFIX, 2, SIZE // x, x).permute(0, 2, 3, 1, 4), old_v[None].permute(0, 2, 3, 1)
        caches = [own.contiguous().view(held_as or dtype) for own in caches]
        sequence = map(indices, ([[0]], [0], [PREFIX + NEW], [PREFIX]))
        out = torch.empty_like(q)
        context_attention_fwd(q, k[PREFIX:], v[PREFIX:], out, name, *caches, *sequence, NEW, K_SCALE, V_SCALE)
        k_scale, v_scale = (1, 1) if dtype == q.dtype else (K_SCALE, V_SCALE)
        keys, values = (
            torch.cat([old_k.float() * k_scale, k[PREFIX:]]),
            torch.cat([old_v.float() * v_scale, v[PREFIX:]]),
        )
        assert_near(out, causal(q, keys, values))

    def test_bytes_are_e4m3fn_except_on_rocm(self):
        for name in ("fp8", "fp8_e4m3"):
            with built_for(None):
                self.attend(name, torch.float8_e4m3fn, torch.uint8)
            with built_for("6.2"):
                self.attend(name, torch.float8_e4m3fnuz, torch.uint8)

    def test_the_scales_follow_the_type_of_the_cache(self):
        for hip in (None, "6.2"):
            with built_for(hip):
                self.attend("fp8", torch.float8_e4m3fn)
                self.attend("auto", torch.float8_e4m3fn)
                self.attend("auto", torch.float8_e4m3fnuz)
                self.attend("auto", torch.bfloat16)

    def test_other_formats_are_refused(self):
        for words, *arguments in (
            ('kv_cache_dtype is "fp8_e5m2"', "fp8_e5m2", torch.float8_e5m2, torch.uint8),
            ("k_cache has type u8", "auto", torch.float8_e4m3fn, torch.uint8),
            ("k_cache", "fp8", torch.float8_e5m2),
        ):
            with self.subTest(arguments), self.assertRaisesRegex(anywarp.Error, words):
                self.attend(*arguments)
