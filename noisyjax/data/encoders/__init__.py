"""Turning images and text into embeddings, with pretrained networks whose weights stay frozen.

`images.py` and `text.py` fill in a data set's inputs. The networks are in `dinov2.py`,
`resnet_encoder.py` and `bert.py`, each with a `build` that converts Hugging Face's weights.
"""
