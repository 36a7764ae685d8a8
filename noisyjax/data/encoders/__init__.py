"""Turning images and text into embeddings, with pretrained networks.

`images.py` and `text.py` fill in a data set's inputs. The networks are in `dinov2.py`,
`resnet_encoder.py` and `bert.py`, each with a `build` that converts Hugging Face's weights.

For fine-tuning, each also has a `split`, which cuts it into a frozen and a trained part. `split.py`
describes those, and `hidden_states.py` computes and caches what passes between them.
"""
