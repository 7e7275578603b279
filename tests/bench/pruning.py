"""Early stopping on the curves of a small real training, beside the full search and Optuna's pruner."""

import bisect
import math
import random
import statistics

from controller.model.spec.sweep import EarlyStop
from controller.plan.early_stopping import is_behind

SEEDS, TRIALS, EPOCHS, RUNGS = 10, 60, 27, (3, 9)


def curves(seed):
    """Return each trial's validation loss by epoch, for a two-layer network that learns a noisy spiral."""
    import torch

    torch.manual_seed(seed)
    torch.set_num_threads(1)
    chance, labels, radius = random.Random(seed), torch.arange(1024) % 2, torch.rand(1024)
    angle = 7 * radius + math.pi * labels + 0.6 * torch.randn(1024)
    points, found = 3 * radius[:, None] * torch.stack([angle.cos(), angle.sin()], 1), []
    for _ in range(TRIALS):
        width = chance.choice([4, 8, 16, 32, 64])
        model = torch.nn.Sequential(torch.nn.Linear(2, width), torch.nn.ReLU(), torch.nn.Linear(width, 2))
        optimizer = torch.optim.Adam(
            model.parameters(), 10 ** chance.uniform(-4, 0), weight_decay=10 ** chance.uniform(-6, -1)
        )
        found.append([])
        for _ in range(EPOCHS):
            for batch in torch.randperm(512).split(64):
                optimizer.zero_grad()
                torch.nn.functional.cross_entropy(model(points[batch]), labels[batch]).backward()
                optimizer.step()
            found[-1].append(torch.nn.functional.cross_entropy(model(points[512:]), labels[512:]).item())
    return found


def with_asha(trials):
    """Yield how many epochs each trial runs."""
    earlier = {rung: [] for rung in RUNGS}
    for curve in trials:
        last = EPOCHS
        for rung in RUNGS:
            stops = is_behind(EarlyStop({}), curve[rung - 1], earlier[rung])
            bisect.insort(earlier[rung], curve[rung - 1])
            if stops:
                last = rung
                break
        yield last


def with_optuna(trials):
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(pruner=optuna.pruners.SuccessiveHalvingPruner(min_resource=3, reduction_factor=3))
    for curve in trials:
        trial = study.ask()
        for epoch, value in enumerate(curve, 1):
            trial.report(value, epoch)
            if epoch < EPOCHS and trial.should_prune():
                break
        study.tell(trial, curve[-1]) if epoch == EPOCHS else study.tell(trial, state=optuna.trial.TrialState.PRUNED)
        yield epoch


def pruning(_):
    searches = [curves(seed) for seed in range(SEEDS)]
    print("| Search | Best validation loss | Share of the steps |\n|---|---|---|")
    for name, rule in (("Full", lambda each: [EPOCHS] * len(each)), ("ASHA", with_asha), ("Optuna's", with_optuna)):
        lengths = [list(rule(trials)) for trials in searches]
        bests = [
            min(curve[-1] for curve, length in zip(*pair, strict=True) if length == EPOCHS)
            for pair in zip(searches, lengths, strict=True)
        ]
        share = sum(map(sum, lengths)) / (SEEDS * TRIALS * EPOCHS)
        yield f"| {name} | {statistics.mean(bests):.4f} ± {statistics.stdev(bests):.4f} | {share:.1%} |"
