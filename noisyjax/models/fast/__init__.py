"""Faster convolutions and pools under any module."""
