"""Other engines, each at its best. A module has a `Peer(model, precision, threads)`, which is a Runner."""
