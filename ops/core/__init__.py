"""What an operator is: its record, attributes, inference, the builder, formulas and kernels."""
