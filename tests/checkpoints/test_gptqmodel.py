"""GPTQModel quantises a layer on calibration data, packs it, writes its config, and dequantises it."""

import itertools
import json

import torch
from anywarp import checkpoints
from gptqmodel.nn_modules.qlinear.torch import TorchLinear
from gptqmodel.quantization import QuantizeConfig
from gptqmodel.quantization.gptq import GPTQ
from gptqmodel.utils.model import convert_gptq_v2_to_v1_format_module
from support import CheckpointTest

N, K = 32, 256


class GptqModel(CheckpointTest):
    def quantised(self, seed, **settings):
        """Ours and its own."""
        torch.manual_seed(seed)
        linear = torch.nn.Linear(K, N, bias=False).half()
        linear.weight.data[2].abs_().add_(0.05)  # A zero of 0, which version 1 cannot store as it is.
        config = QuantizeConfig(**settings, act_group_aware=False, offload_to_disk=False, device="cpu")
        config.meta_set_versionable("quantizer", ["gptqmodel:7"])
        solver = GPTQ(linear, config)
        solver.quantizer.configure(perchannel=True)
        torch.manual_seed(0)
        solver.add_batch(torch.randn(1, 2 * K, K) * torch.rand(K).add(0.1), None)
        linear.weight.data, scales, zeros, g_idx, *_ = solver.quantize()
        packed = TorchLinear(config.bits, config.group_size, config.sym, config.desc_act, K, N)
        packed.pack_original(linear, scales, zeros, g_idx)
        dequantised = packed.dequantize_weight().T
        if settings["format"] == "gptq":
            convert_gptq_v2_to_v1_format_module(packed, config)
        folder = self.new_folder()
        config.save_pretrained(folder)
        tensors = self.stored(packed.state_dict())
        config = json.loads((folder / "quantize_config.json").read_text())
        return checkpoints.from_gptq(**tensors, config=config), dequantised

    def test_each_width_order_and_version(self):
        for bits, desc_act, (sym, version, group_size) in itertools.product(
            (4, 8),
            (False, True),
            ((True, "gptq", 128), (False, "gptq", 32), (False, "gptq_v2", 64), (False, "gptq", -1)),
        ):
            settings = {"bits": bits, "desc_act": desc_act, "sym": sym, "format": version, "group_size": group_size}
            with self.subTest(**settings):
                weight, dequantised = self.quantised(1, **settings)
                self.assertEqual(weight.perm is not None, desc_act and group_size > 0)
                self.assert_holds(weight, dequantised, 2**-11)  # It dequantises to f16.

    def test_layers_with_one_input_fuse_despite_act_order(self):
        settings = {"bits": 4, "desc_act": True, "format": "gptq", "group_size": 64}
        weights, dequantised = zip(self.quantised(1, sym=True, **settings), self.quantised(2, sym=False, **settings))
        self.assert_holds(checkpoints.fuse(*weights), torch.cat(dequantised), 2**-11)
