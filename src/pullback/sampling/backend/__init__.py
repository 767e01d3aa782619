"""Where programs run: threads on one CPU, or a mesh of devices. The algorithm is the same."""
