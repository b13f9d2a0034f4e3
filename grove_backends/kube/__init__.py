"""A thin Kubernetes client, cache, work queue and lease. Knows nothing of Grove."""
