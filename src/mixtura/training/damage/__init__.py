"""A simulator of the damage that real pictures have, from which a blind gate learns.

Its breadth decides how well that gate does on real pictures. Wherever the simulator has only one
way of doing a thing, the gate learns that way's signature instead of the noise. So every stage
draws its own method and strength. Pictures are float32 (channels, height, width), on about [0, 1].
"""
