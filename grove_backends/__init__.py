"""Gang-schedule a PodCliqueSet on whichever scheduler the cluster has."""
