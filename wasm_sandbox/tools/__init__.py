"""Tools, and the gate that every call to one passes."""
