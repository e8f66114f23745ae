"""What greedy text does not reach: the switch, and RoPE of other kinds beside vLLM's own."""

import os
import unittest
from unittest import mock

import anywarp
import torch
from anywarp.vllm import register
from anywarp.vllm._rows import take_rope
from vllm.config import DeviceConfig, VllmConfig, set_current_vllm_config
from vllm.model_executor.layers.rotary_embedding import get_rope
from vllm.model_executor.model_loader import base_loader, utils


class Switch(unittest.TestCase):
    def test_off_unless_asked_for_and_only_for_its_release(self):
        with mock.patch("vllm.__version__", "0.6.3"):
            with mock.patch.dict(os.environ, ANYWARP_VLLM=""):
                register()
            for switch, words in (("1", "this is 0.6.3"), ("yes", "ANYWARP_VLLM is 'yes'")):
                with mock.patch.dict(os.environ, ANYWARP_VLLM=switch), self.assertRaisesRegex(anywarp.Error, words):
                    register()
        self.assertIs(base_loader.process_weights_after_loading, utils.process_weights_after_loading)


class Rope(unittest.TestCase):
    def layer(self, is_neox_style=True, **parameters):
        with set_current_vllm_config(VllmConfig(device_config=DeviceConfig("cpu"))):
            parameters = {"rope_type": "default", "rope_theta": 100.0, "partial_rotary_factor": 0.5} | parameters
            return get_rope(64, 256, is_neox_style, parameters, torch.float16)

    def test_interleaved_pairs_and_three_positions_a_token(self):
        torch.manual_seed(0)
        for layer, positions in [
            (self.layer(is_neox_style=False), torch.randint(256, (9,))),
            (self.layer(mrope_section=[6, 5, 5], mrope_interleaved=True), torch.randint(256, (3, 9))),
        ]:
            q, k, _ = torch.randn(9, 256).half().split([128, 64, 64], 1)
            expected = layer.forward_native(positions, q, k)
            take_rope(layer, None)
            torch.testing.assert_close(layer(positions, q, k), expected, rtol=0, atol=0.005)
            torch.testing.assert_close((q, k), expected, rtol=0, atol=0.005)

    def test_sections_that_are_not_interleaved_are_left(self):
        with self.assertRaisesRegex(anywarp.Error, "mrope_interleaved"):
            take_rope(self.layer(mrope_section=[6, 5, 5]), None)
