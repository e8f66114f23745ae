"""Answers a batch of questions with a chat model whose layers run in anywarp."""

import anywarp.hf
from checkpoint import parser_for
from transformers import AutoTokenizer

parser = parser_for(__doc__, "HuggingFaceTB/SmolLM2-135M-Instruct")
parser.add_argument("--quantize", help="int8, int4, fp8, mxfp4 or nvfp4")
parser.add_argument("questions", nargs="*", default=["What is the capital of France?", "Why is the sky blue?"])
options = parser.parse_args()

model = anywarp.hf.from_pretrained(options.model, quantize=options.quantize)
tokenizer = AutoTokenizer.from_pretrained(options.model, padding_side="left")
chats = [[{"role": "user", "content": own}] for own in options.questions]
batch = tokenizer.apply_chat_template(chats, add_generation_prompt=True, padding=True, return_tensors="pt")
answers = model.generate(**batch.to(model.device), max_new_tokens=48)[:, batch["input_ids"].shape[1] :]
for question, answer in zip(options.questions, tokenizer.batch_decode(answers, skip_special_tokens=True)):
    print(f"{question}\n    {answer}")
