"""Runs in TRL's environment: METHOD PROMPTS UPDATES. Adds a line to `marks` after each update."""

import sys
from pathlib import Path

import datasets
import transformers

MODEL = "distilbert/distilgpt2"
method, prompts, updates = sys.argv[1], Path(sys.argv[2]).read_text().splitlines(), int(sys.argv[3])


class Marks(transformers.TrainerCallback):
    def on_step_end(self, *_, **__):
        with Path("marks").open("a") as file:
            file.write("\n")


tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL, padding_side="left")
tokenizer.pad_token = tokenizer.eos_token
policy = transformers.AutoModelForCausalLM.from_pretrained(MODEL)
# The defaults for precision and checkpointing suit a GPU, and would slow the peer here.
shared = {
    "output_dir": "out",
    "per_device_train_batch_size": 16,
    "learning_rate": 1e-6,
    "temperature": 1.0,
    "use_cpu": True,
    "bf16": False,
    "gradient_checkpointing": False,
    "save_strategy": "no",
    "report_to": "none",
}

if method == "ppo":
    from trl.experimental.ppo import PPOConfig, PPOTrainer

    Scorer = transformers.GPT2ForSequenceClassification
    negligible = transformers.GPT2Config(n_embd=4, n_head=1, n_layer=1, num_labels=1)
    config = PPOConfig(
        total_episodes=16 * updates,
        response_length=24,
        num_ppo_epochs=1,
        num_sample_generations=0,
        **shared,
    )
    trainer = PPOTrainer(
        config,
        tokenizer,
        policy,
        None,
        Scorer(negligible),
        datasets.Dataset.from_dict({"input_ids": tokenizer(prompts)["input_ids"]}),
        Scorer.from_pretrained(MODEL, num_labels=1),
        callbacks=[Marks()],
    )
else:
    from trl import GRPOConfig, GRPOTrainer

    config = GRPOConfig(
        max_steps=updates,
        max_completion_length=24,
        num_generations=8,
        beta=0.04 if method == "grpo" else 0.0,
        disable_dropout=True,
        **shared,
    )
    trainer = GRPOTrainer(
        policy,
        lambda completions, **_: [len(text) / 100 for text in completions],
        config,
        datasets.Dataset.from_dict({"prompt": prompts}),
        processing_class=tokenizer,
        callbacks=[Marks()],
    )
trainer.train()
