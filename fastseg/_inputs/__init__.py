"""From arguments as users hold them to checked arrays, and the wording of errors."""
