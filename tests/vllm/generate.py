"""Usage: generate.py JOBS RESULTS. Runs vLLM once for each job in a JSON file, with or without the plug-in."""

import gc
import json
import sys
from pathlib import Path

from vllm import LLM, SamplingParams
from vllm.distributed import cleanup_dist_env_and_memory

SETTINGS = {"max_model_len": 512, "max_num_seqs": 4, "kv_cache_memory_bytes": 2**28, "gpu_memory_utilization": 0.05}
SETTINGS |= {"dtype": "bfloat16", "enforce_eager": True, "enable_prefix_caching": True, "block_size": 32}
# Less than a prompt, so that prefill is chunked and mixed with decoding.
SETTINGS |= {"enable_chunked_prefill": True, "max_num_batched_tokens": 80}


def run(job):
    print(f"job {job['name']}", flush=True)
    engine = LLM(**SETTINGS | job["settings"])
    greedy = SamplingParams(temperature=0, max_tokens=12, logprobs=5, ignore_eos=True, detokenize=False)
    results = []
    for prompts in job["batches"]:
        for own in engine.generate([{"prompt_token_ids": ids} for ids in prompts], greedy, use_tqdm=False):
            steps = [[(token, each.logprob) for token, each in step.items()] for step in own.outputs[0].logprobs]
            results.append({"tokens": own.outputs[0].token_ids, "logprobs": steps, "cached": own.num_cached_tokens})
    engine.llm_engine.engine_core.shutdown()
    del engine
    gc.collect()
    cleanup_dist_env_and_memory()
    return results


if __name__ == "__main__":
    jobs = json.loads(Path(sys.argv[1]).read_text())
    Path(sys.argv[2]).write_text(json.dumps({job["name"]: run(job) for job in jobs}))
