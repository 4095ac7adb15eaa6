"""Checked calls, which compute their result and gradients from the backends' primitives."""
