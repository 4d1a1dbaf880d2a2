"""Embeddings, their nearest neighbours, and scores of retrieval."""
