"""anywarp.hf on whole models that each package has quantised, beside the package's own dequantised weights."""

import copy
import json
from types import SimpleNamespace

import modelopt.torch.quantization as mtq
import torch
import transformers
from anywarp import hf
from compressed_tensors.quantization import preset_name_to_scheme
from modelopt.torch.export import export_hf_checkpoint
from modelopt.torch.quantization.qtensor import MXFP4QTensor
from safetensors.torch import load_file, save_file
from support import DEVICE, DOWN, GATE, QKV, UP, CheckpointTest
from test_compressed_tensors import save_quantised
from test_modelopt import dequantised
from transformers.integrations.finegrained_fp8 import Fp8Dequantize, Fp8Quantize
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

SIZES = {"vocab_size": 32, "hidden_size": 256, "intermediate_size": 128, "num_attention_heads": 4, "head_dim": 64}
SIZES |= {"num_key_value_heads": 1, "num_hidden_layers": 1, "initializer_range": 0.06}


def tiny(family, **settings):
    torch.manual_seed(0)
    model_class = getattr(transformers, f"{family}ForCausalLM")
    config = model_class.config_class(**SIZES | settings, architectures=[model_class.__name__])
    return model_class(config).bfloat16().eval()


class WholeModels(CheckpointTest):
    @torch.no_grad()
    def assert_loads(self, folder, theirs):
        ids = torch.arange(32)[None]
        ours = hf.from_pretrained(folder, dtype=torch.float16)(ids.to(DEVICE)).logits.float().cpu()
        expected = theirs.float()(ids).logits
        self.assertLess(((ours - expected).norm(dim=-1) / expected.norm(dim=-1)).max(), 0.015)

    def written(self, model, tensors, config):
        folder = self.new_folder()
        model.config.save_pretrained(folder)
        path = folder / "config.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | {"quantization_config": config.to_dict()}))
        save_file({key: own.contiguous() for key, own in tensors.items()}, folder / "model.safetensors")
        return folder

    def test_compressed_tensors_with_a_scheme_for_each_target(self):
        for schemes in [
            {"Linear": "W4A16_ASYM", "re:.*(gate|down)_proj": "W8A16", DOWN: "W4A16"},
            *({"Linear": own} for own in ("FP8_DYNAMIC", "FP8_BLOCK", "W8A8", "NVFP4", "MXFP4")),
        ]:
            with self.subTest(schemes):
                theirs, folder = tiny("Llama"), self.new_folder()
                model = copy.deepcopy(theirs)
                groups = {own: preset_name_to_scheme(own, [target]) for target, own in schemes.items()}
                save_quantised(model, groups, folder)
                stored = {str(model.get_submodule(own).quantization_scheme.weights) for own in (GATE, UP, DOWN)}
                self.assertEqual(len(stored), len(schemes))
                theirs.load_state_dict({key: model.state_dict()[key] for key in theirs.state_dict()})
                self.assert_loads(folder, theirs)

    def test_modelopt_with_either_config(self):
        theirs, folder = tiny("Llama").float(), self.new_folder()
        model = mtq.quantize(tiny("Llama"), mtq.NVFP4_DEFAULT_CFG, lambda model: model(torch.arange(32)[None]))
        export_hf_checkpoint(model, export_dir=folder)
        layer, _ = self.read(folder)
        for name in (*QKV, "model.layers.0.self_attn.o_proj", GATE, UP, DOWN):
            theirs.get_submodule(name).weight.data = dequantised(layer(name))
        self.assert_loads(folder, theirs)
        theirs.config.save_pretrained(folder)  # Which leaves only hf_quant_config.json.
        self.assert_loads(folder, theirs)

    def test_block_fp8_with_experts_apart_or_together(self):
        settings = {"num_hidden_layers": 2, "layer_types": ["linear_attention", "full_attention"], "num_experts": 4}
        settings |= {"num_experts_per_tok": 2, "moe_intermediate_size": 128, "shared_expert_intermediate_size": 128}
        settings |= {"linear_num_key_heads": 1, "linear_num_value_heads": 2, "head_dim": 128}
        model, config = tiny("Qwen3_5Moe", **settings), transformers.FineGrainedFP8Config()
        quantizer = SimpleNamespace(quantization_config=config)
        for is_apart in (True, False):
            with self.subTest(is_apart=is_apart):
                exact = self.new_folder()
                model.save_pretrained(exact, save_original_format=is_apart)
                values = load_file(exact / "model.safetensors", backend="pread")
                tensors = dict(values)
                for key, own in values.items():
                    if key.removesuffix(".weight").endswith(("_proj", "_qkv", "_z")):
                        parts = Fp8Quantize(quantizer).convert({key: own})
                        values[key] = Fp8Dequantize(quantizer)._dequantize_one(*parts.values(), torch.float32)
                        tensors |= parts
                save_file(values, exact / "model.safetensors")
                theirs = type(model).from_pretrained(exact, dtype=torch.float32)
                self.assert_loads(self.written(model, tensors, config), theirs)

    def test_gpt_oss(self):
        theirs = tiny("GptOss", num_local_experts=4, num_experts_per_tok=2, intermediate_size=96)
        tensors = theirs.state_dict()
        for key in [own for own in tensors if own.endswith(("experts.gate_up_proj", "experts.down_proj"))]:
            weight = tensors.pop(key)
            packed, scales = MXFP4QTensor.quantize(weight.mT.contiguous(), 32)
            blocks, scales = packed._quantized_data.unflatten(2, (-1, 16)), scales.view(*weight.mT.shape[:2], -1)
            weight.copy_(convert_moe_packed_tensors(blocks, scales))
            tensors[f"{key}_bias"].normal_()
            tensors |= {f"{key}_blocks": blocks, f"{key}_scales": scales}
        self.assert_loads(self.written(theirs, tensors, transformers.Mxfp4Config()), theirs)
