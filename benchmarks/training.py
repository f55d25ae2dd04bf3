"""Count the steps that a small network needs to reach a given loss, with and without whitening.

Run it with `python -m benchmarks.training`. The images are the 1,797 handwritten digits that
scikit-learn ships (E. Alpaydin, UCI Machine Learning Repository). Each setting gets the learning
rate that suits it best, since whitening changes the scale of the gradients.
"""

import statistics
import time
from itertools import takewhile
from typing import NamedTuple

import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn
from torch.nn.functional import cross_entropy

import isotrope
from isotrope.nn import BatchWhitening

WIDTH, BATCH, SEEDS = 64, 128, range(5)
TARGET_LOSS, CHECK_EVERY, MOST_STEPS = 0.05, 5, 300
RATES = (0.003, 0.01, 0.03, 0.1, 0.3, 1, 3)
SETTINGS = [
    ("Raw, from 0 to 1", "None"),
    ("Standardised", "None"),
    ("ZCA", "None"),
    ("Standardised", "`BatchNorm1d`"),
    ("Standardised", "`BatchWhitening`, 16 groups"),
    ("Standardised", "`BatchWhitening`, 1 group"),
]
LAYERS = {
    "None": nn.Identity,
    "`BatchNorm1d`": lambda: nn.BatchNorm1d(WIDTH),
    "`BatchWhitening`, 16 groups": lambda: BatchWhitening(WIDTH, groups=16, affine=True),
    "`BatchWhitening`, 1 group": lambda: BatchWhitening(WIDTH, affine=True),
}


class Run(NamedTuple):
    steps: int
    seconds: float
    accuracy: float


def prepared(kind, train, test):
    """Return both sets of images, preprocessed with the statistics of the training set."""
    if kind == "ZCA":
        model = isotrope.fit(train, whiten="zca", eps="10%")
        return model.transform(train), model.transform(test)
    if kind == "Standardised":
        mean, spread = train.mean(dim=0), train.std(dim=0)
        spread[spread == 0] = 1
        return (train - mean) / spread, (test - mean) / spread
    return train, test


def trained(images, labels, layer, rate, seed):
    """Train until the loss on the whole training set, in evaluation mode, reaches the target."""
    torch.manual_seed(seed)
    network = nn.Sequential(
        *(nn.Linear(images[0].shape[1], WIDTH), layer(), nn.ReLU()),
        *(nn.Linear(WIDTH, WIDTH), layer(), nn.ReLU()),
        nn.Linear(WIDTH, 10),
    )
    optimiser, seconds = torch.optim.SGD(network.parameters(), rate, momentum=0.9), 0.0
    for steps in range(CHECK_EVERY, MOST_STEPS + 1, CHECK_EVERY):
        network.train()
        start = time.process_time()
        for _ in range(CHECK_EVERY):
            batch = torch.randperm(len(labels[0]))[:BATCH]
            optimiser.zero_grad()
            cross_entropy(network(images[0][batch]), labels[0][batch]).backward()
            optimiser.step()
        seconds += time.process_time() - start
        with torch.no_grad():
            loss = cross_entropy(network.eval()(images[0]), labels[0])
            if loss <= TARGET_LOSS:
                is_right = network(images[1]).argmax(dim=1) == labels[1]
                return Run(steps, seconds, is_right.float().mean().item())
        if not loss.isfinite():
            break
    return None


def best_rate(images, labels, layer):
    """Return the rate with the fewest steps of those that work for every seed, and its runs."""
    by_rate = {}
    for rate in RATES:
        runs = list(takewhile(bool, (trained(images, labels, layer, rate, seed) for seed in SEEDS)))
        if len(runs) == len(SEEDS):
            by_rate[rate] = runs
    return min(by_rate.items(), key=lambda item: median(item[1], "steps"), default=(None, []))


def median(runs, field):
    return statistics.median(getattr(run, field) for run in runs)


def main():
    torch.set_num_threads(1)
    X, y = load_digits(return_X_y=True)
    parts = train_test_split((X / 16).astype("float32"), y, random_state=0, stratify=y)
    train, test, *labels = map(torch.from_numpy, parts)
    print("| Input | Layer | Learning rate | Steps (range) | Time | Test accuracy |")
    print("|---|---|--:|--:|--:|--:|")
    for kind, name in SETTINGS:
        rate, runs = best_rate(prepared(kind, train, test), labels, LAYERS[name])
        if not runs:
            print(f"| {kind} | {name} | | Not within {MOST_STEPS} | | |", flush=True)
            continue
        steps = sorted(run.steps for run in runs)
        accuracy = statistics.mean(run.accuracy for run in runs)
        print(
            f"| {kind} | {name} | {rate:g} | {median(runs, 'steps'):g} ({steps[0]:g} to "
            f"{steps[-1]:g}) | {1000 * median(runs, 'seconds'):.0f} ms | {accuracy:.1%} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
