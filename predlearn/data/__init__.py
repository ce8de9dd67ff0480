"""From files, frames and arrays to the tensors that an objective is made of."""
