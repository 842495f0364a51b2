"""Tables in: arrays, frames, sparse matrices and files; their schema, cuts and bins."""
