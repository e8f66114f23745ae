"""The model examples beside transformers, on small random models in a folder."""

import json
import sys
import tempfile
import unittest
from pathlib import Path

import torch
import transformers

sys.path.insert(0, str(Path(__file__).parents[2] / "examples" / "models"))
from checkpoint import DEVICE, Checkpoint, indices
from decoder import Decoder
from encoder import Encoder

SIZES = {"vocab_size": 96, "hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 2, "initializer_range": 0.15}


class Models(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = folder.name
        torch.manual_seed(0)
        self.tokens = torch.randint(96, (1, 40))

    def assert_agrees(self, ours, theirs):
        self.assertLess((ours.float().cpu() - theirs).norm() / theirs.norm(), 0.04)

    def decoder(self, settings):
        """Of the saved model, with these in place of the settings whose form has changed over the years."""
        path = Path(self.folder, "config.json")
        saved = json.loads(path.read_text()).items()
        kept = {key: value for key, value in saved if not key.startswith(("rope_", "num_key_value_heads"))}
        path.write_text(json.dumps(kept | settings))
        return Decoder(Checkpoint(self.folder, "llama"), 3, 16)

    def test_the_decoder_reads_each_form_of_configuration(self):
        transformers.LlamaForCausalLM(transformers.LlamaConfig(**SIZES)).save_pretrained(self.folder)
        for settings in ({}, {"rope_theta": 50.0}, {"rope_parameters": {"rope_type": "default", "rope_theta": 7.0}}):
            with self.subTest(settings), torch.no_grad():
                model, table = self.decoder(settings), indices([[2, 0, 1]])
                ours = torch.cat([model(self.tokens[:, :25], 0, table), model(self.tokens[:, 25:], 25, table)], 1)
                self.assert_agrees(ours, transformers.LlamaForCausalLM.from_pretrained(self.folder)(self.tokens).logits)
        scaled = {"rope_type": "linear", "factor": 2.0}
        for key in ("rope_scaling", "rope_parameters"):
            with self.subTest(key), self.assertRaisesRegex(SystemExit, "linear"):
                self.decoder({key: scaled})

    def test_the_encoder(self):
        model = transformers.BertModel(transformers.BertConfig(**SIZES)).eval()
        model.save_pretrained(self.folder)
        ours = Encoder(Checkpoint(self.folder, "bert"))(self.tokens.to(DEVICE), indices([30]))
        with torch.no_grad():
            self.assert_agrees(ours[:, :30], model(self.tokens[:, :30]).last_hidden_state)
