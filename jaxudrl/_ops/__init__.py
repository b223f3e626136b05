"""Tuned operations under plain names. Barriers, padding and choices of layout stop at this layer."""
