"""A stand-in for a sweep's checkpoint file."""


class Saves:
    """A checkpoint that stops the run after some saves."""

    def __init__(self, arrays=None, stop=None):
        self.arrays, self.stop, self.count = arrays, stop, 0

    def load(self):
        return self.arrays

    def due(self):
        return True

    def save(self, arrays):
        self.arrays, self.count = arrays, self.count + 1
        if self.count == self.stop:
            raise KeyboardInterrupt
