"""Translation of a PodGang into each scheduler's own objects. Pure."""
