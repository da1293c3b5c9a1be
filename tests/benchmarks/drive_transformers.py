"""Runs in an environment with transformers: MODEL CASE.json OUT.npy. Saves unpadded logits."""

import json
import sys
from pathlib import Path

import numpy as np
import torch
import transformers

source, case = sys.argv[1], json.loads(Path(sys.argv[2]).read_text())
config = transformers.AutoConfig.from_pretrained(source)
loader = {
    "t5": transformers.AutoModelForSeq2SeqLM,
    "distilbert": transformers.AutoModelForSequenceClassification,
}.get(config.model_type, transformers.AutoModelForCausalLM)
model, report = loader.from_pretrained(source, dtype=torch.float32, output_loading_info=True)
assert not report["missing_keys"], report

if "texts" in case:
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    for text, tokens in zip(case["texts"], case["prompts"], strict=True):
        if tokenizer.chat_template:
            messages = [{"role": "user", "content": text}]
            expected = tokenizer.apply_chat_template(messages, add_generation_prompt=True)
        else:
            expected = tokenizer(text)
        assert expected["input_ids"] == tokens, (text, expected, tokens)

rows = []
with torch.no_grad():
    for prompt, output in zip(case["prompts"], case["outputs"], strict=True):
        if config.model_type == "distilbert":
            rows.append(model(torch.tensor([prompt])).logits[0])
        elif config.model_type == "t5":
            rows.append(model(torch.tensor([prompt]), labels=torch.tensor([output])).logits[0])
        else:
            rows.append(model(torch.tensor([prompt + output])).logits[0, len(prompt) - 1 : -1])
np.save(sys.argv[3], torch.stack(rows).numpy())
