"""Export of structures as seeds for other structure searches, and as VASP inputs."""
