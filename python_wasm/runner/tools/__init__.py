"""The functions through which the code calls tools."""
