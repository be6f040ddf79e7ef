"""Keras files, read and written with h5py alone. Keras itself is never imported."""
