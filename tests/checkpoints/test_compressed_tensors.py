"""compressed-tensors quantises and saves a model, and then decompresses it."""

import anywarp
import torch
from anywarp import checkpoints
from compressed_tensors import ModelCompressor
from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config, preset_name_to_scheme
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam, is_module_quantized
from support import DOWN, GATE, QKV, UP, CheckpointTest, tiny_llama


def calibrate(module):
    """By each block's extremes. The package leaves that step to its caller."""
    weight, args = module.weight.data, module.quantization_scheme.weights
    scales = torch.atleast_2d(module.weight_scale).shape
    blocks = weight.unflatten(1, (scales[1], -1)).unflatten(0, (scales[0], -1))
    global_scale = None
    if hasattr(module, "weight_global_scale"):
        global_scale = module.weight_global_scale.data = generate_gparam(weight.min(), weight.max())
    scale, zero = calculate_qparams(blocks.amin((1, 3)), blocks.amax((1, 3)), args, global_scale)
    module.weight_scale.data.copy_(scale.view_as(module.weight_scale))
    if hasattr(module, "weight_zero_point"):
        module.weight_zero_point.data.copy_(zero.view_as(module.weight_zero_point))


def save_quantised(model, groups, folder):
    """Leaves the model decompressed."""
    apply_quantization_config(model, QuantizationConfig(config_groups=groups, ignore=["lm_head"]))
    for module in filter(is_module_quantized, model.modules()):
        calibrate(module)
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(folder)
    compressor.update_config(folder)
    compressor.decompress_model(model)


class CompressedTensors(CheckpointTest):
    def written(self, preset, **changes):
        """The model after decompression, and its checkpoint."""
        model, folder, scheme = tiny_llama(), self.new_folder(), preset_name_to_scheme(preset, ["Linear"])
        scheme.weights = scheme.weights.model_copy(update=changes)
        save_quantised(model, {"group_0": scheme}, folder)
        return model, *self.read(folder)

    def test_each_scheme_alone_and_fused(self):
        for preset, changes in [
            *((own, {}) for own in ("FP8", "FP8_DYNAMIC", "FP8_BLOCK", "W8A8", "W4A16", "W4A16_ASYM", "W8A16")),
            *((own, {}) for own in ("NVFP4", "NVFP4A16", "MXFP4", "MXFP4A16")),
            ("W8A8", {"symmetric": False}),
            ("W8A8", {"symmetric": False, "strategy": "tensor"}),
            ("W8A8", {"strategy": "group", "group_size": 64}),
            ("W8A16", {"symmetric": False}),
        ]:
            with self.subTest(preset, **changes):
                model, layer, config = self.written(preset, **changes)
                for names in ([DOWN], QKV, [GATE, UP]):
                    weights = [checkpoints.from_compressed_tensors(layer(name), config) for name in names]
                    dequantised = torch.cat([model.get_submodule(name).weight.data for name in names])
                    # It decompresses to bf16, which holds MXFP4 exactly.
                    self.assert_holds(checkpoints.fuse(*weights), dequantised, 0 if "MX" in preset else 2**-8)

    def test_other_schemes_are_refused_by_name(self):
        for preset, changes, words in [
            ("MXFP8", {}, "format is 'mxfp8-quantized'"),
            ("MXFP6A16", {}, "format is 'mxfp6-pack-quantized'"),
            ("W3A16", {}, "num_bits is 3"),
            ("W4AFP8", {}, "num_bits is 4"),
            ("FP8_BLOCK", {"block_structure": [64, 64]}, r"block_structure is \[64, 64\]"),
            ("FP8_DYNAMIC", {"strategy": "group", "group_size": 128}, "strategy is 'group'"),
        ]:
            with self.subTest(preset):
                _, layer, config = self.written(preset, **changes)
                with self.assertRaisesRegex(anywarp.Error, words):
                    checkpoints.from_compressed_tensors(layer(DOWN), config)
