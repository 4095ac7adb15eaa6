"""Drop-in replacements for torch, torch_scatter and PyG. Nothing else imports this package."""
