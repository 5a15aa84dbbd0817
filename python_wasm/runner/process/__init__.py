"""The process that programs expect: its streams, its descriptors and its exit."""
