"""Buffer planning, the flat program and its replay, and eager calls."""
