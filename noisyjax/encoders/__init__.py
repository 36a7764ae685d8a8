"""Pretrained networks that turn images into embeddings, and the cache of what they return."""
