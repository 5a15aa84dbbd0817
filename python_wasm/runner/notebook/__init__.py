"""What code written for a notebook expects: magics, `!pip install` and `display()`."""
