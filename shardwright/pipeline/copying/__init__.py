"""`copy` and `relocate`: finished builds, in folders and buckets. Both go by the manifests alone."""
