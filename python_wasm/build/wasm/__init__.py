"""Just enough of the WebAssembly binary format to turn componentize-py's component into one core module."""
