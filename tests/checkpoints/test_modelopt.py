"""ModelOpt quantises and exports a model, and dequantises its tensors."""

import json

import anywarp
import modelopt.torch.quantization as mtq
import torch
from anywarp import checkpoints
from modelopt.torch.export import export_hf_checkpoint
from modelopt.torch.quantization.qtensor import NVFP4QTensor
from support import DEVICE, DOWN, GATE, QKV, UP, CheckpointTest, tiny_llama


def dequantised(layer):
    rows, octets = layer["weight"].shape
    packed = NVFP4QTensor(torch.Size([rows, 2 * octets]), torch.float32, layer["weight"])
    return packed.dequantize(scale=layer["weight_scale"], double_scale=layer["weight_scale_2"], block_sizes={-1: 16})


class ModelOpt(CheckpointTest):
    def exported(self, recipe):
        folder = self.new_folder()
        model = mtq.quantize(tiny_llama(), recipe, lambda model: model(torch.arange(32)[None]))
        export_hf_checkpoint(model, export_dir=folder)
        return *self.read(folder), json.loads((folder / "hf_quant_config.json").read_text())

    def test_nvfp4_with_either_config(self):
        layer, *configs = self.exported(mtq.NVFP4_DEFAULT_CFG)
        for config in configs:
            # These last two do not share an input, so their tensor scales differ.
            for names in ([DOWN], QKV, [GATE, UP], [QKV[0], UP]):
                weight = checkpoints.fuse(*(checkpoints.from_modelopt(layer(name), config) for name in names))
                self.assert_holds(weight, torch.cat([dequantised(layer(name)) for name in names]))
            self.assertEqual(len(weight.channel_scale.unique()), 2)

    def test_another_algorithm_is_refused_by_name(self):
        layer, *configs = self.exported(mtq.FP8_DEFAULT_CFG)
        for config in configs:
            with self.assertRaisesRegex(anywarp.Error, "quant_algo is 'FP8'"):
                checkpoints.from_modelopt(layer(DOWN), config)

    def test_quantize_weight_makes_the_same_bits(self):
        w = tiny_llama().get_submodule(DOWN).weight.data
        packed, scale, tensor_scale = NVFP4QTensor.quantize(w, 16)
        ours = [own.cpu() for own in anywarp.quantize_weight(w.to(DEVICE), format="nvfp4")]
        self.assertTrue(torch.equal(ours[0].view(torch.uint8), packed._quantized_data))
        self.assertTrue(torch.equal(ours[1].float(), scale.float()))
        self.assertTrue(torch.equal(ours[2], tensor_scale.expand(len(w))))
