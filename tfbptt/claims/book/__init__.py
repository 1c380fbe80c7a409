"""The ten claims of Deep Learning, chapter 10: one file each, named by its id."""
