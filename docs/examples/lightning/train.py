"""A plain Lightning script. Under Slurm, Lightning saves on USR1, requeues the job, and resumes by itself."""

import sys
import time

import lightning
import torch


class Regression(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Linear(8, 1)

    def training_step(self, batch, _):
        print(f"step {self.global_step}", flush=True)
        time.sleep(0.1)
        loss = (self.net(batch) - batch.sum(1, keepdim=True)).square().mean()
        self.log("loss", loss)
        return loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)


if __name__ == "__main__":
    data = torch.utils.data.DataLoader(torch.randn(40_000, 8), batch_size=4, num_workers=1)
    logger = lightning.pytorch.loggers.CSVLogger(sys.argv[1], flush_logs_every_n_steps=1)
    trainer = lightning.Trainer(
        default_root_dir=sys.argv[1], max_steps=150, logger=logger, log_every_n_steps=1, enable_progress_bar=False
    )
    trainer.fit(Regression(), data)
    if trainer.global_step >= trainer.max_steps:
        trainer.save_checkpoint(f"{sys.argv[1]}/final.ckpt")
