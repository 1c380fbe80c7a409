"""The experiments on speed: `bench` times the engines, and `scale` the models by size."""
