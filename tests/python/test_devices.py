"""Streams, graphs and devices."""

import importlib.util
import sys
import types
import unittest
from unittest import mock

import anywarp
import numpy
import torch
from calls import DEVICE, every_call, indices, normal, padded_calls

GPUS = 0 if DEVICE == "cpu" else torch.cuda.device_count()
HAS_CUPY = GPUS > 0 and importlib.util.find_spec("cupy") is not None


def attention_in(cupy, pages):
    """Two of its four rows are padding. With many pages it needs a workspace."""
    q, cache = cupy.ones((4, 8, 128), "f2"), cupy.ones((pages, 16, 2, 128), "f2")
    sequence = [cupy.array(own, "i4") for own in ([list(range(pages))], [0], [16 * pages], [16 * pages - 2])]
    return cache, lambda: anywarp.paged_attention(q, cache, cache, *sequence, layout="nhd")


class Devices(unittest.TestCase):
    def test_cupy_is_told_not_to_wait_for_a_stream(self):
        streams = []

        class Array:
            def __init__(self, array):
                self.array = array

            def __dlpack__(self, *, stream=None, **_):
                streams.append(stream)
                return self.array.__dlpack__()

        x, out = numpy.ones((2, 8), "f2"), numpy.zeros((2, 2), "f2")
        anywarp.linear(x, x)  # The patch would forget modules that were first imported under it.
        with mock.patch.dict(sys.modules, cupy=types.SimpleNamespace(ndarray=Array)):
            anywarp.linear(Array(x), Array(x), out=Array(out))
        self.assertEqual((streams, out[0, 0]), ([-1] * 3, 8))

    @unittest.skipUnless(HAS_CUPY, "it needs a GPU and CuPy")
    def test_cupy_captures_a_graph(self):
        import cupy

        for pages in (1, 256):
            with self.subTest(pages), cupy.cuda.Stream(non_blocking=True) as stream:
                cache, attend = attention_in(cupy, pages)
                attend()  # This also leaves CuPy's pool the memory for the next.
                stream.begin_capture()
                out = attend()
                graph = stream.end_capture()
                out.fill(7)
                cache.fill(2)
                graph.launch(stream)
                self.assertEqual(out[:, 0, 0].get(stream).tolist(), [2, 2, 0, 0])

    @unittest.skipUnless(HAS_CUPY, "it needs a GPU and CuPy")
    def test_cupy_beside_pytorch(self):
        import cupy

        for stream in (torch.cuda.default_stream(), torch.cuda.Stream()):
            with torch.cuda.stream(stream), cupy.cuda.Stream(non_blocking=True):
                x, w = torch.ones(4, 64, dtype=torch.float16, device=DEVICE), cupy.ones((8, 64), "f2")
                self.assertEqual(anywarp.linear(x, w).unique().tolist(), [64])

    @unittest.skipUnless(GPUS, "graphs need a GPU")
    def test_a_replay_zeroes_the_skipped_rows(self):
        for call, _ in padded_calls():
            expected, stream, graph = call(), torch.cuda.Stream(), torch.cuda.CUDAGraph()
            torch.cuda.synchronize()
            with torch.cuda.stream(stream):
                call()
            with torch.cuda.graph(graph, stream=stream):
                out = call()
            out.fill_(7)
            graph.replay()
            self.assertTrue(torch.equal(out, expected))

    @unittest.skipUnless(GPUS, "only a GPU's launches overlap")
    def test_attention_takes_the_lengths_that_the_launch_before_writes(self):
        # The router's ids stand for lengths, and it writes them late, behind a GEMM. Until then the old ones are sound.
        x, w, logits = normal(512, 8192), normal(256, 8192), normal(24, 1024)
        table = torch.arange(64, dtype=torch.int32, device=DEVICE).expand(24, 64)
        starts = torch.arange(25, dtype=torch.int32, device=DEVICE)
        logits[:, 0] = -99

        def attend(q, cache, lengths):
            return anywarp.paged_attention(q, cache, cache, table, cu_seqlens=starts, seq_len=lengths, layout="nhd")

        for head_size in (64, 256):
            q, cache = normal(24, 8, head_size), normal(64, 16, 4, head_size)
            stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
            torch.cuda.synchronize()
            with torch.cuda.stream(stream):
                attend(q, cache, anywarp.moe_route(logits)[0][:, 0])
                anywarp.linear(x, w)
            with torch.cuda.graph(graph, stream=stream):
                product = anywarp.linear(x, w)
                lengths = anywarp.moe_route(logits)[0][:, 0]
                out = attend(q, cache, lengths)
            for _ in range(8):
                logits.copy_(logits.roll(1, 0))
                graph.replay()
                self.assertTrue(torch.equal(out, attend(q, cache, lengths)))
            del product

    @unittest.skipUnless(GPUS, "it needs a GPU")
    def test_kernels_whose_blocks_meet_finish_beside_a_busy_stream(self):
        cache, table = normal(2048, 16, 8, 128), torch.arange(2048, dtype=torch.int32, device=DEVICE)[None]
        queries, x, w, large = normal(128, 32, 128), normal(16, 16384), normal(256, 16384), normal(8192, 8192)
        lengths, spans = indices([32768]), {tokens: indices([0, tokens]) for tokens in (1, 128)}

        def attend(tokens):
            more = {"cu_seqlens": spans[tokens], "seq_len": lengths, "layout": "nhd"}
            return anywarp.paged_attention(queries[:tokens], cache, cache, table, **more)

        split = (lambda: attend(1), lambda: attend(128), lambda: anywarp.linear(x, w))
        busy = torch.cuda.Stream()
        for call in (*split, *(call for call, _ in every_call())):
            expected = call()
            torch.cuda.synchronize()
            with torch.cuda.stream(busy):
                for _ in range(8):
                    large @ large
            self.assertTrue(torch.equal(call(), expected))

    @unittest.skipUnless(GPUS > 1, "it needs two GPUs")
    def test_outputs_are_on_their_inputs_gpu(self):
        x, w = normal(4, 64), normal(8, 64)
        expected = anywarp.linear(x, w).cpu()
        for current, own in 2 * [(0, 1), (1, 1), (0, 1), (1, 0)]:
            with torch.cuda.device(current):
                out = anywarp.linear(x.cuda(own), w.cuda(own))
                self.assertEqual((out.device.index, torch.cuda.current_device()), (own, current))
                self.assertTrue(torch.equal(out.cpu(), expected))

    @unittest.skipUnless(GPUS > 1 and HAS_CUPY, "it needs two GPUs and CuPy")
    def test_cupy_outputs_are_on_their_inputs_gpu(self):
        import cupy

        with cupy.cuda.Device(1):
            _, attend = attention_in(cupy, 256)
        out = attend()
        self.assertEqual((out.device.id, out.get()[:, 0, 0].tolist()), (1, [1, 1, 0, 0]))
