"""Compiled calls that write views must equal eager ones, in every element of the memory that the views are of."""

import unittest
import uuid

import anywarp.torch
import torch
from calls import DEVICE, indices, normal, padded_calls
from torch._inductor.utils import run_and_get_code

BACKENDS = ("inductor", "aot_eager")


class Compiled(unittest.TestCase):
    def setUp(self):
        self.addCleanup(torch._dynamo.reset)
        # PyTorch's cache stays on, but does not answer with what another build of anywarp compiled.
        tag = torch.compiler.config.patch(cache_key_tag=uuid.uuid4().hex)
        tag.__enter__()
        self.addCleanup(tag.__exit__, None, None, None)
        self.tokens, self.slots, self.w = normal(4, 1, 16), indices([0, 5, 17, 30]), normal(64, 64) / 8
        self.table = normal(16, 4, dtype=torch.float32), normal(16, 4, dtype=torch.float32)

    def append(self, k_cache, v_cache):
        anywarp.kv_append(self.tokens, self.tokens, self.slots, k_cache, v_cache, layout="nhd")

    def rope(self, packed):
        heads = packed.view(-1, 8, 8)
        anywarp.rope(heads[:, :4], heads[:, 4:6], *self.table)
        return packed

    def check(self, function, views, *pools, copies=0, backends=BACKENDS, **options):
        """`views(layer, *pools)` gives the arguments. One compiled function serves the layers in turn."""
        for backend in backends:
            torch._dynamo.reset()
            compiled = torch.compile(function, fullgraph=True, backend=backend, **options)
            expected, given = ([own.clone() for own in pools] for _ in range(2))
            for layer in (1, 2, 0):
                with self.subTest(backend, layer=layer):
                    arguments, wanted = views(layer, *given), function(*views(layer, *expected))
                    if backend == "inductor" and layer == 1:
                        result, (code,) = run_and_get_code(compiled, *arguments)
                        self.assertEqual(code.count("= torch.ops.anywarp.writable"), copies)
                        if copies == 0:
                            self.assertNotRegex(code, r"(cpp|triton)_\w*fused|copy_\(")
                    else:
                        result = compiled(*arguments)
                    torch.testing.assert_close([result, given], [wanted, expected], rtol=0, atol=0)

    def test_caches_are_written_in_place(self):
        def step(k_cache, v_cache, kv, interleaved, as_bytes):
            self.append(k_cache, v_cache)
            self.append(kv[0], kv[1])
            self.append(*interleaved.unbind(1))
            self.append(as_bytes.view(torch.float8_e4m3fn)[0], as_bytes.view(torch.float8_e4m3fn)[1].detach())
            return k_cache, kv[1]

        pool = normal(3, 3, 2, 2, 16, 1, 16)
        pools = pool, torch.zeros_like(pool[0], dtype=torch.uint8)
        self.check(step, lambda i, pool, as_bytes: (*pool[i, 0], pool[i, 1], pool[i, 2], as_bytes[i]), *pools)

    def test_interleaved_inputs_follow_their_offsets(self):
        def step(k_cache, v_cache, q, k):
            self.append(k_cache, v_cache)
            anywarp.rope(q, k, *self.table)

        def views(i, pool, packed):
            return pool[i, :, 0], pool[i, :, 1], packed[i, :, :4], packed[i, :, 4:6]

        pools = normal(3, 2, 2, 16, 1, 16), normal(3, 4, 8, 8)
        self.check(step, views, *pools)
        with torch.inference_mode():
            self.check(step, views, *pools, backends=["aot_eager"])

    def test_other_written_views(self):
        cache, sequence = normal(1, 16, 8, 8), (indices([[0]]), *indices([[1], [5], [3]]))

        def step(rows, lse):
            self.rope(rows[0])
            anywarp.linear(rows[0], self.w, out=rows[1])
            anywarp.add_norm(rows[2], self.w[0], residual=rows[1], out=rows[3])
            q, out = rows[3].view(-1, 8, 8), rows[4].view(-1, 8, 8)
            anywarp.paged_attention(q, cache, cache, *sequence, layout="nhd", out=out, lse=lse[:, 8:])
            return anywarp.add_norm(rows[4, :1].expand(3, 64), self.w[1])

        pools = normal(3, 5, 4, 64), normal(3, 4, 16, dtype=torch.float32)
        self.check(step, lambda i, rows, lse: (rows[i], lse[i]), *pools)

    def test_dynamic_shapes(self):
        def step(x, packed):
            return self.rope(anywarp.linear(self.rope(packed), x))

        self.check(step, lambda i, rows: (self.w, rows[8 + 7 * i : 11 + 8 * i]), normal(32, 64), dynamic=True)

    def test_a_copy_that_is_needed_is_kept(self):
        def step(x, packed, twice):
            before = packed.clone()
            between = self.rope(twice).clone()
            self.rope(twice)
            return self.rope(x.clone()), self.rope(packed), self.rope(before), between

        self.check(step, lambda i, rows: tuple(rows[i]), normal(3, 3, 4, 64), copies=5)

    def test_skipped_rows_of_a_made_output_are_zero(self):
        calls = list(padded_calls())
        compiled = torch.compile(lambda: [call() for call, _ in calls], fullgraph=True)
        for _ in range(4):  # Each takes the memory of an earlier one.
            for out, (call, _) in zip(compiled(), calls):
                self.assertTrue(torch.equal(out, call()))
                out.fill_(7)

    def test_backward_raises_and_inference_works(self):
        x, w = normal(4, 64), torch.nn.Parameter(self.w)
        for backend in BACKENDS:
            result = torch.compile(lambda: self.rope(anywarp.linear(x, w)), fullgraph=True, backend=backend)()
            self.assertTrue(torch.equal(result, self.rope(anywarp.linear(x, self.w))))
            with self.assertRaisesRegex(anywarp.Error, "has no gradient"):
                result.backward(torch.ones_like(result))

    def test_writing_a_saved_tensor_is_noticed(self):
        def loss(packed, learnt):
            total = (packed * learnt).sum()
            self.rope(packed)
            return total

        learnt = torch.ones(4, 64, device=DEVICE, dtype=torch.bfloat16, requires_grad=True)
        with self.assertRaisesRegex(RuntimeError, "modified by an inplace operation"):
            torch.compile(loss, fullgraph=True, backend="aot_eager")(normal(4, 64), learnt).backward()
