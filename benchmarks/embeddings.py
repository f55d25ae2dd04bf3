"""Recall against bytes, beside faiss's quantisers, and the time to build an index.

    python -m benchmarks.embeddings recall --data FOLDER --plot docs/recall.png
    python -m benchmarks.embeddings speed --data FOLDER

The rows are sentences from the Reuters-21578 news stories, and the queries are their headlines.
Run `python -m nltk.downloader reuters` and unzip it, or give --nltk-data.
FOLDER keeps the embeddings and faiss's results between runs.
"""

import argparse
import html
import json
import re
import time
from pathlib import Path

import numpy as np

from benchmarks import machine
from benchmarks.commands import python

N_SENTENCES, N_QUERIES, NEIGHBOURS = 5500, 1000, 10
BUDGETS = (16, 32, 64, 128)
PEERS = ("PQ", "OPQ", "RaBitQ", "Truncation")
# Each encoder, and the prefixes that it expects on passages and on queries.
ENCODERS = {
    "sentence-transformers/all-MiniLM-L6-v2": ("", ""),
    "intfloat/e5-small-v2": ("passage: ", "query: "),
}


def texts(nltk_data):
    """Return seeded samples of the sentences and the headlines."""
    sentences, headlines, rng = set(), set(), np.random.default_rng(0)
    for story in (nltk_data / "corpora" / "reuters" / "training").iterdir():
        headline, _, body = html.unescape(story.read_text("latin-1")).partition("\n")
        headlines.add(" ".join(headline.lower().split()))
        found = re.split(r"(?<=[.?!]) (?=[A-Z])", " ".join(body.split()))
        sentences.update(sentence for sentence in found if 40 < len(sentence) < 120)
    return [
        rng.choice(sorted(found), count, replace=False).tolist()
        for found, count in ((sentences, N_SENTENCES), (headlines, N_QUERIES))
    ]


def embedded(encoder, options):
    """Return the folder that holds rows.npy and queries.npy under this encoder."""
    folder = options.data / encoder.split("/")[1]
    if not (folder / "queries.npy").exists():
        from sentence_transformers import SentenceTransformer

        model = SentenceTransformer(encoder)
        folder.mkdir(parents=True, exist_ok=True)
        parts = zip(("rows", "queries"), texts(options.nltk_data), ENCODERS[encoder], strict=True)
        for name, lines, prefix in parts:
            vectors = model.encode([prefix + line for line in lines], normalize_embeddings=True)
            np.save(folder / f"{name}.npy", vectors)
    return folder


def shrunk(rows, n_bytes):
    """Run the command on a file of rows, and return its index's path and its peak memory."""
    index, model = rows.with_name("index.faiss"), rows.with_name("model.safetensors")
    arguments = ["shrink", rows, "--bytes", n_bytes, "-o", index, "--model", model]
    return index, python("-m", "isotrope", *arguments)


def peer_index(faiss, name, d, n_bytes, opq_iterations):
    """Return an untrained index whose codes take at most this many bytes."""
    # By default, faiss trains on so few rows without BLAS, which takes eight times as long.
    faiss.cvar.distance_compute_blas_threshold = 1
    descriptions = {
        "PQ": [f"PQ{n_bytes}np"],
        "OPQ": [f"OPQ{n_bytes},PQ{n_bytes}np"],
        # Its codes hold a few floats too, so the widest PCA that fits is searched for.
        "RaBitQ": [
            f"PCAR{k},RaBitQ{bits}"
            for bits in ("2", "")
            for k in range(d, 0, -8)
            if k == d or not bits
        ],
    }[name]
    indexes = (faiss.index_factory(d, text, faiss.METRIC_L2) for text in descriptions)
    index = next(index for index in indexes if index.sa_code_size() <= n_bytes)
    if name == "OPQ":
        faiss.downcast_VectorTransform(index.chain.at(0)).niter = opq_iterations
    return index


def recall_of(index, folder, width=None):
    """Return the share of the true neighbours that an index of the first `width` features finds."""
    rows, queries = np.load(folder / "rows.npy"), np.load(folder / "queries.npy")
    true = np.argpartition(-queries @ rows.T, NEIGHBOURS, axis=1)[:, :NEIGHBOURS]
    if not index.ntotal:
        if not index.is_trained:
            index.train(rows[:, :width])
        index.add(rows[:, :width])
    found = index.search(queries[:, :width], NEIGHBOURS)[1]
    return float((found[:, :, None] == true[:, None]).any(axis=2).mean())


def peer_recall(folder, name, n_bytes, opq_iterations):
    """Return the recall of a peer that is trained on the rows that it searches."""
    import faiss

    saved = folder / f"{name}{opq_iterations if name == 'OPQ' else ''}-{n_bytes}.json"
    if not saved.exists():
        if name == "Truncation":
            index = faiss.index_factory(n_bytes, "L2norm,SQ8", faiss.METRIC_INNER_PRODUCT)
        else:
            d = np.load(folder / "queries.npy").shape[1]
            index = peer_index(faiss, name, d, n_bytes, opq_iterations)
        found = [recall_of(index, folder, index.d)]
        if name in ("PQ", "OPQ"):
            # The same codes can be searched by either metric, so the peer gets the better.
            store = faiss.downcast_index(index.index) if name == "OPQ" else index
            index.metric_type = store.metric_type = faiss.METRIC_INNER_PRODUCT
            found.append(recall_of(index, folder))
        saved.write_text(json.dumps(max(found)))
    return json.loads(saved.read_text())


def recalls(folder, n_bytes, opq_iterations):
    import faiss

    index = faiss.read_index(str(shrunk(folder / "rows.npy", n_bytes)[0]))
    found = {"isotrope": recall_of(index, folder)}
    index.reset()
    found["isotrope, added by faiss"] = recall_of(index, folder)
    return found | {name: peer_recall(folder, name, n_bytes, opq_iterations) for name in PEERS}


def compare_recall(options):
    tables = {}
    for encoder in ENCODERS:
        folder = embedded(encoder, options)
        results = [recalls(folder, n_bytes, options.opq_iterations) for n_bytes in BUDGETS]
        tables[folder.name] = {name: [found[name] for found in results] for name in results[0]}
        print(f"{folder.name}: recall@{NEIGHBOURS} at {BUDGETS} bytes")
        for name, values in tables[folder.name].items():
            print(f"| {name} | {' | '.join(f'{value:.3f}' for value in values)} |", flush=True)
    if options.plot:
        plot(tables, options.plot)


def plot(tables, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.8), layout="constrained")
    for axes, (encoder, table) in zip(
        figure.subplots(1, 2, sharey=True), tables.items(), strict=True
    ):
        for (name, values), marker in zip(table.items(), "o.s^Dv", strict=True):
            axes.plot(
                BUDGETS, values, marker=marker, label=name, lw=2.5 if name == "isotrope" else 1
            )
        axes.set_xscale("log", base=2)
        axes.set_xticks(BUDGETS, map(str, BUDGETS))
        axes.set(title=encoder, xlabel="Bytes for one vector", ylim=(0, 1))
        axes.grid(alpha=0.3)
    figure.axes[0].set_ylabel(f"Recall@{NEIGHBOURS}")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.savefig(path, dpi=110)


def compare_speed(options):
    """Time the whole command beside faiss's training and `add`, which start from rows in memory."""
    path, d, n_bytes = options.data / f"gaussian-{options.rows}.npy", 768, 64
    if not path.exists():
        rng = np.random.default_rng(0)
        rotation = np.linalg.qr(rng.standard_normal((d, d))).Q
        mixing = (rotation / np.sqrt(np.arange(10, d + 10))[:, None]).astype(np.float32)
        options.data.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            header = {"descr": "<f4", "fortran_order": False, "shape": (options.rows, d)}
            np.lib.format.write_array_header_1_0(file, header)
            for start in range(0, options.rows, 10_000):
                block = rng.standard_normal((min(10_000, options.rows - start), d), np.float32)
                block = block @ mixing + np.float32(0.02)
                file.write(block / np.linalg.norm(block, axis=1, keepdims=True))
    if options.only != "faiss":
        start = time.perf_counter()
        peak = shrunk(path, n_bytes)[1]
        print(
            f"isotrope shrink: {time.perf_counter() - start:.1f} s, {peak / 1e6:.0f} MB", flush=True
        )
    if options.only != "isotrope":
        import faiss

        rows, index = np.load(path), peer_index(faiss, "OPQ", d, n_bytes, options.opq_iterations)
        for step in ("train", "add"):
            start = time.perf_counter()
            getattr(index, step)(rows)
            print(f"faiss OPQ, {step}: {time.perf_counter() - start:.1f} s", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("task", choices=["recall", "speed"])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--nltk-data", type=Path, default=Path.home() / "nltk_data")
    parser.add_argument("--plot", type=Path)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--opq-iterations", type=int, default=50, help="faiss's default is 50")
    parser.add_argument("--only", choices=["isotrope", "faiss"])
    options = parser.parse_args()
    machine.share_blas_kernel()
    (compare_recall if options.task == "recall" else compare_speed)(options)


if __name__ == "__main__":
    main()
