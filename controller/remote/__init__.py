"""The same commands, over ssh. What the laptop runs of this imports nothing that needs Linux."""
