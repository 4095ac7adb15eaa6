"""The functions that have TensorFlow's names, with one file per family."""
