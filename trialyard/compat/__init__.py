"""Everything that knows NNI: its REST API, its command line, its Python API, its algorithms and its stored runs."""
