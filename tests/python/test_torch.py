import unittest

import anywarp.torch
import torch
from anywarp._operation import Operation
from anywarp.compat import deep_gemm
from anywarp.compat.vllm import context_attention_fwd
from calls import DEVICE, arguments_of, assert_near, causal, every_call, indices, normal


class Operators(unittest.TestCase):
    def test_every_operator_passes_opcheck(self):
        seen = {
            operation: (*tensors, *attributes)
            for operation, tensors, attributes in arguments_of(call for call, _ in every_call())
        }
        self.assertEqual(set(seen), set(Operation.all))
        for operation, arguments in seen.items():
            named = dict(zip(operation.arguments, arguments), variant="")
            # The schema test compares tensors by arithmetic, which PyTorch does not have for fp8.
            tests = ["test_autograd_registration", "test_faketensor", "test_aot_dispatch_dynamic"]
            tests += [] if any("float8" in str(getattr(own, "dtype", "")) for own in arguments) else ["test_schema"]
            with self.subTest(operation.name):
                torch.library.opcheck(operation.operator, (), named, test_utils=tests)

    def test_later_arguments_follow_the_released_ones(self):
        x, out, (q, scale) = normal(3, 32), normal(3, 4), anywarp.quantize_weight(normal(4, 32))
        torch.ops.anywarp.quant_gemm(x, q, scale, None, None, out, 0, False, "")
        self.assertTrue(torch.equal(out, anywarp.quant_gemm(x, q, scale)))
        torch.ops.anywarp.quant_gemm(x, q, scale, None, None, out, 0, False, "", scale, activation="relu")
        self.assertTrue(torch.equal(out, anywarp.quant_gemm(x, q, scale, channel_scale=scale, activation="relu")))

    def test_sizes_of_activations_stay_symbolic(self):
        def layer(x, w):
            a, b = anywarp.quantize_fp8(anywarp.add_norm(x, w[0])), anywarp.quantize_fp8(w, block_rows=128)
            return anywarp.fp8_gemm(*a, *b, gated=True) + anywarp.gated_linear(x, w)

        compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend="aot_eager")
        with torch._dynamo.config.patch(error_on_recompile=True):
            for x, w in (normal(2, 3, 256), normal(10, 256)), (normal(4, 7, 384), normal(18, 384)):
                self.assertTrue(torch.equal(compiled(x, w), layer(x, w)))

    def test_weights_are_compiled_for_each_shape(self):
        def quantise(w, size):
            return *anywarp.quantize_weight(w, bits=4, group_size=size), *anywarp.quantize_weight(w[1:])

        compiled = torch.compile(quantise, fullgraph=True, dynamic=True, backend="aot_eager")
        for given in (normal(4, 64), 32), (normal(6, 192), 32), (normal(6, 192), 64):
            torch.testing.assert_close(compiled(*given), quantise(*given), rtol=0, atol=0)

    def test_the_functions_compile_whole(self):
        calls = every_call()
        results = torch.compile(lambda: [call() for call, _ in calls], fullgraph=True)()
        for given, (_, expected) in zip(results, calls):
            assert_near(given, expected)

    @unittest.skipIf(DEVICE == "cpu", "graphs need a GPU")
    def test_the_functions_replay_in_a_graph(self):
        for call, expected in every_call():
            stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
            torch.cuda.synchronize()
            with torch.cuda.stream(stream):
                call()
            with torch.cuda.graph(graph, stream=stream):
                given = call()
            graph.replay()
            assert_near(given, expected)


class DropIns(unittest.TestCase):
    def test_deep_gemm(self):
        x, w = normal(2, 130, 256), normal(2, 40, 256)
        exact = x.float() @ w.float().mT
        (a, a_scale), rhs = anywarp.quantize_fp8(x), anywarp.quantize_fp8(w, block_rows=128)
        a_scale = deep_gemm.get_col_major_tma_aligned_tensor(a_scale)
        self.assertEqual(a_scale.stride(), (264, 1, 132))
        self.assertIs(deep_gemm.get_col_major_tma_aligned_tensor(a_scale), a_scale)
        first = a[0], a_scale[0]
        outs = torch.zeros(3, 2, 130, 40, dtype=torch.bfloat16, device=DEVICE)
        deep_gemm.gemm_fp8_fp8_bf16_nt(first, (rhs[0][0], rhs[1][0]), outs[0, 0])
        deep_gemm.m_grouped_gemm_fp8_fp8_bf16_nt_contiguous(first, rhs, outs[1, 0], indices([0] * 130))
        deep_gemm.m_grouped_gemm_fp8_fp8_bf16_nt_masked((a, a_scale), rhs, outs[2], indices([130, 0]), 64)
        for out in outs:
            self.assertLess(deep_gemm.calc_diff(out[0], exact[0]), 0.001)
            self.assertEqual(deep_gemm.calc_diff(out[1], exact[1]), 1)

    def test_deep_gemm_as_vllm_and_sglang_call_it(self):
        x, w = normal(2, 128, 256), normal(2, 136, 256)
        exact = x.float() @ w.float().mT
        (a, a_scale), (b, b_scale) = anywarp.quantize_fp8(x), anywarp.quantize_fp8(w, block_rows=128)
        transform = deep_gemm.transform_sf_into_required_layout
        b_scale = transform(sf=b_scale, mn=136, k=256, recipe=(1, 128, 128), num_groups=2, is_sfa=False)
        self.assertEqual(transform(a_scale[0, :5], 5, 256, (1, 128)).stride(), (1, 8))
        deep_gemm.set_mk_alignment_for_contiguous_layout(
            deep_gemm.get_theoretical_mk_alignment_for_contiguous_layout(4)
        )
        rows = deep_gemm.get_mk_alignment_for_contiguous_layout()
        dense, contiguous, masked = torch.zeros(3, 2, 128, 136, dtype=torch.bfloat16, device=DEVICE)
        first = (a[0], deep_gemm.get_mn_major_tma_aligned_tensor(a_scale[0])), (b[0], b_scale[0]), dense[0]
        deep_gemm.fp8_gemm_nt(*first, disable_ue8m0_cast=True)
        flat, groups = (a.flatten(0, 1), a_scale.flatten(0, 1)), indices([0] * rows + [1] * 9 + [-1] * (rows - 9))
        deep_gemm.m_grouped_fp8_gemm_nt_contiguous(flat, (b, b_scale), contiguous.flatten(0, 1), groups)
        batch = (a, a_scale), (b, b_scale), masked, indices([128, 9]), 64
        deep_gemm.fp8_m_grouped_gemm_nt_masked(*batch, recipe_a=(1, 128), recipe_b=(128, 128))
        exact[1, 9:] = 0
        for out, expected in (*zip(contiguous, exact), *zip(masked, exact), (dense[0], exact[0])):
            self.assertLess(deep_gemm.calc_diff(out, expected), 0.001)

        for words, call in [
            ("c=None", lambda: deep_gemm.fp8_gemm_nt(*first, dense[1])),
            ("recipe=", lambda: deep_gemm.fp8_gemm_nt(*first, recipe=(1, 1, 128))),
            ("recipe_b=", lambda: deep_gemm.fp8_m_grouped_gemm_nt_masked(*batch, recipe_b=(1, 32))),
            ("enable_overlap", lambda: deep_gemm.fp8_m_grouped_gemm_nt_masked(*batch, enable_overlap=True)),
            ("recipe is", lambda: transform(b_scale, 136, 256, (1, 32), 2)),
            ("sf is torch.int32", lambda: transform(b_scale.int(), 136, 256, (128, 128), 2)),
            ("not 64", lambda: deep_gemm.set_mk_alignment_for_contiguous_layout(64)),
        ]:
            with self.subTest(words), self.assertRaisesRegex(anywarp.Error, words):
                call()

    def test_context_attention_fwd(self):
        q, k, v = normal(3, 4, 32), normal(19, 2, 32), normal(19, 2, 32)
        for name, dtype, x in (("auto", torch.bfloat16, 8), ("fp8", torch.float8_e4m3fn, 16)):
            old_k, old_v = k[:16].to(dtype), v[:16].to(dtype)
            caches = old_k.view(1, 16, 2, 32 // x, x).permute(0, 2, 3, 1, 4), old_v[None].permute(0, 2, 3, 1)
            caches = [own.contiguous().view(torch.uint8 if name == "fp8" else dtype) for own in caches]
            sequence = (indices(values).long() for values in ([[0]], [0, 3], [19], [16]))
            out = torch.empty_like(q)
            context_attention_fwd(q, k[16:], v[16:], out, name, *caches, *sequence, 3)
            assert_near(out, causal(q, torch.cat([old_k.float(), k[16:]]), torch.cat([old_v.float(), v[16:]])))
