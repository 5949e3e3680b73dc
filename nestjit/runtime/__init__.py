"""What emitted code is made of: tiles in registers, exact-width arithmetic, and its dealings with the workspace."""
