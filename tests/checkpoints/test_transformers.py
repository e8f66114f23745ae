"""The formats that transformers itself reads: gpt-oss's MXFP4, and block fp8."""

from types import SimpleNamespace

import anywarp
import torch
from anywarp import checkpoints
from modelopt.torch.quantization.qtensor import MXFP4QTensor
from support import DEVICE, DOWN, CheckpointTest, on_device, tiny_llama
from transformers import FineGrainedFP8Config, GptOssConfig, Mxfp4Config
from transformers.integrations.finegrained_fp8 import Fp8Dequantize, Fp8Quantize
from transformers.integrations.mxfp4 import convert_moe_packed_tensors
from transformers.models.gpt_oss.modeling_gpt_oss import GptOssExperts

EXPERTS, HIDDEN, WIDTH = 3, 64, 96


class Transformers(CheckpointTest):
    def test_gpt_oss(self):
        """transformers quantises only on a GPU, so ModelOpt writes the blocks."""
        torch.manual_seed(0)
        theirs = GptOssExperts(GptOssConfig(num_local_experts=EXPERTS, hidden_size=HIDDEN, intermediate_size=WIDTH))
        tensors = {}
        for name in ("gate_up_proj", "down_proj"):
            weight = getattr(theirs, name).data
            w = torch.randn(weight.mT.shape) * 0.3 ** torch.rand(*weight.mT.shape[:2], 1) / 4
            packed, scales = MXFP4QTensor.quantize(w, 32)
            blocks, scales = packed._quantized_data.unflatten(2, (-1, 16)), scales.view(*w.shape[:2], -1)
            weight.copy_(convert_moe_packed_tensors(blocks, scales))
            bias = getattr(theirs, f"{name}_bias").data.normal_()
            tensors |= {f"{name}_blocks": blocks, f"{name}_scales": scales, f"{name}_bias": bias}
        ours = checkpoints.from_gpt_oss(self.stored(tensors), Mxfp4Config().to_dict())

        x = torch.randn(5, HIDDEN).half()
        for expert in range(EXPERTS):
            self.assert_holds(ours.down[expert], theirs.down_proj.data[expert].T)
            gate_up = theirs.gate_up_proj.data[expert].T
            self.assert_holds(ours.up[expert], torch.cat([gate_up[::2], gate_up[1::2]]))
            # Its own forward pass shows which rows and biases are the gate's.
            arguments = on_device({"x": x, **ours.up[expert]._asdict(), "bias": ours.up_bias[expert]})
            gate, up = anywarp.quant_gemm(**arguments, out=torch.empty(5, 2 * WIDTH, device=DEVICE)).cpu().chunk(2, 1)
            gate = gate.clamp(max=7)
            hidden = (up.clamp(-7, 7) + 1) * gate * torch.sigmoid(1.702 * gate)
            expected = theirs(x.float(), torch.full((5, 1), expert), torch.ones(5, 1))
            out = hidden @ theirs.down_proj[expert] + ours.down_bias[expert]
            torch.testing.assert_close(out, expected, rtol=0, atol=1e-4)

    def test_block_fp8(self):
        w = tiny_llama().get_submodule(DOWN).weight.data * 2.0 ** (torch.arange(384) // 128)
        for scale_fmt, dtype in (("float", torch.float32), ("ue8m0", torch.float8_e8m0fnu), ("ue8m0", torch.uint8)):
            with self.subTest(dtype):
                config = FineGrainedFP8Config(scale_fmt=scale_fmt)
                quantizer = SimpleNamespace(quantization_config=config)
                tensors = self.stored(Fp8Quantize(quantizer).convert({"layer.weight": w}))
                weight, scale = tensors["layer.weight"], tensors["layer.weight_scale_inv"].view(dtype)
                ours = checkpoints.QuantisedWeight(
                    *checkpoints.from_block_fp8(weight, scale, config.to_dict()), None, 128
                )
                self.assert_holds(ours, Fp8Dequantize(quantizer)._dequantize_one(weight, scale, torch.float32))
