"""Images and text in, embeddings out."""
