"""Embeddings for search: neighbour recall, and the smallest codes that keep it."""
