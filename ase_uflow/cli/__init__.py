"""The `ase-uflow` command. Slow imports are deferred until the arguments have been validated."""
