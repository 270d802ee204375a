"""The symbol graph and its inference; the typed graph, with autodiff and rewrites."""
