"""Reading and writing the TensorCode artifact folder."""
