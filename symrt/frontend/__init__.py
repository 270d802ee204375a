"""NDArray, Symbol and Executor. MXNet's aliases, string attributes and naming end here."""
