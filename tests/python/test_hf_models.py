"""anywarp.hf's models beside transformers' in f32."""

import copy
import unittest

import anywarp
import torch
import transformers
from anywarp import hf
from tiny_models import DECODERS, DEVICE, SIZES, ModelTest, on_device, randomised, reference, tiny, tokens
from torch.utils._python_dispatch import TorchDispatchMode


class Recording(TorchDispatchMode):
    """The operators that compute, and so not those that make a view or an empty tensor."""

    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        if not operator.is_view and "empty" not in operator.name():
            self.names.append(operator.name())
        return operator(*arguments, **keywords or {})


class HfTest(ModelTest):
    def pair(self, *arguments, **settings):
        theirs = tiny(*arguments, **settings)
        return hf.from_pretrained(self.saved(theirs), dtype=torch.float16), theirs


class Decoders(HfTest):
    def test_each_architecture_with_each_cache_and_padding(self):
        for family in DECODERS:
            ours, theirs = self.pair(family)
            self.assertIsInstance(ours, type(theirs))
            for side in ("left", "right"):
                with self.subTest(family, side=side):
                    self.assert_same_logits(ours, theirs, tokens(37, 2, 20, side=side))
            for lengths, options in [
                ((5,), {}),
                ((19, 1, 8), {}),
                ((4, 4), {"cache_implementation": "static"}),
                ((19, 1, 8), {"cache_implementation": "static"}),
                ((19, 1, 8), {"cache_implementation": "static", "prefill_chunk_size": 6}),
                ((3, 7), {"use_cache": False, "max_new_tokens": 2}),
            ]:
                with self.subTest(family, lengths=lengths, **options):
                    self.assert_generates(ours, theirs, tokens(*lengths), **options)

    def test_other_settings(self):
        for family, settings in [
            ("Llama", {"attention_bias": True, "mlp_bias": True, "hidden_act": "gelu_pytorch_tanh"}),
            ("Llama", {"hidden_act": "gelu", "num_key_value_heads": 1, "tie_word_embeddings": False}),
            ("Qwen3Moe", {"norm_topk_prob": True, "use_sliding_window": True, "sliding_window": 5}),
        ]:
            with self.subTest(family, **settings):
                self.assert_generates(*self.pair(family, **settings), tokens(9, 4), cache_implementation="static")

    def test_bf16_is_the_default_unless_the_checkpoint_is_f16(self):
        theirs = tiny("Qwen3_5")
        for stored, dtype in ((torch.float32, torch.bfloat16), (torch.bfloat16,) * 2, (torch.float16,) * 2):
            ours = hf.from_pretrained(self.saved(copy.deepcopy(theirs).to(stored)))
            self.assertEqual(ours.dtype, dtype)
            self.assert_same_logits(ours, theirs, bound=0.06)

    def test_the_text_of_a_model_that_also_sees_images(self):
        vision = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 1, "out_hidden_size": 128}
        config = transformers.Qwen3_5MoeConfig(text_config=SIZES | DECODERS["Qwen3_5Moe"], vision_config=vision)
        config.tie_word_embeddings = True
        theirs = randomised(transformers.Qwen3_5MoeForConditionalGeneration(config))
        ours = hf.from_pretrained(self.saved(theirs), dtype=torch.float16)
        self.assert_generates(ours, theirs, tokens(9, 4))
        with self.assertRaisesRegex(anywarp.Error, "pixel_values"):
            ours(**on_device(tokens(3)), pixel_values=torch.zeros(4, 8))

    def test_beam_search_and_prompt_lookup_give_transformers_tokens(self):
        for family, batch, options in [
            ("Qwen3_5Moe", tokens(9, 4), {"num_beams": 3}),
            ("Qwen3_5Moe", tokens(9, 4), {"num_beams": 3, "cache_implementation": "static"}),
            ("Qwen2", {key: own.repeat(1, 3) for key, own in tokens(30).items()}, {"prompt_lookup_num_tokens": 3}),
        ]:
            with self.subTest(family, **options):
                ours, theirs = self.pair(family)
                options |= {"max_new_tokens": 6, "disable_compile": True}
                expected = theirs.generate(**batch, **options)
                self.assertEqual(ours.generate(**on_device(batch), **options).tolist(), expected.tolist())

    def test_a_cache_goes_on_to_the_next_turn_and_can_be_reset(self):
        ours, theirs = self.pair("Qwen3_5Moe")
        for cache in (transformers.StaticCache(ours.config, 48), transformers.DynamicCache(config=ours.config)):
            with self.subTest(type(cache).__name__):
                first = self.assert_generates(ours, theirs, tokens(9, 4), cache=cache).sequences.cpu()
                mask = torch.nn.functional.pad(tokens(9, 4)["attention_mask"], (0, 8 + 5), value=1)
                batch = {"input_ids": torch.cat([first, tokens(5, 5)["input_ids"]], 1), "attention_mask": mask}
                self.assert_generates(ours, theirs, batch, cache=cache)
                cache.reset()
                self.assert_generates(ours, theirs, tokens(2, 6), cache=cache)

    def test_embeddings_in_and_hidden_states_and_loss_out(self):
        ours, theirs = self.pair("GraniteMoe")
        ids = tokens(12, 12)["input_ids"]
        embeddings = ours.get_input_embeddings()(ids.to(DEVICE)).float()
        kept = embeddings.clone()
        out = ours(inputs_embeds=embeddings, labels=ids.to(DEVICE), output_hidden_states=True)
        expected = theirs(ids, labels=ids, output_hidden_states=True)
        self.assertTrue(torch.equal(embeddings, kept))
        self.assert_near(torch.stack(out.hidden_states), torch.stack(expected.hidden_states))
        self.assertAlmostEqual(float(out.loss), float(expected.loss), delta=0.005)

    def test_a_step_of_qwen3_5_leaves_no_layer_to_torch_and_reads_nothing_back(self):
        recorded = []
        for repeats in (1, 2):
            layer_types = ["linear_attention", "full_attention"] * repeats
            ours, _ = self.pair("Qwen3_5Moe", layer_types=layer_types, num_hidden_layers=2 * repeats)
            cache, ids = transformers.StaticCache(ours.config, 16), tokens(5, 5)["input_ids"].to(DEVICE)
            ours(ids, cache=cache)
            with Recording() as recording:
                ours(ids[:, :1], cache=cache)
            recorded.append([own for own in recording.names if not own.startswith("anywarp::")])
            self.assertEqual(recording.names.count("anywarp::moe"), 2 * repeats)
        self.assertEqual(*recorded)
        # The CPU checks that the cache has room.
        self.assertEqual(recorded[0].count("aten::_local_scalar_dense"), DEVICE == "cpu")

    def test_a_static_decoding_step_launches_little_but_its_layers(self):
        ours, _ = self.pair("Qwen3_5Moe")
        cache, ids = transformers.StaticCache(ours.config, 16), tokens(5, 5)["input_ids"].to(DEVICE)
        ours(ids, cache=cache)
        ours(ids[:, :1], cache=cache)
        with Recording() as recording:
            ours(ids[:, :1], cache=cache)
        checks_room = "aten::add.Tensor aten::gt.Scalar aten::_local_scalar_dense" * (DEVICE == "cpu")
        experts = "add_norm linear moe_route moe"
        expected = f"""aten::embedding aten::_to_copy aten::add.Tensor
            add_norm linear causal_conv gated_delta add_norm linear {experts}
            add_norm linear {checks_room} rope_append paged_attention linear {experts}
            aten::_foreach_add_.Scalar add_norm linear"""
        self.assertEqual([own.removeprefix("anywarp::") for own in recording.names], expected.split())

    def test_static_decoding_steps_that_are_given_no_positions(self):
        """They read RoPE's rows from a table, unless its frequencies change with the length."""
        dynamic = {"rope_type": "dynamic", "factor": 4.0, "rope_theta": 100.0}
        for family, settings in [
            ("Qwen3_5Moe", {}),
            ("Qwen3_5Moe", {"shared_expert_intermediate_size": 64}),
            ("Llama", {}),
            ("Llama", {"rope_parameters": dynamic, "max_position_embeddings": 12}),
            ("Qwen2", {}),
        ]:
            with self.subTest(family, **settings):
                ours, theirs = self.pair(family, **settings)
                batch, cache = tokens(10, 10, 10), transformers.StaticCache(ours.config, 32)
                expected, compared = reference(theirs, batch)
                ids = batch["input_ids"].to(DEVICE)
                first = [ours(own, cache=cache).logits for own in ids[:, :7].split([4, 1, 1, 1], 1)]
                self.assert_near(torch.cat(first, 1).cpu()[compared[:, :7]], expected[:, :7][compared[:, :7]])
                kept = [2, 0]
                cache.reorder_cache(torch.tensor(kept))
                rest = torch.cat([ours(own, cache=cache).logits for own in ids[kept, 7:].split(1, 1)], 1).cpu()
                self.assert_near(rest[compared[kept, 7:]], expected[kept, 7:][compared[kept, 7:]])

    @unittest.skipUnless(anywarp.platform not in ("cpu", "bi-v100"), "it needs graphs")
    def test_a_captured_step_gives_the_bits_of_an_eager_one(self):
        """With quantised weights, the decays' GEMM is a branch of the graph."""
        ours = hf.from_pretrained(self.saved(tiny("Qwen3_5Moe")), quantize="int8")
        ids, cache = tokens(12, 12)["input_ids"].to(DEVICE), transformers.StaticCache(ours.config, 32)
        ours(ids[:, :7], cache=cache)
        token = ids[:, 7:8].clone()
        ours(token, cache=cache)
        eager_cache, graph = copy.deepcopy(cache), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            logits = ours(token, cache=cache).logits
        for own in ids[:, 8:].split(1, 1):
            token.copy_(own)
            graph.replay()
            self.assertTrue(torch.equal(logits, ours(own, cache=eager_cache).logits))

    def test_a_static_step_compiles_once_as_one_graph(self):
        ours, theirs = self.pair("Qwen3_5Moe")
        graphs = []
        config = transformers.CompileConfig(
            fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph, mode=None
        )
        config._compile_all_devices = True
        options = {"cache_implementation": "static", "compile_config": config, "disable_compile": False}
        self.assert_generates(ours, theirs, tokens(9, 4), **options)
        self.assertEqual(len(graphs), 1)

    def test_what_a_call_cannot_do_is_refused_by_name(self):
        ours, _ = self.pair("Qwen3_5")
        ids = tokens(6, 6)["input_ids"].to(DEVICE)
        used = ours(ids).cache
        for words, arguments in [
            ("output_attentions", {"output_attentions": True}),
            ("output_router_logits", {"output_router_logits": True}),
            ("output_hidden_states", {"output_hidden_states": [1]}),
            ("cu_seq_lens_q", {"cu_seq_lens_q": torch.tensor([0, 3, 12])}),
            ("only a padding mask", {"attention_mask": torch.ones(2, 1, 6, 6)}),
            ("between the tokens of sequence 1", {"attention_mask": torch.tensor([[1] * 6, [1, 1, 0, 1, 1, 1]])}),
            (r"attention_mask .* need \[2, 12\]", {"attention_mask": torch.ones(2, 6), "cache": used}),
            ("packed sequences", {"position_ids": torch.arange(6)[None].to(DEVICE) % 3, "use_cache": False}),
            ("position_ids has shape", {"position_ids": torch.arange(3)[None]}),
            ("max_cache_len is 4, and 6 tokens", {"cache": transformers.StaticCache(ours.config, 4)}),
            ("config=model.config", {"cache": transformers.DynamicCache()}),
            ("holds 2 sequences", {"input_ids": ids[:1], "cache": used}),
            ("of 0 tokens", {"input_ids": ids[:, :0]}),
        ]:
            with self.subTest(words), self.assertRaisesRegex(anywarp.Error, words):
                ours(**{"input_ids": ids} | arguments)
        for words, call in [
            ("padding_side", lambda: ours.generate(**on_device(tokens(5, 3, side="right")), max_new_tokens=2)),
            ("prompt_lookup_num_tokens", lambda: ours.generate(ids[:1], max_new_tokens=4, prompt_lookup_num_tokens=2)),
            ("save_pretrained", lambda: self.saved(ours)),
            ("converted to torch.float32", ours.float),
        ]:
            with self.subTest(words), self.assertRaisesRegex(anywarp.Error, words):
                call()


class Encoders(HfTest):
    def test_masked_tokens_with_either_padding(self):
        for biases in (False, True):
            settings = dict.fromkeys(("attention_bias", "mlp_bias", "norm_bias", "classifier_bias"), biases)
            ours, theirs = self.pair("ModernBert", "ForMaskedLM", **settings)
            for side in ("left", "right"):
                with self.subTest(biases=biases, side=side):
                    self.assert_same_logits(ours, theirs, tokens(37, 2, 20, side=side))

    def test_other_heads(self):
        batch = tokens(20, 7, side="right")
        for head, settings in [
            ("Model", {}),
            ("ForTokenClassification", {}),
            ("ForSequenceClassification", {"classifier_pooling": "cls"}),
            ("ForSequenceClassification", {"classifier_pooling": "mean"}),
        ]:
            with self.subTest(head, **settings):
                ours, theirs = self.pair("ModernBert", head, **settings, num_labels=9)
                self.assert_near(ours(**on_device(batch))[0][0], theirs(**batch)[0][0])
                self.assert_near(ours(batch["input_ids"].to(DEVICE))[0], theirs(batch["input_ids"])[0])

    def test_what_a_call_cannot_do_is_refused_by_name(self):
        ours, _ = self.pair("ModernBert", "Model")
        for words, arguments in [
            ("output_attentions", {"output_attentions": True}),
            ("only a padding mask", {"attention_mask": torch.ones(1, 1, 3, 3)}),
            ("between the tokens", {"attention_mask": torch.tensor([[1, 0, 1]])}),
            ("attention_mask has shape", {"attention_mask": torch.ones(1, 2)}),
        ]:
            with self.subTest(words), self.assertRaisesRegex(anywarp.Error, words):
                ours(tokens(3)["input_ids"].to(DEVICE), **arguments)
