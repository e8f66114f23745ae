"""Layers are packed here one field at a time, as each format defines them."""

import unittest

import anywarp
import torch
from anywarp import checkpoints
from calls import DEVICE

N, K, GROUP = 16, 64, 32
Q = torch.randint(16, (N, K), generator=torch.Generator().manual_seed(1))
ZERO = torch.arange(N * 2).view(N, 2) % 16
SCALE = (torch.arange(N * 2).view(N, 2) + 1).half() / 64
IN_ORDER = torch.arange(K) // GROUP
GPTQ = {"bits": 4, "group_size": GROUP}


def packed(fields, order=range(8), bits=4):
    """Along each row. The word's field i holds column `order[i]` of its stretch."""
    rows = [
        [sum(row[at + own] << bits * i for i, own in enumerate(order)) for at in range(0, len(row), len(order))]
        for row in fields.tolist()
    ]
    return torch.tensor(rows).to(torch.int32)


def scheme(**weights):
    own = {"num_bits": 4, "type": "int", "strategy": "group", "group_size": GROUP, **weights}
    return {"format": "pack-quantized", "config_groups": {"group_0": {"weights": own}}}


LAYER = {"weight_packed": packed(Q), "weight_scale": SCALE, "weight_shape": torch.tensor([N, K])}


class Converters(unittest.TestCase):
    def assert_holds(self, weight, q=Q, zero=ZERO, scale=SCALE):
        arguments = {key: own.to(DEVICE) if torch.is_tensor(own) else own for key, own in weight._asdict().items()}
        out = torch.empty(K, N, device=DEVICE)
        anywarp.quant_gemm(torch.eye(K, device=DEVICE).half(), **arguments, out=out)
        self.assertTrue(torch.equal(out.T.cpu(), (q - zero[:, IN_ORDER]) * scale[:, IN_ORDER].float()))

    def test_gptq(self):
        self.assert_holds(checkpoints.from_gptq(packed(Q).T, packed((ZERO.T - 1) % 16), SCALE.T, IN_ORDER, GPTQ))
        second = {**GPTQ, "checkpoint_format": "gptq_v2"}
        self.assert_holds(checkpoints.from_gptq(packed(Q).T, packed(ZERO.T), SCALE.T, None, second))
        by_row = checkpoints.from_gptq(packed(Q).T, packed(ZERO.T[:1]), SCALE.T[:1], None, {**second, "group_size": -1})
        self.assert_holds(by_row, zero=ZERO[:, [0, 0]], scale=SCALE[:, [0, 0]])

    def test_awq(self):
        order = [0, 2, 4, 6, 1, 3, 5, 7]
        config = {**GPTQ, "version": "GEMM"}
        self.assert_holds(checkpoints.from_awq(packed(Q.T, order), packed(ZERO.T, order), SCALE.T, config))

    def test_compressed_tensors(self):
        convert = checkpoints.from_compressed_tensors
        self.assert_holds(convert(LAYER, scheme()), zero=0 * ZERO + 8)
        self.assert_holds(convert({**LAYER, "weight_zero_point": packed(ZERO.T).T}, scheme(symmetric=False)))
        in_bytes = {**LAYER, "weight_packed": packed(17 * Q, range(4), 8)}
        self.assert_holds(convert(in_bytes, scheme(num_bits=8)), q=17 * Q, zero=0 * ZERO + 128)

    def test_block_fp8(self):
        weight = torch.full((130, 128), 2.0, device=DEVICE).to(torch.float8_e4m3fn)
        scales = torch.tensor([[3.0], [5.0]], device=DEVICE).bfloat16()
        operands = checkpoints.from_block_fp8(weight, scales, {"weight_block_size": [128, 128]})
        out = anywarp.fp8_gemm(weight[:1], torch.ones(1, 1, device=DEVICE), *operands)
        self.assertEqual(out[0, 127:129].tolist(), [512 * 3, 512 * 5])

    def test_what_is_not_supported_is_refused(self):
        gptq = packed(Q).T, packed(ZERO.T), SCALE.T
        for words, call in {
            "g_idx reorders": lambda: checkpoints.from_gptq(*gptq, IN_ORDER.flip(0), GPTQ),
            "desc_act is True": lambda: checkpoints.from_gptq(*gptq, None, {**GPTQ, "desc_act": True}),
            "bits is 3": lambda: checkpoints.from_gptq(*gptq, None, {**GPTQ, "bits": 3}),
            "'marlin'": lambda: checkpoints.from_gptq(*gptq, None, {**GPTQ, "checkpoint_format": "marlin"}),
            r"the layer needs \[16, 1\]": lambda: checkpoints.from_gptq(*gptq, None, {**GPTQ, "group_size": 64}),
            "version is 'gemv'": lambda: checkpoints.from_awq(*gptq, {**GPTQ, "version": "gemv"}),
            "actorder is 'group'": lambda: checkpoints.from_compressed_tensors(LAYER, scheme(actorder="group")),
            "'weight_zero_point' is": lambda: checkpoints.from_compressed_tensors(LAYER, scheme(symmetric=False)),
            "weight_block_size is": lambda: checkpoints.from_block_fp8(Q, SCALE, {}),
        }.items():
            with self.subTest(words), self.assertRaisesRegex(anywarp.Error, words):
                call()
