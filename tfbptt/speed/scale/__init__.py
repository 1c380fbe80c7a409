"""How a training step's time and cost grow with its size, on this device."""
