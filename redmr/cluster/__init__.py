"""The control plane, and the only importer of redis and rq."""
