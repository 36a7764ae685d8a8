"""Pretrained networks that turn images and text into embeddings."""
