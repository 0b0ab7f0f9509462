"""Mixtures that are learned from the noisy patches in hand: of a picture, or of a volume."""
