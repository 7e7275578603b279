"""A Hugging Face Trainer on a tiny GPT-2 with random weights. The callback is all that ctl needs."""

import os
import signal
import sys
import time

import torch
import transformers

warned = []
signal.signal(signal.SIGTERM, lambda *_: warned.append(True))


class SaveWhenWarned(transformers.TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        stop = torch.tensor(len(warned), device=args.device)
        if torch.distributed.is_initialized():
            torch.distributed.all_reduce(stop)
        if stop:
            control.should_save = control.should_training_stop = True


class Dawdle(transformers.TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        if state.is_world_process_zero:
            print(f"step {state.global_step}", flush=True)
        time.sleep(0.1)


transformers.set_seed(0)
model = transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=64, n_embd=16, n_layer=1, n_head=2))
data = [{"input_ids": row, "labels": row} for row in torch.randint(64, (4000, 8))]
arguments = transformers.TrainingArguments(
    sys.argv[1], max_steps=150, logging_steps=1, use_cpu=True, disable_tqdm=True, report_to=[]
)
trainer = transformers.Trainer(model, arguments, train_dataset=data, callbacks=[SaveWhenWarned(), Dawdle()])
trainer.train(resume_from_checkpoint=os.environ.get("CTL_CHECKPOINT"))
