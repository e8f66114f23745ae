"""Layers are packed here one field at a time, as each format defines them. tests/checkpoints has the real packages."""

import functools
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
BY_GPTQMODEL = {"meta": {"quantizer": ["gptqmodel:2.2.0"]}}
EIGHT = torch.full_like(ZERO, 8)
# Each row of ZERO.T is two words. Here a 0 is alone, in a run, below a 1, below a 15, and at either end of a word.
HARD_ZERO = torch.tensor([[7, 7, 0, 7, 0, 0, 0, 3, 0, 1, 1, 5, 0, 15, 2, 0], [0] * 8 + [15, 1, 15, 0, 1, 0, 0, 1]]).T


def packed(fields, order=range(8), bits=4):
    """Along each row. The word's field i holds column `order[i]` of its stretch."""
    rows = [
        [sum(row[at + own] << bits * i for i, own in enumerate(order)) for at in range(0, len(row), len(order))]
        for row in fields.tolist()
    ]
    return torch.tensor(rows).to(torch.int32)


def gptqmodel(zero):
    """Packs the zeros as they are, and subtracts from whole words."""
    return (packed(zero.T).long() - 0x11111111).to(torch.int32)


def auto_round_0_13(zero):
    """Adds up the shifted fields, -1 among them."""
    return packed(zero.T - 1)


def auto_round_0_16(zero):
    return packed((zero.T - 1).clamp(min=0))


def autogptq(zero):
    """Takes each zero less one as 32 unsigned bits, and ors it into its word."""
    shifted = (zero.T - 1).unflatten(1, (-1, 8)) % 2**32 << 4 * torch.arange(8)
    return functools.reduce(torch.bitwise_or, shifted.unbind(2)).to(torch.int32)


def from_gptq(qzeros, name=None, **config):
    return checkpoints.from_gptq(packed(Q).T, qzeros, SCALE.T, IN_ORDER, {**GPTQ, **config}, name=name)


def from_awq(name=None, **config):
    order = [0, 2, 4, 6, 1, 3, 5, 7]
    return checkpoints.from_awq(packed(Q.T, order), packed(ZERO.T, order), SCALE.T, {**GPTQ, **config}, name=name)


def from_block_fp8(**config):
    weight = torch.ones(128, 128).to(torch.float8_e4m3fn)
    return checkpoints.from_block_fp8(weight, torch.tensor([[4.0]]), {"weight_block_size": [128, 128], **config})


def scheme(**weights):
    own = {"num_bits": 4, "type": "int", "strategy": "group", "group_size": GROUP, **weights}
    return {"format": "pack-quantized", "config_groups": {"group_0": {"weights": own}}}


LAYER = {"weight_packed": packed(Q), "weight_scale": SCALE, "weight_shape": torch.tensor([N, K])}
NVFP4_ONES = {
    "weight": torch.full((1, 8), 0x22, dtype=torch.uint8),
    "weight_scale": torch.ones(1, 1).to(torch.float8_e4m3fn),
    "weight_scale_2": torch.tensor(1.0),
}


class Converters(unittest.TestCase):
    def assert_holds(self, weight, q=Q, zero=ZERO, scale=SCALE, groups=IN_ORDER):
        arguments = {key: own.to(DEVICE) if torch.is_tensor(own) else own for key, own in weight._asdict().items()}
        out = torch.empty(K, N, device=DEVICE)
        anywarp.quant_gemm(torch.eye(K, device=DEVICE).half(), **arguments, out=out)
        self.assertTrue(torch.equal(out.T.cpu(), (q - zero[:, groups]) * scale[:, groups].float()))

    def test_gptq(self):
        self.assert_holds(from_gptq(gptqmodel(ZERO), **BY_GPTQMODEL))
        second = {**GPTQ, "checkpoint_format": "gptq_v2"}
        self.assert_holds(checkpoints.from_gptq(packed(Q).T, packed(ZERO.T), SCALE.T, None, second))
        by_row = checkpoints.from_gptq(packed(Q).T, packed(ZERO.T[:1]), SCALE.T[:1], None, {**second, "group_size": -1})
        self.assert_holds(by_row, zero=ZERO[:, [0, 0]], scale=SCALE[:, [0, 0]])

    def test_a_zero_of_0_that_borrowed_is_restored(self):
        for pack, config in (
            (gptqmodel, {"meta": {"quantizer": "gptqmodel:0.9.0"}}),
            (gptqmodel, {"meta": {"quantizer": ["optimum:1.24.0", "gptqmodel:1.7.4"]}, "checkpoint_format": "gptq"}),
            (gptqmodel, {"meta": {"quantizer": ["gptqmodel"]}}),
            (auto_round_0_13, {"autoround_version": "0.13.0", "quant_method": "gptq"}),
            (auto_round_0_13, {"autoround_version": "0.15.1", "quant_method": "gptq"}),
        ):
            with self.subTest(config):
                qzeros = pack(HARD_ZERO)
                self.assert_holds(from_gptq(qzeros, sym=False, **config), zero=HARD_ZERO)
                self.assertTrue(torch.equal(qzeros, pack(HARD_ZERO)))

    def test_zeros_that_were_lost_or_cannot_be_told_are_refused(self):
        for field in range(7):
            zero = EIGHT.clone()
            zero[8 + field, 1] = 0
            for pack, config in (
                (gptqmodel, {}),
                (autogptq, {}),
                (autogptq, {"meta": {"quantizer": ["optimum:1.24.0", "auto_gptq:0.7.1"]}}),
                (autogptq, {"autoround_version": "0.12.3"}),
                (autogptq, {"autoround_version": "0.4.5"}),
                (auto_round_0_16, {"autoround_version": "0.16.0"}),
            ):
                with self.subTest(config, field=field), self.assertRaisesRegex(anywarp.Error, "qzeros has a .* of 0"):
                    from_gptq(pack(zero), sym=False, **config)

    def test_zeros_on_which_packers_agree_need_no_packer_named(self):
        zero = ZERO.clamp(min=1)
        zero[7] = 0  # A word's top field has none above it to spoil.
        for pack in (autogptq, gptqmodel, auto_round_0_13):
            self.assert_holds(from_gptq(pack(zero)), zero=zero)
        zero = ZERO.clamp(min=2)
        self.assert_holds(from_gptq(auto_round_0_16(zero), autoround_version="0.16.1"), zero=zero)

    def test_a_symmetric_zero_is_8_whatever_is_stored(self):
        for stored in (0, 7, 8, 15):
            for version in ("gptq", "gptq_v2"):
                weight = from_gptq(packed(0 * ZERO.T + stored), sym=True, checkpoint_format=version)
                self.assert_holds(weight, zero=EIGHT)

    def test_a_fallback_that_ignores_sym_keeps_its_zeros(self):
        for key in ("fallback", "failsafe"):
            for strategy, zero in (("rtn", EIGHT), ("midpoint", ZERO)):
                meta = {**BY_GPTQMODEL["meta"], key: {"strategy": strategy, "threshold": "0.5%", "smooth": None}}
                self.assert_holds(from_gptq(gptqmodel(ZERO), sym=True, meta=meta), zero=zero)

    def test_the_formats_of_auto_round(self):
        own = {"quant_method": "auto-round", "autoround_version": "0.14.2", "sym": False, "data_type": "int"}
        self.assert_holds(from_gptq(packed(ZERO.T), packing_format="auto_round", **own))
        self.assert_holds(from_gptq(packed(ZERO.T), packing_format="auto_round:gptqmodel", **own))
        self.assert_holds(from_gptq(auto_round_0_13(ZERO), packing_format="auto_round:auto_gptq", **own))
        self.assert_holds(from_awq(packing_format="auto_round:auto_awq", **own))
        with self.assertRaisesRegex(anywarp.Error, "use from_awq"):
            from_gptq(packed(ZERO.T), packing_format="auto_round:auto_awq", **own)
        with self.assertRaisesRegex(anywarp.Error, "use from_gptq"):
            from_awq(packing_format="auto_round:auto_gptq", **own)
        with self.assertRaisesRegex(anywarp.Error, "does not tell"):
            from_gptq(packed(ZERO.T), quant_method="intel/auto-round", backend="auto_round", autoround_version="0.4.5")

    def test_settings_for_single_layers(self):
        up, down, head = "model.layers.0.mlp.up_proj", "model.layers.0.mlp.down_proj", "lm_head"
        for key, overrides in (
            ("dynamic", {r"+:.*\.up_proj": {"sym": False}, "lm_head": {"bits": 3}, ".*up_": {"bits": 2}}),
            ("extra_config", {"up_": {"bits": 2}, up: {"sym": False}, "head": {"bits": 3}}),
        ):
            convert = functools.partial(from_gptq, gptqmodel(ZERO), sym=True, **BY_GPTQMODEL, **{key: overrides})
            self.assert_holds(convert(up))
            self.assert_holds(convert(down), zero=EIGHT)
            for name, words in ((head, "bits is 3"), (None, f"{key} gives .* pass this layer's name")):
                with self.assertRaisesRegex(anywarp.Error, words):
                    convert(name)
        self.assert_holds(from_awq(up, bits=8, dynamic={".*up_proj": {"bits": 4}}))
        with self.assertRaisesRegex(anywarp.Error, "pass this layer's name"):
            from_gptq(gptqmodel(ZERO), sym=True, dynamic={".*up_proj": {"sym": False}})
        with self.assertRaisesRegex(anywarp.Error, "cannot be read"):
            from_awq(up, dynamic={"(": {}})

    def test_metadata_defaults_and_nulls_are_harmless(self):
        nulls = dict.fromkeys(("rotation", "adapter", "dynamic", "meta", "desc_act", "format", "is_marlin_format"))
        for config in (
            nulls,
            {"damp_percent": 0.1, "true_sequential": True, "static_groups": False, "model_name_or_path": None},
            {"quant_method": "gptq", "use_exllama": True, "exllama_config": {"version": 1}, "backend": "auto"},
            {"method": "gptq", "format": "gptq", "pack_dtype": "int32", "lm_head": False, **BY_GPTQMODEL},
            {"dynamic": {"-:.*attn.*": {}, "lm_head": {}, "+:.*mlp.*": {"bits": 4, "mse": 2.4, "fallback": "1%"}}},
            {"autoround_version": "0.9.7", "data_type": "int", "act_bits": 16, "extra_config": {"gate": {"bits": 16}}},
            {"desc_act": True, "static_groups": True},
        ):
            with self.subTest(config):
                self.assert_holds(from_gptq(gptqmodel(EIGHT), sym=True, **config), zero=EIGHT)
        for config in (
            {**nulls, "version": None, "modules_to_not_convert": None},
            {"quant_method": "awq", "version": "gemm", "zero_point": True, "backend": "autoawq", "do_fuse": False},
            {"format": "gemm", "sym": True, "desc_act": False, "backend": "auto"},
            {"w_bit": 4, "q_group_size": GROUP, "bits": None, "group_size": None},
        ):
            with self.subTest(config):
                self.assert_holds(from_awq(**config))
        weights = {"actorder": None, "block_structure": None, "dynamic": False, "observer": "minmax", "zp_dtype": None}
        for config in (
            {"quant_method": "compressed-tensors", "version": "0.11.0", "sparsity_config": {}, "transform_config": {}},
            {"sparsity_config": {"format": "dense", "global_sparsity": 0.14}, "quantization_status": "frozen"},
            {"kv_cache_scheme": {"num_bits": 8, "type": "float"}, "ignore": ["lm_head"]},
        ):
            with self.subTest(config):
                self.assert_holds(checkpoints.from_compressed_tensors(LAYER, scheme(**weights) | config), zero=EIGHT)
        deepseek = {"quant_method": "fp8", "activation_scheme": "dynamic", "fmt": "e4m3", "scale_fmt": "ue8m0"}
        self.assertEqual(from_block_fp8(**deepseek, modules_to_not_convert=None)[1].item(), 4)

    def test_keys_that_change_the_arithmetic_are_refused(self):
        everywhere = {
            "rotation": "hadamard",
            "rotation_config": {"block_size": 32},
            "hadamard_config": {"block_size": 32},
            "spinquant_config": {"r4": True},
            "transform_config": {"config_groups": {"v": {"type": "hadamard"}}},
            "adapter": {"name": "lora", "rank": 32},
            "quant_method": "paroquant",
            "method": "qqq",
        }
        int4 = {"w_bit": 8, "wbits": 2, "pack_dtype": "int16", "act_bits": 8, "data_type": "mx_fp", "super_bits": 6}
        int4 |= {"is_marlin_format": True, "checkpoint_format": "bitblas", "format": "gptq_p", **everywhere}
        fp8 = {"weight_scale_semantics": "inverse", "format": "float8_e5m2", "fmt": "e5m2", "scale_fmt": "e4m3"}
        for convert, keys in (
            (functools.partial(from_gptq, gptqmodel(EIGHT)), {**int4, "sym": "false", "meta": "gptqmodel"}),
            (from_awq, {**int4, "backend": "llm-awq", "zero_point": False}),
            (from_block_fp8, {**everywhere, **fp8, "activation_scheme": "static"}),
            (
                lambda **config: checkpoints.from_compressed_tensors(LAYER, scheme() | config),
                {**everywhere, "sparsity_config": {"format": "sparse-24-bitmask"}, "format": "marlin-24"},
            ),
            (
                lambda **weights: checkpoints.from_compressed_tensors(LAYER, scheme(**weights)),
                {"dynamic": True, "block_structure": [128, 128], "type": "float", "strategy": "tensor_group"},
            ),
            (
                lambda **tensors: checkpoints.from_compressed_tensors(LAYER | tensors, scheme()),
                {"weight_global_scale": torch.ones(1), "weight_g_idx": IN_ORDER * 0},
            ),
        ):
            for key, value in keys.items():
                with self.subTest(key), self.assertRaisesRegex(anywarp.Error, rf": {key}\b"):
                    convert(**{key: value})

    def test_act_order(self):
        groups = IN_ORDER[torch.randperm(K, generator=torch.Generator().manual_seed(2))]
        config = {**GPTQ, **BY_GPTQMODEL, "desc_act": True}
        weight = checkpoints.from_gptq(packed(Q).T, gptqmodel(ZERO), SCALE.T, groups, config)
        self.assert_holds(weight, groups=groups)
        other = checkpoints.from_compressed_tensors({**LAYER, "weight_g_idx": groups}, scheme(actorder="group"))
        self.assert_holds(other, zero=EIGHT, groups=groups)
        for unlike in (weight._replace(perm=None), weight._replace(perm=weight.perm.flip(0))):
            with self.assertRaisesRegex(anywarp.Error, "differ in perm"):
                checkpoints.fuse(weight, unlike)

    def test_an_8_bit_zero_of_0_needs_its_packer_named(self):
        qzeros = packed(17 * HARD_ZERO.T - 1, range(4), 8)
        tensors = packed(17 * Q, range(4), 8).T, qzeros, SCALE.T, None
        weight = checkpoints.from_gptq(*tensors, {**GPTQ, "bits": 8, **BY_GPTQMODEL})
        self.assertTrue(torch.equal(weight.zero.long() + 128, 17 * HARD_ZERO))
        with self.assertRaisesRegex(anywarp.Error, "qzeros has a zero of 0"):
            checkpoints.from_gptq(*tensors, {**GPTQ, "bits": 8})

    @unittest.skipUnless(hasattr(torch, "float4_e2m1fn_x2"), "this PyTorch has no fp4")
    def test_a_fused_gate_and_its_partner_keep_their_tensor_scales(self):
        config = {"quant_algo": "MIXED_PRECISION", "quantized_layers": {"mlp": {"quant_algo": "NVFP4"}}}
        layers = ({**NVFP4_ONES, "weight_scale_2": torch.tensor(own)} for own in (1.0, 2.0))
        weight = checkpoints.fuse(*(checkpoints.from_modelopt(own, config, name="mlp") for own in layers))
        arguments = {key: own.to(DEVICE) if torch.is_tensor(own) else own for key, own in weight._asdict().items()}
        x, out = torch.eye(1, 16, device=DEVICE).half(), torch.empty(1, 1, device=DEVICE)
        anywarp.quant_gemm(x, **arguments, gated=True, activation="silu", out=out)
        self.assertAlmostEqual(out.item(), 2 * torch.sigmoid(torch.tensor(1.0)).item(), 5)

    def test_fp4_and_fusing_refuse_what_would_be_wrong(self):
        def modelopt(config=(), **tensors):
            return checkpoints.from_modelopt(NVFP4_ONES | tensors, {"quant_algo": "NVFP4", **dict(config)})

        def gpt_oss(rows=2, **config):
            tensors = {"blocks": torch.zeros(1, rows, 1, 16).byte(), "scales": torch.zeros(1, rows, 1).byte()}
            tensors["bias"] = torch.zeros(1, rows)
            return checkpoints.from_gpt_oss({f"gate_up_proj_{key}": own for key, own in tensors.items()}, config)

        fp8 = torch.ones(64, 128).to(torch.float8_e4m3fn)
        block, int4 = checkpoints.QuantisedWeight(fp8, torch.ones(1, 1), None, 128), from_awq()
        blocks = {"weight_block_size": [128, 128]}
        for words, call in {
            "quant_algo is 'NVFP4_AWQ'": lambda: modelopt({"quant_algo": "NVFP4_AWQ"}),
            "pass this layer's name": lambda: modelopt({"quant_algo": "MIXED_PRECISION"}),
            "no quant_algo": lambda: modelopt({"quant_algo": None}),
            "group_size is 32": lambda: modelopt({"group_size": 32}),
            "pre_quant_scale is True": lambda: modelopt({"pre_quant_scale": True}),
            "pre_quant_scale scales": lambda: modelopt(pre_quant_scale=torch.ones(16)),
            "weight_scale_2 has 2 values": lambda: modelopt(weight_scale_2=torch.ones(2)),
            "weight_scale is torch.uint8": lambda: modelopt(weight_scale=torch.ones(1, 1).byte()),
            r"the layer needs \[1, 1\]": lambda: modelopt(weight_scale=fp8),
            "quant_method is 'modelopt'": lambda: checkpoints.from_compressed_tensors({}, {"quant_method": "modelopt"}),
            "'group_0' is symmetric": lambda: checkpoints.from_compressed_tensors(
                {**LAYER, "weight_zero_point": packed(ZERO.T).T}, scheme()
            ),
            "quant_method is 'quark'": lambda: gpt_oss(quant_method="quark"),
            "has 3 rows": lambda: gpt_oss(3),
            "scale_fmt is 'ue8m0'": lambda: checkpoints.from_block_fp8(fp8, torch.ones(1, 1).byte(), blocks),
            "expert_dtype is 'fp4'": lambda: checkpoints.from_block_fp8(Q, SCALE, {**blocks, "expert_dtype": "fp4"}),
            "differ in format": lambda: checkpoints.fuse(int4, int4._replace(group_size=64)),
            "64 rows ends within": lambda: checkpoints.fuse(block, block),
            "use quant_gemm": int4.for_fp8_gemm,
        }.items():
            with self.subTest(words), self.assertRaisesRegex(anywarp.Error, words):
                call()

    def test_awq(self):
        self.assert_holds(from_awq(version="GEMM"))

    def test_compressed_tensors(self):
        convert = checkpoints.from_compressed_tensors
        self.assert_holds(convert(LAYER, scheme()), zero=EIGHT)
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
        gptq = packed(Q).T, gptqmodel(EIGHT), SCALE.T
        for words, call in {
            "each group 32 inputs": lambda: checkpoints.from_gptq(*gptq, torch.arange(K) // 33, GPTQ),
            "desc_act is True": lambda: checkpoints.from_gptq(*gptq, None, {**GPTQ, "desc_act": True}),
            "bits is 3": lambda: checkpoints.from_gptq(*gptq, None, {**GPTQ, "bits": 3}),
            "'marlin'": lambda: checkpoints.from_gptq(*gptq, None, {**GPTQ, "checkpoint_format": "marlin"}),
            r"the layer needs \[16, 1\]": lambda: checkpoints.from_gptq(*gptq, None, {**GPTQ, "group_size": 64}),
            "version is 'gemv'": lambda: checkpoints.from_awq(*gptq, {**GPTQ, "version": "gemv"}),
            "'weight_g_idx' is missing": lambda: checkpoints.from_compressed_tensors(LAYER, scheme(actorder="group")),
            "'weight_zero_point' is": lambda: checkpoints.from_compressed_tensors(LAYER, scheme(symmetric=False)),
            "no 'group_1' with weights": lambda: checkpoints.from_compressed_tensors(LAYER, scheme(), "group_1"),
            "the scale is torch.uint8": lambda: checkpoints.from_awq(*gptq[:2], SCALE.T.byte(), GPTQ),
            "weight_block_size is": lambda: checkpoints.from_block_fp8(Q, SCALE, {}),
        }.items():
            with self.subTest(words), self.assertRaisesRegex(anywarp.Error, words):
                call()
