"""A frame in, features and labels out."""
