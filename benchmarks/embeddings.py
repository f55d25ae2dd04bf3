"""Recall against bytes, beside faiss's quantisers, and the time to build an index.

    python -m benchmarks.embeddings recall --data FOLDER --plot docs/recall.png
    python -m benchmarks.embeddings speed --data FOLDER

The rows are sentences from the Reuters-21578 news stories, and the queries are their headlines.
Run `python -m nltk.downloader reuters` and unzip it, or give --nltk-data.
FOLDER keeps the embeddings and faiss's results between runs.
"""

import re

import numpy as np

N_SENTENCES, N_QUERIES, NEIGHBOURS = 5500, 1000, 10
BUDGETS = (16, 32, 64, 128)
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
